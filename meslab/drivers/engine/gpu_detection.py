"""Detects the NVIDIA GPUs on the engine's host, and how the engine passes them to containers."""

import re
import subprocess
from dataclasses import dataclass

from meslab.drivers import nvidia_smi
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.containers import gpu_options
from meslab.drivers.engine.node_image import has_node_image, node_image_name
from meslab.drivers.engine.oneshot_container import run_once
from meslab.plan.container import NO_CARDS, TOOLS_FOLDER, card_environment
from meslab.plan.facts import CardAccess, Nvidia

# Prints "driver" and "card" for what the host has, and needs no toolkit.
# PCI vendor 10de is NVIDIA, and class 03 is a display or 3D controller.
DETECT_SCRIPT = """
if [ -e /proc/driver/nvidia ] || [ -e /dev/nvidiactl ] || [ -e /usr/lib/wsl/lib/libcuda.so.1 ]
then echo driver; fi
for vendor in $(grep -ls 0x10de /sys/bus/pci/devices/*/vendor); do
  if grep -q ^0x03 "${vendor%vendor}class"; then echo card; fi
done
"""
ON_A_MAC = "CUDA does not run on a Mac, and `--driver ec2` runs the same spec on real GPUs."
_NO_CARDS = "The engine's host has no NVIDIA card."
_NO_DRIVER = (
    "The engine's host has an NVIDIA card, but NVIDIA's driver is not loaded. "
    "Install the driver, and check it with `nvidia-smi`."
)
_NO_TOOLKIT = (
    "The engine's host has NVIDIA cards, but the engine cannot hand them to containers. "
    "Install nvidia-container-toolkit there, run `sudo nvidia-ctk runtime configure "
    "--runtime=docker`, and restart the engine."
)
_MISMATCH = "NVIDIA's driver was updated since the engine's host started. Reboot that host."
NO_UVM = "The engine's host lacks /dev/nvidia-uvm. Run `sudo nvidia-modprobe -u -c 0` there."
_NO_RESTART = (
    "The engine started before NVIDIA's container toolkit was installed, so it looks for AMD's "
    "GPUs. Restart the engine, as with `sudo systemctl restart docker`."
)
_MIG = (
    "The cards of the engine's host have MIG on, and Mesos hands out only whole GPUs. "
    "Turn MIG off with `sudo nvidia-smi -mig 0`."
)
_RENEW_CDI = (
    "A CDI file goes out of date when NVIDIA's driver is updated or reloaded. If the engine's host "
    "has one in /etc/cdi or /var/run/cdi, run `sudo nvidia-ctk cdi generate --output=FILE` there."
)
_NOT_YET = "The first `up` builds the node image, and then looks for GPUs on the engine's host."
_LOOKS_FOR_AMD = "AMD CDI spec not found"  # from Docker 29.3 on
# The mount of a library that has the driver's version in its name, or of a device, has failed.
_MISSING_DRIVER_FILE = re.compile(
    r"(/[\w./+-]+\.so\.\d{3}\.[\d.]+|/dev/nvidia[\w-]+)(?=\W.*no such file or directory)", re.I
)
# nvidia-smi does without /dev/nvidia-uvm and libcuda, so it may work where CUDA does not.
_QUERY_AND_START_CUDA = f"{nvidia_smi.QUERY}; {TOOLS_FOLDER}/meslab-gpus"
_NO_TOOLKIT_ERRORS = (
    "could not select device driver",
    "unresolvable CDI devices",
    "no known GPU vendor",
    _LOOKS_FOR_AMD,
    "executable file not found",
    "nvidia-container-runtime: no such file",
)


@dataclass(frozen=True)
class DetectedGpus:
    nvidia: Nvidia | None
    why_none: str = ""
    """Why no GPU was found, and the fix if there is one."""
    provisional: bool = False
    """Whether this is a guess, since the node image has not been built yet."""


