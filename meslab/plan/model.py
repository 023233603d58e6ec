"""What comes out of planning."""

from dataclasses import asdict, dataclass, field
from typing import Literal, TypedDict

from meslab.plan.facts import CardAccess
from meslab.recordio import Json
from meslab.spec.attributes import Attribute, parse_attributes
from meslab.spec.resource import Resource
from meslab.spec.resources import parse_resources


class Bind(TypedDict):
    source: str
    target: str
    read_only: bool


@dataclass(frozen=True)
class Container:
    """What a node needs of an engine. Fields are named as in a compose file, where it has them."""

    base_image: str
    """What the node image is built on."""
    volumes: dict[str, str]
    """The cluster's volumes that it mounts, by name, with their paths."""
    environment: dict[str, str] = field(default_factory=dict)
    cap_add: list[str] = field(default_factory=list)
    cap_drop: list[str] = field(default_factory=list)
    security_opt: list[str] = field(default_factory=list)
    device_cgroup_rules: list[str] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)
    binds: list[Bind] = field(default_factory=list)
    cards: list[str] = field(default_factory=list)
    """The names by which the engine knows this node's cards."""
    card_access: CardAccess | None = None


@dataclass(frozen=True)
class Node:
    """One daemon, described in full."""

    name: str
    role: Literal["master", "agent"]
    flags: dict[str, str]
    container: Container | None = None

    @property
    def address(self) -> tuple[str, int]:
        """Where other nodes reach it. The user's machine goes through Driver.url."""
        return self.flags["hostname"], int(self.flags["port"])

    @property
    def arguments(self) -> list[str]:
        return [f"--{name}={value}" for name, value in self.flags.items()]

    @property
    def resources(self) -> list[Resource]:
        return parse_resources(self.flags.get("resources", ""))

    @property
    def attributes(self) -> list[Attribute]:
        return parse_attributes(self.flags.get("attributes", ""))

    @property
    def gpu_mode(self) -> str:
        return dict(self.attributes)["gpu_mode"]

    @property
    def fences_gpus(self) -> bool:
        return "nvidia_gpu_devices" in self.flags


@dataclass(frozen=True)
class Plan:
    nodes: tuple[Node, ...]

    @property
    def master(self) -> Node:
        return next(node for node in self.nodes if node.role == "master")

    @property
    def agents(self) -> list[Node]:
        return [node for node in self.nodes if node.role == "agent"]

    def to_json(self) -> Json:
        nodes = (asdict(node).items() for node in self.nodes)
        return {"nodes": [{k: v for k, v in node if v is not None} for node in nodes]}

    @classmethod
    def from_json(cls, data: Json) -> "Plan":
        nodes = []
        for node in data["nodes"]:
            container = Container(**node["container"]) if "container" in node else None
            nodes.append(Node(node["name"], node["role"], node["flags"], container))
        return cls(tuple(nodes))
