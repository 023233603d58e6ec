/* usage: meslab-gpus [MEGABYTES...]
 *
 * Prints one line of JSON on what this process can do with GPUs. Given sizes, it tries to allocate
 * each on the first GPU in turn, and adds CUDA's result codes.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "devices.h"

static void print_allocations(void *cuda, char **sizes)
{
    int (*get_device)(int *, int) = dlsym(cuda, "cuDeviceGet");
    int (*get_context)(void **, int) = dlsym(cuda, "cuDevicePrimaryCtxRetain");
    int (*use_context)(void *) = dlsym(cuda, "cuCtxSetCurrent");
    int (*allocate)(unsigned long long *, size_t) = dlsym(cuda, "cuMemAlloc_v2");
    int (*release)(unsigned long long) = dlsym(cuda, "cuMemFree_v2");
    int device, failure;
    void *context;
    if (!(failure = get_device(&device, 0)) && !(failure = get_context(&context, device)))
        failure = use_context(context);
    printf(", \"allocations\": [");
    for (; *sizes; sizes++) {
        unsigned long long memory;
        int result = failure ? failure : allocate(&memory, strtoull(*sizes, NULL, 10) << 20);
        if (!result)
            release(memory);
        printf("%d%s", result, sizes[1] ? ", " : "]");
    }
}

static void print_cuda(char **sizes)
{
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    int (*init)(unsigned) = cuda ? dlsym(cuda, "cuInit") : NULL;
    int (*get_count)(int *) = cuda ? dlsym(cuda, "cuDeviceGetCount") : NULL;
    int count = 0, error;
    if (!init || !get_count)
        printf("\"cuda\": \"libcuda.so.1 does not load\"");
    else if ((error = init(0)) || (error = get_count(&count)))
        printf("\"cuda\": \"CUDA fails with error %d\"", error);
    else
        printf("\"cuda\": %d", count);
    if (count && *sizes)
        print_allocations(cuda, sizes);
}

int main(int argc, char **argv)
{
    struct gpu *gpus;
    unsigned count = list_gpus(&gpus), held = 0;
    printf("{\"opens\": [");
    for (unsigned i = 0; i < count; i++)
        if (may_open(&gpus[i]))
            printf("%s\"%s\"", held++ ? ", " : "", gpus[i].path);
    printf("], ");
    print_cuda(argv + 1);
    puts("}");
    return 0;
}
