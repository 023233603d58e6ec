"""Chooses an agent's flags for isolators, containerizers, image providers and networks."""

from meslab.base.errors import InputError
from meslab.plan.container import IMAGES_FOLDER
from meslab.plan.facts import HostFacts
from meslab.plan.gpus import AgentGpus
from meslab.spec.model import AgentGroup
from meslab.spec.resource import amount
from meslab.spec.values import Warn

_ISOLATORS = "filesystem/linux,docker/runtime,cgroups/cpu,cgroups/mem,cgroups/devices"
# Mesos's default, and the volumes that the tasks of a group share, which filesystem/linux implies.
_POSIX_ISOLATORS = "posix/cpu,posix/mem,volume/sandbox_path"
_GPU_ISOLATOR = "gpu/nvidia"
# compose/scripts provides what is at these paths.
_DOCKER_FLAGS = {"docker": "/opt/meslab/docker", "docker_socket": "/run/meslab/docker.sock"}
_CONTAINERIZER_DEFAULTS = {
    "containerizers": "mesos,docker",
    "network_cni_config_dir": "/run/meslab/cni",
    "network_cni_plugins_dir": "/opt/meslab/cni",
}
_ALLOWED_ITEMS = {"containerizers": ("mesos", "docker"), "image_providers": ("docker", "appc")}


def isolation_flags(
    host: HostFacts, group: AgentGroup, assigned: AgentGpus, warn: Warn
) -> dict[str, str]:
    """Returns --isolation and the flags that must agree with it.

    The user's `isolation` replaces meslab's. Isolators for modules and devices are added to either.
    """
    if not host.privileged:
        return {"launcher": "posix", "isolation": group.flags.get("isolation", _POSIX_ISOLATORS)}
    default = f"{_ISOLATORS},{_GPU_ISOLATOR}" if assigned.fenced else _ISOLATORS
    chosen = group.flags.get("isolation", default).split(",")
    needed = [*["linux/devices"] * bool(group.devices), *(module.name for module in group.modules)]
    isolators = list(dict.fromkeys([*chosen, *needed]))
    flags = {"isolation": ",".join(isolators)}
    if "nvidia_gpu_devices" in group.flags:
        raise InputError(
            "meslab sets the flag 'nvidia_gpu_devices' itself, since a container renumbers GPUs.",
            "Pick GPUs with the group's key gpu_devices.",
        )
    if {"filesystem/linux", "docker/runtime"} <= set(isolators):
        providers = group.flags.get("image_providers", "docker")
        flags |= {"image_providers": providers, "docker_registry": IMAGES_FOLDER}
    if assigned.fenced and _GPU_ISOLATOR in isolators:
        check_whole(group)
        flags["nvidia_gpu_devices"] = ",".join(map(str, range(assigned.fenced)))
    elif assigned.fenced:
        warn(
            f"the flag 'isolation' of {group.name!r} lacks {_GPU_ISOLATOR}, so its GPUs are not "
            f"fenced. The flag replaces meslab's own list, which is {default}"
        )
    return flags


def check_whole(group: AgentGroup) -> None:
    if (gpus := amount(group.given("gpus"), "gpus")) % 1:
        raise InputError(
            f"Fencing needs a whole number of GPUs, not {gpus:g}.",
            "Give a whole number, or use --gpu-mode counted.",
        )


def containerizer_flags(
    host: HostFacts, group: AgentGroup, assigned: AgentGpus, isolation: dict[str, str], warn: Warn
) -> dict[str, str]:
    """Returns the containerizer and CNI flags of an agent in a container.

    `isolation` is the result of `isolation_flags`. The user's flags replace the defaults.
    """
    if not host.uses_containers:
        return {}
    chosen = _flag_items(group, "containerizers")
    _flag_items(group, "image_providers")
    if not host.privileged:
        if "docker" in chosen:
            raise InputError(
                "Agents cannot have the containerizer 'docker' here. Each agent would need a "
                "Docker engine, which cannot run in an engine that is rootless or remaps users.",
                "Use an ordinary engine, or take the flag 'containerizers' out of the spec.",
            )
        return {}
    if chosen and "mesos" not in chosen:
        warn(
            f"the flag 'containerizers' of {group.name!r} lacks mesos, so its agents run only "
            "DOCKER tasks, and none of `meslab run` or `meslab verify`"
        )
    flags = {name: group.flags.get(name, value) for name, value in _CONTAINERIZER_DEFAULTS.items()}
    # The Docker containerizer uses NVML wherever it finds it, but only the isolator initializes it.
    has_nvml = assigned.cards or assigned.fenced
    if has_nvml and "nvidia_gpu_devices" not in isolation:
        if "docker" in chosen:
            raise InputError(
                f"The agents of {group.name!r} cannot have the containerizer 'docker'. With it, "
                f"Mesos exits on an agent that has GPUs but lacks the isolator {_GPU_ISOLATOR}.",
                "Use fenced GPUs, or take the flag 'containerizers' out of the spec.",
            )
        return flags | {"containerizers": "mesos"}
    return flags | (_DOCKER_FLAGS if not chosen or "docker" in chosen else {})


def _flag_items(group: AgentGroup, flag: str) -> list[str]:
    """Returns the items of one of the group's flags. Raises InputError where Mesos would exit."""
    if (text := group.flags.get(flag)) is None:
        return []
    # Mesos ignores the letter case and empty items of the providers, but not of the containerizers.
    items = text.split(",")
    if flag == "image_providers":
        items = [item.lower() for item in items if item]
    if not items or len(set(items)) < len(items) or not set(items) <= set(_ALLOWED_ITEMS[flag]):
        first, second = _ALLOWED_ITEMS[flag]
        raise InputError(
            f"The flag {flag!r} of the group {group.name!r} cannot be {text!r}.",
            f"Give {first}, {second} or both, with a comma and no space between them.",
        )
    return items
