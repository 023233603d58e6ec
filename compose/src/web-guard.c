/* Refuses the requests of foreign web pages, in the process that it is preloaded into.
 *
 * Mesos and Marathon's JVM both take connections with accept() and bytes with read(). This follows
 * the requests in those bytes without changing or buffering any. A server acts on a request only
 * after the blank line that ends its head, so a refused request is cut off before that line.
 *
 * This also runs in Marathon's image, whose glibc is older than the compiler's. So it is linked
 * against no library, and calls only functions that glibc has always had under the same name.
 */
#include <errno.h>
#include <netinet/in.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "web-guard.h"

#define MAX_DESCRIPTORS (1 << 20)
#define TLS_HANDSHAKE 0x16

ssize_t __read(int, void *, size_t); /* glibc's other name for its own read() */

enum part { FIRST_BYTE, REQUEST_LINE, HEADER, BODY, CHUNK_SIZE, CHUNK, TRAILER, ENCRYPTED, REFUSED };

struct connection {
    dev_t device;
    ino_t inode;
    enum part part;
    uint64_t remaining; /* of the body or the chunk */
    bool is_chunked, in_query;
    size_t length;
    char line[MAX_VALUE + 32]; /* its start. In the request line, that of a parameter. */
    struct request request;
};

/* By descriptor. An entry outlives its socket, and is used again for the next one. */
static struct connection *connections[MAX_DESCRIPTORS];

static int digit(char character)
{
    int lower = character | 0x20;
    if (character >= '0' && character <= '9')
        return character - '0';
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : 16;
}

static uint64_t number(const char *text, int base)
{
    uint64_t value = 0;
    for (; digit(*text) < base; text++)
        value = value * base + digit(*text);
    return value;
}

/* Mesos decodes a parameter's name, so %6Asonp is jsonp too. */
static bool is_jsonp(const char *parameter)
{
    for (const char *wanted = "jsonp"; *wanted; wanted++) {
        bool is_escaped = *parameter == '%' && digit(parameter[1]) < 16 && digit(parameter[2]) < 16;
        if ((is_escaped ? digit(parameter[1]) * 16 + digit(parameter[2]) : *parameter) != *wanted)
            return false;
        parameter += is_escaped ? 3 : 1;
    }
    return !*parameter || *parameter == '=';
}

static const char *value_of(const char *line, const char *name)
{
    size_t length = strlen(name);
    return strncasecmp(line, name, length) ? NULL : line + length + strspn(line + length, " \t");
}

static void keep(struct header *header, const char *value)
{
    size_t length = strnlen(value, MAX_VALUE);
    header->is_present = true;
    memcpy(header->value, value, length);
    header->value[length] = '\0';
}

static void note_header(struct connection *c)
{
    const char *value;
    if ((value = value_of(c->line, "host:")))
        keep(&c->request.host, value);
    else if ((value = value_of(c->line, "origin:")))
        keep(&c->request.origin, value);
    else if ((value = value_of(c->line, "referer:")))
        keep(&c->request.referer, value);
    else if ((value = value_of(c->line, "content-length:")))
        c->remaining = number(value, 10);
    else if ((value = value_of(c->line, "transfer-encoding:")))
        c->is_chunked = strcasestr(value, "chunked");
}

static void expect_request(struct connection *c)
{
    c->part = REQUEST_LINE;
    c->remaining = c->length = 0;
    c->is_chunked = c->in_query = false;
    memset(&c->request, 0, sizeof c->request);
}

static void refuse(int descriptor, const char *reason)
{
    char reply[MAX_REASON + 256];
    int length = snprintf(reply, sizeof reply,
                          "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\n"
                          "X-Content-Type-Options: nosniff\r\nConnection: close\r\n"
                          "Content-Length: %zu\r\n\r\n%s",
                          strlen(reason), reason);
    send(descriptor, reply, length, MSG_NOSIGNAL | MSG_DONTWAIT);
    shutdown(descriptor, SHUT_WR);
    fputs(reason, stderr);
}

static void end_head(struct connection *c, int descriptor)
{
    char reason[MAX_REASON];
    if (meslab_is_refused(&c->request, reason)) {
        refuse(descriptor, reason);
        c->part = REFUSED;
    } else if (c->is_chunked)
        c->part = CHUNK_SIZE;
    else if (c->remaining)
        c->part = BODY;
    else
        expect_request(c);
}

