"""Plans the limits that NVIDIA's Multi-Process Service (MPS) puts on the slots of a shared GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from meslab.base.errors import InputError
from meslab.plan.facts import HostFacts
from meslab.plan.gpus import AgentGpus
from meslab.plan.model import PlannedNode
from meslab.spec.values import Warn

if TYPE_CHECKING:
    from meslab.spec.model import AgentGroup

# The entrypoint hands both to compose/scripts/start-mps.
_MEMORY, _THREADS = "MESLAB_SLOT_MEGABYTES", "MESLAB_SLOT_PERCENT"
_MAX_CLIENTS = 48  # of one MPS server
_FIRST_DRIVER = 495  # which came with CUDA 11.5, and can limit a client's memory


def limits_environment(
    group: AgentGroup, assigned: AgentGpus, host: HostFacts, warn: Warn
) -> dict[str, str]:
    """Returns the variables that make an agent start MPS. Raises InputError if it cannot."""
    if not group.share_limits:
        return {}
    if obstacle := _obstacle(group, assigned, host):
        raise InputError(
            f"The group {group.name!r} cannot have share_limits. {obstacle}",
            "Without share_limits, tasks share a GPU with no limit on each.",
        )
    warn("share_limits has never been tried on a real card. `meslab verify` tests it on yours")
    slots, memory = group.share or 1, assigned.cards[0].memory or 0
    return {_MEMORY: str(memory // slots), _THREADS: str(100 // slots)}


def slot_memory(node: PlannedNode) -> int | None:
    """Returns the megabytes of GPU memory that each of an agent's slots is limited to, if any."""
    megabytes = node.container and node.container.environment.get(_MEMORY)
    return int(megabytes) if megabytes else None


def _obstacle(group: AgentGroup, assigned: AgentGpus, host: HostFacts) -> str | None:
    if not group.share:
        return "The limits are on the slots of a shared GPU, so give the key share or --share N."
    if group.share > _MAX_CLIENTS:
        return f"NVIDIA's MPS serves {_MAX_CLIENTS} tasks at once, and share is {group.share}."
    if not host.uses_containers:
        return "meslab runs NVIDIA's MPS only in an agent's container, so use the docker driver."
    if not assigned.shared_device:
        return f"NVIDIA's MPS needs a real, fenced card, and the group's GPUs are {group.gpu_mode}."
    if not assigned.cards or not host.nvidia:
        return "NVIDIA's MPS needs a real card, and the group's GPUs are virtual."
    if host.nvidia.lacks_mps:
        return (
            "The host lacks NVIDIA's nvidia-cuda-mps-control. Install it from Ubuntu's "
            "nvidia-compute-utils-VERSION or Debian's nvidia-cuda-mps."
        )
    major = host.nvidia.driver_version.partition(".")[0]
    if major.isdecimal() and int(major) < _FIRST_DRIVER:
        return f"MPS limits memory from NVIDIA's driver {_FIRST_DRIVER} on. The host has {major}."
    if not assigned.cards[0].memory:
        return f"The {assigned.cards[0].model} has no memory of its own to divide."
    return None
