/* meslab-gpus, for `meslab verify`: one line of JSON on what this task can do with GPUs. */
#include <dlfcn.h>
#include <stdio.h>

#include "devices.h"

static void print_cuda(void)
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
}

int main(void)
{
    struct gpu *gpus;
    unsigned count = list_gpus(&gpus), held = 0;
    printf("{\"opens\": [");
    for (unsigned i = 0; i < count; i++)
        if (may_open(&gpus[i]))
            printf("%s\"%s\"", held++ ? ", " : "", gpus[i].path);
    printf("], ");
    print_cuda();
    puts("}");
    return 0;
}