class GpuDetector:
    def __init__(self, engine: Engine, base: str, labels: dict[str, str]) -> None:
        self._engine, self._base, self._labels = engine, base, labels

    def detect(self) -> DetectedGpus:
        engine = self._engine
        if engine.is_on_this_mac:
            return DetectedGpus(None, ON_A_MAC)
        offers_gpus = "nvidia" in engine.info["Runtimes"] or engine.is_wsl
        detected = _run_locally(DETECT_SCRIPT).split() if engine.shares_our_kernel else None
        if detected == [] and not offers_gpus:
            return DetectedGpus(None, _NO_CARDS)
        if not has_node_image(engine, self._base):
            output = _run_locally(nvidia_smi.QUERY) if engine.shares_our_kernel else ""
            nvidia = self._parse(output, self._access_methods()[0])
            return DetectedGpus(nvidia, _NOT_YET, provisional=True)
        if detected is None:
            lines = self._run_in_container(DETECT_SCRIPT, None).split("\n")
            detected = [line for line in lines if line in ("driver", "card")]
        return (
            self._request_gpus(detected)
            if detected or offers_gpus
            else DetectedGpus(None, _NO_CARDS)
        )

    def _request_gpus(self, detected: list[str]) -> DetectedGpus:
        errors, without_cuda = [], ""
        for access in self._access_methods():
            output = self._run_in_container(_QUERY_AND_START_CUDA, access)
            if not (nvidia := self._parse(output, access)):
                errors.append(output.partition('{"opens"')[0])
            elif why := explain_cuda_failure(nvidia, output):
                without_cuda = without_cuda or why
            else:
                return DetectedGpus(nvidia)
        return DetectedGpus(None, without_cuda or explain_missing_gpus(detected, errors))

    def _access_methods(self) -> list[CardAccess]:
        info = self._engine.info
        offered: dict[CardAccess, object] = {
            "runtime": "nvidia" in info["Runtimes"],
            "request": True,  # an engine does not say whether it has found the toolkit
            "cdi": info.get("CDISpecDirs"),
        }
        return [access for access, is_offered in offered.items() if is_offered]

    def _parse(self, output: str, access: CardAccess) -> Nvidia | None:
        known = [device["ID"] for device in self._engine.info.get("DiscoveredDevices") or []]
        return nvidia_smi.read_cards(output, access, known)

    def _run_in_container(self, script: str, access: CardAccess | None) -> str:
        all_gpus = [f"{nvidia_smi.CDI_KIND}=all" if access == "cdi" else "all"]
        environment = card_environment(access, all_gpus) if access else NO_CARDS
        image, options = node_image_name(self._base), gpu_options(access, all_gpus)
        return run_once(self._engine, image, script, self._labels, environment, **options)


def explain_missing_gpus(detected: list[str], errors: list[str]) -> str:
    """Explains why no container got a GPU, given what the host has and each attempt's error."""
    if any("version mismatch" in error.lower() for error in errors):
        return _MISMATCH
    if "driver" not in detected:
        return _NO_DRIVER if detected else _NO_CARDS
    for error in errors:
        if gone := _MISSING_DRIVER_FILE.search(error):
            return f"The engine gives containers {gone[0]}, which its host lacks. {_RENEW_CDI}"
    for error in errors:
        if not any(sign in error for sign in _NO_TOOLKIT_ERRORS):
            tail = " ".join(error.split())[-300:]
            return f"{_NO_TOOLKIT} A container that asked for GPUs got: {tail}"
    return _NO_RESTART if any(_LOOKS_FOR_AMD in error for error in errors) else _NO_TOOLKIT


def explain_cuda_failure(nvidia: Nvidia, output: str) -> str:
    """Explains why CUDA did not start in a container that saw GPUs. Returns nothing if it did."""
    if re.search(r'"cuda": [1-9]\d*}', output):
        return ""
    if not {"/dev/nvidia-uvm", "/dev/dxg"} & set(nvidia.control_devices):
        return f"{NO_UVM} {_RENEW_CDI}"
    if nvidia_smi.cards_in_mig_mode(output):
        return _MIG
    said = re.search(r'"cuda": "(.*)"}', output)
    problem = said[1] if said else "CUDA finds none"
    return f"A container sees the GPUs of the engine's host, but {problem}. {_RENEW_CDI}"


def _run_locally(script: str) -> str:
    return subprocess.run(script, shell=True, capture_output=True, errors="replace").stdout
