"""The inputs of planning other than the spec: what a driver has found out about its hosts."""

from dataclasses import dataclass, field
from ipaddress import IPv4Network
from typing import Literal

from meslab.base.errors import MeslabError
from meslab.spec.values import Ranges

CardAccess = Literal["runtime", "request", "cdi"]
"""How an engine hands out cards: the nvidia runtime, device requests (--gpus), or CDI."""


@dataclass(frozen=True)
class HostSlot:
    """A remote host on which agents can be placed."""

    name: str
    cards: int
    group: str | None = None
    """The only group that may use the host, if any. An empty name stands for a master."""
    holders: str = ""
    """Which other clusters hold the host's further cards, in sentences."""


@dataclass(frozen=True)
class Capabilities:
    """The features that a driver can provide on this host."""

    driver: str
    gpu_modes: tuple[str, ...]  # `auto` takes the first
    marathon: bool
    many_masters: bool
    alternative: str
    """A hint that tells the user where to get what this driver lacks."""
    gpu_limit: str = ""
    """Why this host has no better GPU mode, and what would give one."""
    cards: int = 0
    """The number of physical GPUs that no other cluster holds."""
    holders: str = ""
    """Which other clusters hold the rest, in sentences."""
    base_image: str | None = None  # the default image, if nodes are containers
    marathon_image: str | None = None
    provisional: bool = False
    """Whether `prepare` may still find physical GPUs."""
    obstacle: MeslabError | None = None
    """The error with which `prepare` is known to fail on this machine."""
    host_slots: tuple[HostSlot, ...] = ()  # empty if all nodes share the driver's one host


@dataclass(frozen=True)
class Card:
    """A physical GPU."""

    uuid: str
    minor: int | None  # None if the card has no device node, as under WSL 2
    model: str
    memory: int | None  # in megabytes; None if the card shares the host's memory
    handle: str  # the engine's name for the card


@dataclass(frozen=True)
class Nvidia:
    cards: tuple[Card, ...]  # in the order of their indices on the host
    driver_version: str
    access: CardAccess
    control_devices: tuple[str, ...]
    lacks_mps: bool = False
    """Whether the host is without the control program of NVIDIA's Multi-Process Service."""
    held: dict[str, str] = field(default_factory=dict)
    """The other cluster that holds a card, by the card's UUID."""
    cluster_key: str | None = None
    """How other clusters know this one. None on a host that has no other clusters."""
    earlier: tuple[str, ...] = ()
    """The handles of the cards in this cluster's stored plan, in the order of its agents."""

    @property
    def free_cards(self) -> list[Card]:
        """Returns the cards that the cluster may take. Those that it had before come first."""
        rank = {handle: index for index, handle in enumerate(self.earlier)}
        free = (card for card in self.cards if card.uuid not in self.held)
        return sorted(free, key=lambda card: rank.get(card.handle, len(self.earlier)))


@dataclass(frozen=True)
class ProcessFolders:
    """The folders of nodes that are plain processes."""

    nodes: str  # holds a folder for each node, named after the node
    programs: str  # holds an agent's executor, launcher and fetcher


@dataclass(frozen=True)
class Discovered:
    """The output of a group's `discover` script on one host, in Mesos's syntax."""

    resources: str = ""
    attributes: str = ""


@dataclass(frozen=True)
class HostFacts:
    """Describes one host, as the nodes on it see it."""

    cpus: int
    mem: int  # in megabytes
    disk: int | None  # in megabytes; if None, each agent measures the disk
    privileged: bool
    """Whether agents may use cgroups and namespaces."""
    nvidia: Nvidia | None = None
    cgroup_version: int | None = None  # None plans for either version
    address: str | None = None
    """The host's own address, if nodes are on the host's network."""
    taken_ports: Ranges = field(default_factory=Ranges)
    """The ports that other containers publish, or that are in use on the host's network."""
    routes: tuple[IPv4Network, ...] = ()
    """The networks that a remote host has routes to."""
    task_subnet: IPv4Network | None = None
    """The subnet that this cluster's bridged tasks already have on a remote host."""
    process_folders: ProcessFolders | None = None  # None if nodes are containers
    discovered: dict[str, Discovered] = field(default_factory=dict)
    """What each group's `discover` script has found, by the group's name."""
    podman: bool = False

    @property
    def uses_containers(self) -> bool:
        return self.process_folders is None

    @property
    def cards(self) -> int:
        """Returns the number of physical GPUs that no other cluster holds."""
        return len(self.nvidia.free_cards) if self.nvidia else 0


Hosts = dict[str | None, HostFacts]
"""The hosts of a cluster by name. A local driver has one host, whose name is None.

Masters take the first hosts, and ZooKeeper and Marathon the very first.
"""


@dataclass(frozen=True)
class Ports:
    """Ports that nothing else uses: one for each daemon, and a block for each agent's tasks."""

    daemons: tuple[int, ...]
    blocks: tuple[Ranges, ...]
    marathon: int | None = None  # Marathon's usual port, if that is free
