"""Prints one line of JSON on what this task can do with GPUs, as compose/src/gpus.c does.

It runs as a script in a task of the embedded driver, and so uses the standard library alone.
"""

import ctypes
import errno
import glob
import json
import os


def may_open(device: str) -> bool:
    try:
        os.close(os.open(device, os.O_RDWR))
    except OSError as error:  # the fence is asked first, and then the device's driver
        return error.errno in (errno.ENXIO, errno.ENODEV)
    return True


def count_cuda_devices() -> int | str:
    """Returns the number of devices that CUDA finds, or why it does not start."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "libcuda.so.1 does not load"
    count = ctypes.c_int()
    if error := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return f"CUDA fails with error {error}"
    return count.value


if __name__ == "__main__":
    opens = list(filter(may_open, sorted(glob.glob("/dev/nvidia[0-9]*"))))
    print(json.dumps({"opens": opens, "cuda": count_cuda_devices()}))
