#include <stdbool.h>

/* A header is judged by this much of its start, which is more than any scheme, host and port. */
#define MAX_VALUE 300
#define MAX_REASON (MAX_VALUE + 256)
/* Asks the guard to take itself out of LD_PRELOAD, once it is loaded. */
#define ONCE_VARIABLE "MESLAB_GUARD_ONCE"

struct header {
    bool is_present;
    char value[MAX_VALUE + 1];
};

struct request {
    struct header host, origin, referer;
    bool is_jsonp;
};

/* Returns whether a foreign web page may have sent the request, and if so writes the reason. */
bool meslab_is_refused(const struct request *request, char reason[MAX_REASON]);
