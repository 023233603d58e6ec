"""Parses the GPU report that `nvidia-smi -q -x` prints."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from xml.etree import ElementTree

from meslab.plan.facts import Card, CardAccess, Nvidia

_MPS = "nvidia-cuda-mps-control"
QUERY = f"ls -d /dev/nvidia* /dev/dxg 2>/dev/null; nvidia-smi -q -x 2>&1 && command -v {_MPS}"
CDI_KIND = "nvidia.com/gpu"
_WSL_DEVICE = "/dev/dxg"
_CONTROL_DEVICES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", _WSL_DEVICE)


@dataclass(frozen=True)
class CardUse:
    """How busy a GPU is. A figure is None where the report has N/A, as it does with MIG."""

    uuid: str
    minor: int | None
    model: str
    utilization: int | None  # percent
    memory_used: int | None  # MiB
    memory_total: int | None


def read_cards(output: str, access: CardAccess, cdi_devices: Collection[str]) -> Nvidia | None:
    """Returns the GPUs in the output of QUERY, or None if it has no report or lists no GPU."""
    if (log := _report(output)) is None:
        return None
    controls = tuple(device for device in _CONTROL_DEVICES if device in output.split())
    cards = []
    for index, gpu in enumerate(log.findall("gpu")):
        # For a card that it cannot query, nvidia-smi has an error in place of the UUID.
        named = re.fullmatch(r"GPU-[\w-]+", gpu.findtext("uuid", "").strip())
        handle = uuid = named[0] if named else str(index)
        if access == "cdi":  # older toolkits name GPUs by index alone, and under WSL 2 not at all
            other = "all" if _WSL_DEVICE in controls else index
            handle = f"{CDI_KIND}={uuid if f'{CDI_KIND}={uuid}' in cdi_devices else other}"
        minor, memory = (_number(gpu, path) for path in ("minor_number", "fb_memory_usage/total"))
        cards.append(Card(uuid, minor, gpu.findtext("product_name", ""), memory, handle))
    # The role preflight reads the version in the same way.
    number = re.match(r"\s*(\d[\d.]*)", log.findtext("driver_version", ""))
    version, lacks_mps = number[1] if number else "unknown", f"/{_MPS}" not in output
    return Nvidia(tuple(cards), version, access, controls, lacks_mps) if cards else None


def read_use(output: str) -> list[CardUse]:
    """Returns the utilization and the memory of each GPU in a report."""
    log = _report(output)
    return [
        CardUse(
            uuid=gpu.findtext("uuid", ""),
            minor=_number(gpu, "minor_number"),
            model=gpu.findtext("product_name", ""),
            utilization=_number(gpu, "utilization/gpu_util"),
            memory_used=_number(gpu, "fb_memory_usage/used"),
            memory_total=_number(gpu, "fb_memory_usage/total"),
        )
        for gpu in ([] if log is None else log.findall("gpu"))
    ]


def cards_in_mig_mode(output: str) -> list[int]:
    """Returns the indices of the GPUs that have MIG turned on."""
    log = _report(output)
    gpus = enumerate([] if log is None else log.findall("gpu"))
    return [index for index, gpu in gpus if gpu.findtext("mig_mode/current_mig") == "Enabled"]


def _report(output: str) -> ElementTree.Element | None:
    if not (report := re.search(r"<nvidia_smi_log>.*</nvidia_smi_log>", output, re.S)):
        return None
    # The list of processes has users' command lines, which may have characters that XML forbids.
    text = re.sub(r"<processes>.*?</processes>", "", report[0], flags=re.S)
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError:
        return None


def _number(gpu: ElementTree.Element, path: str) -> int | None:
    digits = re.match(r"\d+", gpu.findtext(path, ""))
    return int(digits[0]) if digits else None
