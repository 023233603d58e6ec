"""Plans the containers of nodes: their paths, and the least privilege that they need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from meslab.base.errors import InputError
from meslab.plan.extensions import module_files
from meslab.plan.facts import HostFacts, Hosts
from meslab.plan.gpus import AgentGpus
from meslab.plan.model import Bind, Container, Plan, PlannedNode
from meslab.spec.resource import Resource
from meslab.spec.values import Ranges

if TYPE_CHECKING:
    from meslab.spec.model import AgentGroup, Spec

NODES_FOLDER = "/var/lib/meslab"
SHARED_VOLUME = "shared"
SHARED_FOLDER = f"{NODES_FOLDER}/{SHARED_VOLUME}"
IMAGES_FOLDER = f"{SHARED_FOLDER}/images"
TOOLS_FOLDER = "/opt/meslab/bin"
SECCOMP_FILE = "seccomp.json"  # in compose/
SECCOMP_PROFILE = f"seccomp={SECCOMP_FILE}"
NO_CARDS = {"NVIDIA_VISIBLE_DEVICES": "void"}
"""Hides the host's GPUs, even on an engine whose default runtime is nvidia."""
LOG_OPTIONS = {"max-size": "50m", "max-file": "2"}

_NVIDIA_MAJOR = 195
_VIRTUAL_DEVICES = "MESLAB_VIRTUAL_DEVICES"
# On cgroup v1 Mesos allows every task tty0, tty1 and tun, and can allow only what the agent has.
_V1_RULES = ["c 4:0 rwm", "c 4:1 rwm", "c 10:200 rwm"]
_CONSOLE_RULE = "c 5:1 rwm"  # one more of those, which Docker allows unasked
# For bridges and cgroup v2's device filters, for health checks that enter a container whose user is
# not root, and for DOCKER tasks that lock memory. compose/scripts/docker lists them too.
_CONTAINER_CAPABILITIES = ["NET_ADMIN", "SYS_PTRACE", "IPC_LOCK"]
# Docker gives these to every container, and Podman does not.
_DOCKER_CAPABILITIES = ["MKNOD", "NET_RAW", "AUDIT_WRITE"]
_DNS_PORT = 53
_NEEDED_BY_NODES = (NODES_FOLDER, TOOLS_FOLDER, "/usr/bin", "/usr/lib", "/dev", "/proc", "/sys")


def plain_container(
    spec: Spec, name: str, environment: dict[str, str], restarts: bool = False
) -> Container:
    """Returns the container for a node that needs no privilege."""
    return Container(
        base_image=str(spec.images.base),
        volumes={name: f"{NODES_FOLDER}/{name}"},
        environment=NO_CARDS | environment,
        cap_drop=["ALL"],  # and no no-new-privileges, with which Docker's snap starts nothing
        restarts=restarts,
    )


def agent_container(
    spec: Spec, group: AgentGroup, name: str, assigned: AgentGpus, host: HostFacts
) -> Container:
    rules = [f"c {_NVIDIA_MAJOR}:{minor} rwm" for minor in assigned.virtual_devices.values()]
    cap_add = ["SYS_ADMIN"]
    if host.privileged and host.cgroup_version != 2:
        rules += _V1_RULES + [_CONSOLE_RULE] * host.podman
    if host.privileged:
        cap_add += _CONTAINER_CAPABILITIES
    if host.podman:
        cap_add += _DOCKER_CAPABILITIES
    # Podman takes a profile only as a path on its host, and its own profile allows pivot_root.
    seccomp = [] if host.podman else [SECCOMP_PROFILE]
    nvidia = host.nvidia if assigned.cards else None
    # The NVIDIA toolkit's device rules lack the right to mknod, which Mesos asks for, and are lost
    # when systemd reloads.
    devices = card_devices(assigned, host) if host.privileged else []
    return Container(
        base_image=str(spec.images.base),
        volumes={name: f"{NODES_FOLDER}/{name}", SHARED_VOLUME: SHARED_FOLDER},
        environment=_gpu_environment(assigned, host),
        cap_add=cap_add,
        security_opt=["apparmor=unconfined", "label=disable", *seccomp],
        device_cgroup_rules=rules,
        devices=list(dict.fromkeys([*devices, *group.devices])),
        files=module_files(group),
        binds=_binds(spec),
        cards=[card.handle for card in assigned.cards],
        card_access=nvidia.access if nvidia else None,
    )


def card_devices(assigned: AgentGpus, host: HostFacts) -> list[str]:
    """Returns the device nodes that CUDA opens to use an agent's physical GPUs."""
    if not assigned.cards or not host.nvidia:
        return []
    minors = (card.minor for card in assigned.cards if card.minor is not None)
    return [*host.nvidia.control_devices, *(f"/dev/nvidia{minor}" for minor in minors)]


def name_server_environment(masters: Plan, resources: Sequence[Resource]) -> dict[str, str]:
    """Returns the environment that starts an agent's DNS server, unless tasks may use its port."""
    offered = (each.value for each in resources if each.name == "ports")
    if any(isinstance(ports, Ranges) and _DNS_PORT in ports for ports in offered):
        return {}
    return {"MESLAB_MASTERS": " ".join("{}:{}".format(*node.address) for node in masters.masters)}


def virtual_minors(container: Container) -> list[int]:
    devices = container.environment.get(_VIRTUAL_DEVICES, "").split()
    return [int(device.partition("=")[2]) for device in devices]


def on_host_networks(nodes: Sequence[PlannedNode], hosts: Hosts) -> list[PlannedNode]:
    """Returns the nodes with extra_hosts that resolve each node's names to its host's address."""
    addresses = {
        name: str(hosts[node.host].address)
        for node in nodes
        for name in (node.address[0], node.name)
    }
    return [
        replace(node, container=node.container and replace(node.container, extra_hosts=addresses))
        for node in nodes
    ]


def card_environment(access: str, handles: Sequence[str]) -> dict[str, str]:
    if access == "cdi":
        return dict(NO_CARDS)
    return {
        "NVIDIA_VISIBLE_DEVICES": ",".join(handles),
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
    }


def check_target(target: str, what: str) -> None:
    """Raises InputError if a mount at `target` would hide files that nodes need."""
    path = PurePosixPath(target)
    for needed in _NEEDED_BY_NODES:
        if PurePosixPath(needed).is_relative_to(path) or path.is_relative_to(NODES_FOLDER):
            raise InputError(
                f"{what} cannot be at {target} in a task, where it would hide the node's files.",
                "Use another folder.",
            )


def _gpu_environment(assigned: AgentGpus, host: HostFacts) -> dict[str, str]:
    variables = NO_CARDS
    if assigned.cards and host.nvidia:
        variables = card_environment(host.nvidia.access, [card.handle for card in assigned.cards])
        variables |= {"MESLAB_NVIDIA_DRIVER": host.nvidia.driver_version}
    devices = " ".join(f"{name}={minor}" for name, minor in assigned.virtual_devices.items())
    return variables | ({_VIRTUAL_DEVICES: devices} if devices else {})


def _binds(spec: Spec) -> list[Bind]:
    binds: dict[str, Bind] = {}
    for mount in spec.mounts:
        target = str(mount.target)
        check_target(target, f"The mount of {mount.source}")
        if target in binds:
            raise InputError(
                f"Two mounts have the target {target}.", "Give each mount its own target."
            )
        binds[target] = Bind(source=mount.source, target=target, read_only=mount.read_only)
    return [binds[target] for target in sorted(binds)]