static void end_line(struct connection *c, int descriptor)
{
    bool is_blank = !c->length;
    c->line[c->length] = '\0';
    c->length = 0;
    if (c->part == REQUEST_LINE && (!is_blank || c->in_query))
        c->part = HEADER;
    else if (c->part == HEADER && !is_blank)
        note_header(c);
    else if (c->part == HEADER)
        end_head(c, descriptor);
    else if (c->part == CHUNK_SIZE && !is_blank) /* a blank line follows each chunk */
        c->part = (c->remaining = number(c->line, 16)) ? CHUNK : TRAILER;
    else if (c->part == TRAILER && is_blank)
        expect_request(c);
}

static void take_byte(struct connection *c, int descriptor, char byte)
{
    if (byte == '\n') {
        end_line(c, descriptor);
    } else if (c->part == REQUEST_LINE && (c->in_query ? strchr("&;# ", byte) != NULL : byte == '?')) {
        c->line[c->length] = '\0';
        c->request.is_jsonp |= c->in_query && is_jsonp(c->line);
        c->in_query = true;
        c->length = 0;
    } else if (byte != '\r' && c->length < sizeof c->line - 1) {
        c->line[c->length++] = byte;
    }
}

static void follow(struct connection *c, int descriptor, const char *next, const char *end)
{
    /* With TLS, a browser checks the certificate's name itself. */
    if (c->part == FIRST_BYTE)
        c->part = *next == TLS_HANDSHAKE ? ENCRYPTED : REQUEST_LINE;
    while (next < end && c->part != ENCRYPTED && c->part != REFUSED) {
        if (c->part != BODY && c->part != CHUNK) {
            take_byte(c, descriptor, *next++);
            continue;
        }
        size_t skipped = c->remaining < (size_t)(end - next) ? c->remaining : (size_t)(end - next);
        next += skipped;
        if ((c->remaining -= skipped))
            continue;
        if (c->part == CHUNK)
            c->part = CHUNK_SIZE;
        else
            expect_request(c);
    }
}

/* There are many ways to close a descriptor, so this asks which file it is now. */
static struct connection *connection_of(int descriptor)
{
    struct stat file;
    struct connection *c = descriptor < MAX_DESCRIPTORS ? connections[descriptor] : NULL;
    if (c && !syscall(SYS_fstat, descriptor, &file) && (file.st_ino != c->inode || file.st_dev != c->device))
        return NULL;
    return c;
}

static bool watch(int descriptor)
{
    struct stat file;
    if (descriptor >= MAX_DESCRIPTORS || syscall(SYS_fstat, descriptor, &file))
        return false;
    if (!connections[descriptor] && !(connections[descriptor] = calloc(1, sizeof(struct connection))))
        return false;
    struct connection *c = connections[descriptor];
    c->device = file.st_dev;
    c->inode = file.st_ino;
    expect_request(c);
    c->part = FIRST_BYTE;
    return true;
}

int accept(int listener, __SOCKADDR_ARG address, socklen_t *length)
{
    int descriptor = accept4(listener, address, length, 0);
    struct sockaddr_storage own;
    socklen_t own_length = sizeof own;
    if (descriptor < 0 || (!getsockname(descriptor, (struct sockaddr *)&own, &own_length) && own.ss_family == AF_UNIX))
        return descriptor;
    if (watch(descriptor))
        return descriptor;
    close(descriptor);
    errno = ECONNABORTED;
    return -1;
}

ssize_t read(int descriptor, void *buffer, size_t size)
{
    ssize_t count = __read(descriptor, buffer, size);
    struct connection *c = count > 0 ? connection_of(descriptor) : NULL;
    if (!c)
        return count;
    follow(c, descriptor, buffer, (char *)buffer + count);
    if (c->part != REFUSED)
        return count;
    /* The rest is dropped until the client closes. An earlier close could reset the reply. */
    errno = EAGAIN;
    return -1;
}

/* Undoes what web-guard-exec.c did to the environment, which an executor hands to its task. */
__attribute__((constructor)) static void leave_environment(void)
{
    const char *preloaded = getenv("LD_PRELOAD");
    if (!getenv(ONCE_VARIABLE) || !preloaded)
        return;
    unsetenv(ONCE_VARIABLE);
    if ((preloaded = strchr(preloaded, ':')))
        setenv("LD_PRELOAD", preloaded + 1, 1);
    else
        unsetenv("LD_PRELOAD");
}
