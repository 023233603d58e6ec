/* The GPU device nodes that this process sees. */
#include <stdbool.h>

struct gpu {
    const char *path;
    unsigned minor;
};

/* Returns how many there are. */
unsigned list_gpus(struct gpu **gpus);

/* Whether the devices cgroup lets this process open it. */
bool may_open(const struct gpu *gpu);
