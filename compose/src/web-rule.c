/* The rule that tells a foreign web page's request from all others. meslab/plan/web_guard.py
 * describes it and its two variables. The embedded driver has the same rule in Python.
 */
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "web-guard.h"

#define NAMES "MESLAB_GUARD_NAMES"
#define NODES "MESLAB_GUARD_NODES"
#define MAX_NAME 253

struct address {
    char name[MAX_VALUE + 1];
    char port[MAX_VALUE + 1]; /* empty if none is given */
};

/* Parses NAME[:PORT]. The name loses its capitals and its final dot. */
static void parse(const char *text, size_t length, struct address *address)
{
    length = length < MAX_VALUE ? length : MAX_VALUE;
    const char *colon = memrchr(text, ':', length), *end = text + length;
    if (colon && memchr(colon, ']', end - colon))
        colon = NULL;
    size_t name_length = (colon ? colon : end) - text, port_length = colon ? end - colon - 1 : 0;
    name_length -= name_length && text[name_length - 1] == '.';
    for (size_t i = 0; i < name_length; i++)
        address->name[i] = text[i] >= 'A' && text[i] <= 'Z' ? text[i] | 0x20 : text[i];
    memcpy(address->port, end - port_length, port_length);
    address->name[name_length] = address->port[port_length] = '\0';
}

/* Parses the next of a list's entries, and returns false at the list's end. */
static bool next_entry(const char **list, struct address *entry)
{
    if (!*list || !*(*list += strspn(*list, " ")))
        return false;
    size_t length = strcspn(*list, " ");
    parse(*list, length, entry);
    *list += length;
    return true;
}

static bool matches(const char *name, const char *pattern)
{
    size_t length = strlen(name), suffix = strlen(pattern) - 1;
    if (*pattern != '*')
        return !strcmp(name, pattern);
    return length >= suffix && !strcmp(name + length - suffix, pattern + 1);
}

/* A `port` of NULL stands for any. An empty one asks for an entry without a port. */
static bool is_listed(const char *name, const char *port)
{
    struct address entry;
    for (const char *list = getenv(NAMES); next_entry(&list, &entry);)
        if (matches(name, entry.name) && (!port || !strcmp(port, entry.port)))
            return true;
    return false;
}

static bool is_allowed_host(const char *name)
{
    bool is_ip = *name == '[' || !name[strspn(name, "0123456789.")];
    return strlen(name) <= MAX_NAME && (is_ip || !strchr(name, '.') || is_listed(name, NULL));
}

/* Only the engine knows a container's address, so this asks the resolver. */
static bool has_address(const char *node, const char *name)
{
    struct in_addr address;
    struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, *found;
    if (inet_pton(AF_INET, name, &address) != 1 || getaddrinfo(node, NULL, &hints, &found))
        return false;
    bool is_same = ((struct sockaddr_in *)found->ai_addr)->sin_addr.s_addr == address.s_addr;
    freeaddrinfo(found);
    return is_same;
}

static bool is_node(const struct address *page)
{
    struct address node;
    size_t length = strlen(page->name);
    for (const char *list = getenv(NODES); next_entry(&list, &node);) {
        if (strcmp(node.port, page->port))
            continue;
        bool is_short_name = !strncmp(node.name, page->name, length) && !strcmp(node.name + length, ".localhost");
        if (is_short_name || is_listed(page->name, "") || has_address(node.name, page->name))
            return true;
    }
    return false;
}

static bool is_foreign(const char *url, const struct address *host, char reason[MAX_REASON])
{
    size_t scheme = !strncmp(url, "http://", 7) ? 7 : !strncmp(url, "https://", 8) ? 8 : 0;
    size_t length = scheme ? scheme + strcspn(url + scheme, "/?#") : strlen(url);
    struct address page;
    parse(url + scheme, length - scheme, &page);
    if (scheme && *page.name && length < MAX_VALUE) {
        if (!strcmp(page.name, host->name) && !strcmp(page.port, host->port))
            return false;
        if (!*page.port)
            strcpy(page.port, scheme == 7 ? "80" : "443");
        if (is_listed(page.name, page.port) || is_node(&page))
            return false;
    }
    snprintf(reason, MAX_REASON,
             "meslab refuses requests from the web page at '%.*s', which is not a node of this cluster. "
             "To trust a page, add its HOST:PORT to allowed_hosts in the spec.\n",
             (int)length, url);
    return true;
}

bool meslab_is_refused(const struct request *request, char reason[MAX_REASON])
{
    struct address host;
    parse(request->host.value, strlen(request->host.value), &host);
    if (!is_allowed_host(host.name)) {
        snprintf(reason, MAX_REASON,
                 "meslab refuses requests for the host name '%s', which a foreign web page could be using. "
                 "If the name is yours, add it to allowed_hosts in the spec.\n",
                 host.name);
        return true;
    }
    if (request->origin.is_present && is_foreign(request->origin.value, &host, reason))
        return true;
    if (request->is_jsonp && !request->referer.is_present) {
        strcpy(reason, "meslab refuses JSONP without a Referer, since any web page could read the answer. "
                       "Leave out the parameter jsonp, or name a node of this cluster as the Referer.\n");
        return true;
    }
    return request->is_jsonp && is_foreign(request->referer.value, &host, reason);
}
