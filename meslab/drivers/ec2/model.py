"""Describes the instances that a spec needs, before and after they exist. It calls no AWS API."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from meslab.plan.build import master_names
from meslab.plan.defaults import given_gpus, named_groups
from meslab.plan.facts import Card, HostFacts, HostSlot, Nvidia
from meslab.spec.ec2 import Ec2
from meslab.spec.model import AgentGroup, Spec

Role = Literal["master", "agent"]
PAID_FOR = ("pending", "running")
"""The states in which an instance costs money."""
# An instance is never replaced automatically, since the data on its disk would be lost.
DOWN_FIRST = "Undo that change, or run `meslab down` first, which deletes the instances' disks."
_UNKNOWN = "unknown"


@dataclass(frozen=True)
class InstanceRequest:
    name: str
    role: Role
    type: str | None
    gpus: int | None
    """The fewest GPUs that the type must have, if meslab chooses the type. None stands for 1."""


@dataclass(frozen=True)
class InstanceChoice:
    """The type, size and price of the instance that would be launched for a request."""

    name: str
    role: Role
    type: str
    cpus: int
    mem: int
    """The memory in MB, of which the kernel keeps some."""
    gpus: int
    """The number of whole NVIDIA GPUs."""
    gpu_model: str
    gpu_memory: int | None
    """The memory of one GPU, in MB."""
    architecture: str
    """x86_64 or arm64."""
    spot: bool
    price: float | None
    """The price in US dollars an hour, without the disk."""
    alternatives: tuple[str, ...] = field(default=(), compare=False)
    """The types to offer if this one is sold out. There are none if the user named the type."""


@dataclass(frozen=True)
class Instance:
    name: str
    id: str
    type: str
    state: str
    """pending, running, stopping or stopped."""
    address: str | None
    """The public address, or the private address if there is no public one."""
    private_address: str | None


def requested_instances(spec: Spec, types: Mapping[str, str]) -> list[InstanceRequest]:
    """Returns a request for each master and each agent.

    `types` has the types of existing instances by name. They apply where the spec names no type.
    """
    masters = [InstanceRequest(name, "master", None, 0) for name in master_names(spec)]
    named = spec.ec2.agent_type
    return masters + [
        InstanceRequest(
            name, "agent", group.instance_type or named or types.get(name), _gpus_needed(group)
        )
        for name, group in _agents(spec).items()
    ]


def host_slots(spec: Spec, choices: Sequence[InstanceChoice]) -> list[HostSlot]:
    groups = {name: str(group.name) for name, group in _agents(spec).items()}
    return [HostSlot(choice.name, choice.gpus, groups.get(choice.name, "")) for choice in choices]


def expected_facts(choice: InstanceChoice, address: str | None = None) -> HostFacts:
    cards = tuple(
        Card(f"GPU-{_UNKNOWN}-{index}", index, choice.gpu_model, choice.gpu_memory, str(index))
        for index in range(choice.gpus)
    )
    controls = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
    nvidia = Nvidia(cards, _UNKNOWN, "request", controls) if cards else None
    return HostFacts(
        choice.cpus, choice.mem, None, True, nvidia, cgroup_version=2, address=address or _UNKNOWN
    )


def _agents(spec: Spec) -> dict[str, AgentGroup]:
    return {
        f"{group.name}-{index + 1}": group
        for group in named_groups(spec)
        for index in range(1 if group.count is None else group.count)
    }


def _gpus_needed(group: AgentGroup) -> int | None:
    if group.gpu_mode == "virtual" or not group.cards:
        return 0
    indices = [each for each in group.gpu_devices if isinstance(each, int)]
    return max(indices) + 1 if indices else given_gpus(group)


def describe_gpus(choice: InstanceChoice) -> str:
    return f"{choice.gpus} x {choice.gpu_model}" if choice.gpus else "no GPU"


def describe_price(choice: InstanceChoice) -> str:
    return "price unknown" if choice.price is None else f"${choice.price:.3f} an hour"


def describe_costs(choices: Sequence[InstanceChoice], region: str, settings: Ec2) -> str:
    """Returns a table of the instances and their prices, for the user to agree to."""
    rows = [
        (
            choice.name,
            choice.type + " (spot)" * choice.spot,
            describe_gpus(choice),
            describe_price(choice),
        )
        for choice in choices
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    prices = [choice.price for choice in choices if choice.price is not None]
    if len(prices) == len(choices):
        total = f"Together they cost ${sum(prices):.2f} an hour, and more for disks and addresses."
    else:
        total = "AWS did not report every price."
    limits = [f"after {settings.ttl}"] if settings.ttl_seconds else []
    limits += [f"when idle for {settings.idle}"] if settings.idle_seconds else []
    end = f"stop themselves {', or '.join(limits)}" if limits else "run until you stop them"
    return "\n".join([f"These instances would run in {region}:", *table, f"{total} They {end}."])
