/* nvidia-smi for virtual GPUs: lists those that the task may open. */
#include <stdio.h>
#include <string.h>

#include "devices.h"

enum { BAD_ARGUMENT = 2, NONE_FOUND = 6 }; /* the real one's exit codes */

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "-L") && strcmp(argv[i], "--list-gpus")) {
            fputs("These GPUs are virtual, with no card behind them. Only -L works.\n", stderr);
            return BAD_ARGUMENT;
        }
    }
    struct gpu *gpus;
    unsigned count = list_gpus(&gpus), held = 0;
    for (unsigned i = 0; i < count; i++)
        if (may_open(&gpus[i]))
            printf("GPU %u: meslab virtual GPU (UUID: GPU-virtual-%u)\n", held++, gpus[i].minor);
    if (!held)
        puts("No devices found.");
    return held ? 0 : NONE_FOUND;
}
