"""A task that computes on each GPU that CUDA shows it, and prints a report as JSON.

It needs only Python and NVIDIA's driver. Its arguments are sizes to allocate, in megabytes.
"""

import ctypes
import errno
import glob
import json
import os
import sys
import uuid
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p

THREADS, MULTIPROCESSOR_COUNT = 32, 16
# Each thread stores the square of its index. The driver compiles this, with a library of its own.
KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry squares(.param .u64 out) {
    .reg .u32 %r<2>;
    .reg .u64 %a<2>;
    ld.param.u64 %a0, [out];
    cvta.to.global.u64 %a0, %a0;
    mov.u32 %r0, %tid.x;
    mul.lo.u32 %r1, %r0, %r0;
    mul.wide.u32 %a1, %r0, 4;
    add.u64 %a0, %a0, %a1;
    st.global.u32 [%a0], %r1;
    ret;
}
"""

cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    if error := getattr(cuda, name)(*arguments):
        sys.exit(f"{name} fails with CUDA's error {error}")


def compute_on(index):
    device, context, raw, processors = c_int(), c_void_p(), (ctypes.c_ubyte * 16)(), c_int()
    call("cuDeviceGet", byref(device), index)
    call("cuDeviceGetUuid", raw, device)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuDeviceGetAttribute", byref(processors), MULTIPROCESSOR_COUNT, device)
    module, kernel, memory, squares = c_void_p(), c_void_p(), c_uint64(), (c_uint32 * THREADS)()
    size = c_size_t(ctypes.sizeof(squares))
    call("cuModuleLoadData", byref(module), KERNEL)
    call("cuModuleGetFunction", byref(kernel), module, b"squares")
    call("cuMemAlloc_v2", byref(memory), size)
    arguments = (c_void_p * 1)(ctypes.addressof(memory))
    call("cuLaunchKernel", kernel, 1, 1, 1, THREADS, 1, 1, 0, None, arguments, None)
    call("cuCtxSynchronize")
    call("cuMemcpyDtoH_v2", squares, memory, size)
    if list(squares) != [n * n for n in range(THREADS)]:
        sys.exit(f"The kernel's result is wrong: {list(squares)}")
    return {"uuid": f"GPU-{uuid.UUID(bytes=bytes(raw))}", "multiprocessors": processors.value}


def allocate(megabytes):
    memory = c_uint64()
    if not (error := cuda.cuMemAlloc_v2(byref(memory), c_size_t(megabytes << 20))):
        call("cuMemFree_v2", memory)
    return error


def try_to_open(path):
    try:
        os.close(os.open(path, os.O_RDWR))
    except OSError as error:
        if error.errno not in (errno.ENXIO, errno.ENODEV):  # allowed, with no card behind it
            return errno.errorcode[error.errno]
    return "open"


count = c_int()
if not (init_error := cuda.cuInit(0)):
    call("cuDeviceGetCount", byref(count))
report = {
    "init": init_error,
    "gpus": [compute_on(index) for index in range(count.value)],
    "allocations": [allocate(int(size)) for size in sys.argv[1:]],
    "devices": {path: try_to_open(path) for path in glob.glob("/dev/nvidia[0-9]*")},
}
print(json.dumps(report), flush=True)
