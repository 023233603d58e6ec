# What NVIDIA's programs and Docker printed for their users, each with where it was reported.
mismatch:
  source: https://github.com/intel/llvm/issues/17614
  text: |
    Failed to initialize NVML: Driver/library version mismatch
    NVML library version: 550.144
no driver:
  source: https://github.com/gridhead/nvidia-auto-installer-for-fedora-linux/issues/75
  text: >
    NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver. Make sure that
    the latest NVIDIA driver is installed and running.
no devices:
  source: https://github.com/NVIDIA/open-gpu-kernel-modules/issues/862
  text: No devices were found
lost:
  source: https://github.com/JosephKJ/OWOD/issues/81
  text: >
    Unable to determine the device handle for GPU 0000:02:00.0: GPU is lost. Reboot the system to
    recover this GPU
no permission:
  source: https://github.com/NVIDIA/nvidia-container-toolkit/issues/210
  text: "Failed to initialize NVML: Insufficient Permissions"
blocked:
  source: https://github.com/microsoft/WSL/issues/9166
  text: |
    Failed to initialize NVML: GPU access blocked by the operating system
    Failed to properly shut down NVML: GPU access blocked by the operating system
unknown error:
  source: https://github.com/NVIDIA/nvidia-docker/issues/1171
  text: "Failed to initialize NVML: Unknown Error"
snap:
  source: https://github.com/canonical/docker-snap/issues/148
  text: >
    failed to create shim task: OCI runtime create failed: runc create failed: unable to start
    container process: error during container init: error running hook #0: error running hook:
    exit status 1, stdout: , stderr: Auto-detected mode as 'legacy' nvidia-container-cli:
    initialization error: load library failed: libnvidia-ml.so.1: cannot open shared object file:
    no such file or directory: unknown.
rootless:
  source: https://github.com/NVIDIA/nvidia-container-toolkit/issues/1487
  text: >
    error running prestart hook #0: exit status 1, stdout: , stderr: Auto-detected mode as 'legacy'
    nvidia-container-cli: mount error: failed to add device rules: unable to find any existing
    device filters attached to the cgroup: bpf_prog_query(BPF_CGROUP_DEVICE) failed: operation not
    permitted
timed out:
  source: https://github.com/NVIDIA/nvidia-docker/issues/723
  text: "nvidia-container-cli: initialization error: driver error: timed out"
not registered:
  source: Docker 20.10, asked for GPUs without the toolkit
  text: 'could not select device driver "" with capabilities: [[gpu]]'
looks for AMD:
  source: https://github.com/games-on-whales/wolf/issues/386
  text: "docker: Error response from daemon: AMD CDI spec not found"
open module:
  source: https://github.com/NVIDIA/open-gpu-kernel-modules/issues/326
  text: |
    NVRM version:  NVIDIA UNIX Open Kernel Module for x86_64  515.57  Release Build Mi 20. Jul 11:53:35 CEST 2022
    GCC version:  gcc version 11.2.0 (Ubuntu 11.2.0-19ubuntu1)
