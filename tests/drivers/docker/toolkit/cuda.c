/* The part of libcuda that meslab-gpus and tests/gpu call. The cards' memory is this process's. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "cards.h"

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, NO_DEVICE = 100, NO_JIT_COMPILER = 221, UNKNOWN = 999 };
enum { UVM_MINOR = 299, MULTIPROCESSORS = 40 };

static const struct card *visible[CARD_COUNT];
static int count;

/* Returns a setting that `mps-control` has stored. A client that cannot reach MPS does without. */
static unsigned long from_mps(const char *name, unsigned long value)
{
    const char *pipes = getenv("CUDA_MPS_PIPE_DIRECTORY");
    char path[4096];
    struct stat memory;
    snprintf(path, sizeof path, "%s/%s", pipes ? pipes : "/tmp/nvidia-mps", name);
    FILE *file = stat("/dev/shm/cuda.shm", &memory) ? NULL : fopen(path, "r");
    if (file) {
        fscanf(file, "%lu", &value);
        fclose(file);
    }
    return value;
}

int cuInit(unsigned flags)
{
    const char *wanted = getenv("CUDA_VISIBLE_DEVICES");
    const struct card *card;
    struct stat uvm;
    if (!may_open(&(struct gpu){"/dev/nvidiactl"}))
        return NO_DEVICE;
    if (!may_open(&(struct gpu){"/dev/nvidia-uvm"}) || stat("/dev/nvidia-uvm", &uvm)
        || minor(uvm.st_rdev) != UVM_MINOR)
        return UNKNOWN;
    count = 0;
    for (unsigned n = 0; (card = nth_card(n)); n++)
        if (!wanted || strstr(wanted, card->uuid))
            visible[count++] = card;
    return count ? SUCCESS : NO_DEVICE;
}

int cuDeviceGetCount(int *result) { return *result = count, SUCCESS; }
int cuDeviceGet(int *device, int index) { return *device = index, SUCCESS; }
int cuDevicePrimaryCtxRetain(const void **context, int device) { return *context = visible, SUCCESS; }
int cuCtxSetCurrent(void *context) { return SUCCESS; }
int cuCtxSynchronize(void) { return SUCCESS; }
int cuMemFree_v2(void *memory) { return SUCCESS; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), SUCCESS; }
int cuModuleGetFunction(void **function, void *module, const char *name) { return SUCCESS; }

int cuDeviceGetUuid(unsigned char *uuid, int device)
{
    const char *text = visible[device]->uuid + strlen("GPU");
    for (int i = 0; i < 16; i++, text += 2)
        sscanf(text += *text == '-', "%2hhx", &uuid[i]);
    return SUCCESS;
}

/* Answers for CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, in which MPS's limit on threads shows. */
int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    *value = MULTIPROCESSORS * from_mps("threads", 100) / 100;
    return SUCCESS;
}

int cuMemAlloc_v2(void **memory, size_t size)
{
    if (size >> 20 > from_mps("memory", visible[0]->megabytes))
        return OUT_OF_MEMORY;
    *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return *memory == MAP_FAILED ? UNKNOWN : SUCCESS;
}

int cuModuleLoadData(void **module, const char *ptx)
{
    return dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_NOW) ? SUCCESS : NO_JIT_COMPILER;
}

/* Does what the one kernel of tests/gpu/cuda_task.py does. */
int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned threads,
                   unsigned block_y, unsigned block_z, unsigned shared, void *stream,
                   unsigned ***arguments, void **extra)
{
    for (unsigned i = 0; i < threads; i++)
        (*arguments[0])[i] = i * i;
    return SUCCESS;
}
