"""Finds this machine's physical GPUs, and tells each embedded agent's runtime which it has."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from meslab.base.errors import MeslabError
from meslab.drivers.embedded.runtime import CARDS_FILE, landlock
from meslab.drivers.nvidia_smi import read_cards
from meslab.plan.facts import Nvidia
from meslab.plan.model import PlannedNode

_TIMEOUT = 30
_UVM = "/dev/nvidia-uvm"


def find_gpus() -> Nvidia | None:
    """Returns the NVIDIA GPUs. It runs nvidia-smi, since calling NVML hangs on a failed GPU."""
    with suppress(subprocess.TimeoutExpired, OSError):
        if program := shutil.which("nvidia-smi"):
            report = subprocess.run([program, "-q", "-x"], capture_output=True, timeout=_TIMEOUT)
            return read_cards(report.stdout.decode(errors="replace"), "request", ())
    return None


def why_no_fence(nvidia: Nvidia | None) -> str:
    """Returns why the GPU mode nvidia is not available here, or "" if it is."""
    if not nvidia:
        return "`nvidia-smi` shows no card on this machine."
    if not all(os.path.exists(f"/dev/nvidia{card.minor}") for card in nvidia.cards):
        return "This machine's cards have no device nodes of their own, as under WSL 2."
    if not landlock.is_available():
        return "Fencing needs Linux 5.19 or later, with Landlock among its security modules."
    return ""


def load_uvm() -> None:
    """Creates /dev/nvidia-uvm. CUDA would do so at its first use, but a fenced task cannot."""
    if not os.path.exists(_UVM) and (program := shutil.which("nvidia-modprobe")):
        subprocess.run([program, "-u", "-c", "0"], capture_output=True)
    if not os.path.exists(_UVM):
        raise MeslabError(
            f"This machine lacks {_UVM}, which CUDA needs, and a fenced task cannot create.",
            "Run `sudo nvidia-modprobe -u -c 0`, or any CUDA program, once after each boot.",
        )


def write_cards_file(node: PlannedNode, folder: Path) -> None:
    """Writes the file that runtime/cards.py reads."""
    if node.landlock_devices is not None:
        settings = {"devices": list(node.landlock_devices.values()), "shared": node.shares_its_gpu}
    elif node.visible_cards is not None:
        settings = {"visible": node.visible_cards}
    else:
        (folder / CARDS_FILE).unlink(missing_ok=True)
        return
    (folder / CARDS_FILE).write_text(json.dumps(settings))
