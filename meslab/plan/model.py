"""What goes into a plan, and what comes out."""

from dataclasses import dataclass
from typing import Literal

from meslab.spec.attributes import Attribute, parse_attributes
from meslab.spec.resource import Resource
from meslab.spec.resources import parse_resources
from meslab.spec.values import Ranges


@dataclass(frozen=True)
class Abilities:
    """What a driver can give on this host."""

    driver: str
    gpu_modes: tuple[str, ...]
    """The best comes first."""
    marathon: bool
    many_masters: bool
    elsewhere: str
    """Where to get what this driver lacks."""


@dataclass(frozen=True)
class HostFacts:
    """The host that the nodes will share, as the nodes see it."""

    cpus: int
    mem: int
    disk: int
    """Like mem, in megabytes."""
    address: str
    nodes_folder: str
    """Each node gets a folder of its own name in it."""
    programs_folder: str
    """Where an agent finds its executor, launcher and fetcher."""
    privileged: bool
    """Whether agents may use cgroups and namespaces, and run tasks as other users."""


@dataclass(frozen=True)
class Ports:
    """Ports that nothing else uses: one for each daemon, and a block for each agent's tasks."""

    daemons: tuple[int, ...]
    blocks: tuple[Ranges, ...]


@dataclass(frozen=True)
class Node:
    """One daemon, described in full."""

    name: str
    role: Literal["master", "agent"]
    flags: dict[str, str]

    @property
    def address(self) -> tuple[str, int]:
        """Where other nodes reach it. The user's machine goes through Driver.url."""
        return self.flags["hostname"], int(self.flags["port"])

    @property
    def resources(self) -> list[Resource]:
        return parse_resources(self.flags.get("resources", ""))

    @property
    def attributes(self) -> list[Attribute]:
        return parse_attributes(self.flags.get("attributes", ""))


@dataclass(frozen=True)
class Plan:
    nodes: tuple[Node, ...]

    @property
    def master(self) -> Node:
        return next(node for node in self.nodes if node.role == "master")

    @property
    def agents(self) -> list[Node]:
        return [node for node in self.nodes if node.role == "agent"]
