"""The result of planning: a full description of each node."""

import re
from dataclasses import asdict, dataclass, field
from typing import Literal, TypedDict

from meslab.base.login import LOGIN_FILE, Login
from meslab.base.recordio import Json
from meslab.plan.facts import CardAccess
from meslab.plan.gpus import CARDS_RESOURCE
from meslab.spec.attributes import Attribute, parse_attributes
from meslab.spec.resource import Resource
from meslab.spec.resources import parse_resources
from meslab.spec.values import Items

NAME_ATTRIBUTE = "meslab_hostname"
"""The attribute that has NAME.localhost, on an agent that gives Mesos its IP address instead."""
_OPTIONAL_FIELDS = ("host", "secrets", "hold", "landlock_devices", "visible_cards")
_PORT_FLAGS = {"zookeeper": "clientPort", "marathon": "http_port"}


def hostname(name: str) -> str:
    """Returns a node's host name. Containers resolve it; browsers reach its ports on loopback."""
    return f"{name}.localhost"


def _marathon_arguments(name: str, value: str) -> list[str]:
    switches = {"true": [f"--{name}"], "false": [f"--disable_{name}"]}
    return switches.get(value, [f"--{name}", value])


class Bind(TypedDict):
    source: str
    target: str
    read_only: bool


@dataclass(frozen=True)
class Container:
    """The container of a node. Fields are named as in a compose file, where that has them."""

    base_image: str | None
    """The base of the node image. None for a node that runs a ready-made `image`."""
    volumes: dict[str, str]
    """The mount path of each of the cluster's volumes that the node uses, by name."""
    environment: dict[str, str] = field(default_factory=dict)
    cap_add: list[str] = field(default_factory=list)
    cap_drop: list[str] = field(default_factory=list)
    security_opt: list[str] = field(default_factory=list)
    device_cgroup_rules: list[str] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)
    binds: list[Bind] = field(default_factory=list)
    cards: list[str] = field(default_factory=list)  # by the engine's names for them
    card_access: CardAccess | None = None
    image: str | None = None
    platform: str | None = None
    open_files: int | None = None
    restarts: bool = False
    """Whether the engine restarts the node when it fails, as it does on losing ZooKeeper."""
    extra_hosts: dict[str, str] = field(default_factory=dict)
    """Each node's address by its names. Set only for a node on its host's network."""
    files: dict[str, str] = field(default_factory=dict)
    """The user's files to copy in, as {path in the container: path on the user's machine}."""
    user: str | None = None
    """The user to run as, in the place of the image's."""


@dataclass(frozen=True)
class PlannedNode:
    """One daemon, described in full."""

    name: str
    role: Literal["master", "agent", "zookeeper", "marathon"]
    flags: dict[str, str]
    container: Container | None = None
    host: str | None = None  # set only on remote drivers
    secrets: dict[str, str] | None = None
    """The files to write for the node, which other users must not read, as {path: content}."""
    hold: str | None = None
    """The argument that shows other clusters which cards the agent holds. See held_cards.py."""
    landlock_devices: dict[str, str] | None = None
    """For a plain process that meslab fences itself, the device of each card, by its UUID."""
    visible_cards: list[str] | None = None
    """For a plain process that only counts GPUs, its tasks' default CUDA_VISIBLE_DEVICES."""

    @property
    def address(self) -> tuple[str, int]:
        """Returns the address that other nodes use. The user's machine goes through Driver.url."""
        port = int(self.flags[_PORT_FLAGS.get(self.role, "port")])
        return self.flags.get("hostname") or hostname(self.name), port

    @property
    def login(self) -> Login | None:
        """Returns what the node asks its clients for, if the cluster has `auth`."""
        files = (self.secrets or {}).items()
        return next((Login.parse(t) for path, t in files if path.endswith(f"/{LOGIN_FILE}")), None)

    @property
    def arguments(self) -> list[str]:
        if self.role == "marathon":
            return [each for flag in self.flags.items() for each in _marathon_arguments(*flag)]
        dashes = "" if self.role == "zookeeper" else "--"
        flags = [f"{dashes}{name}={value}" for name, value in self.flags.items()]
        return [self.hold, *flags] if self.hold else flags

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
    def shares_its_gpu(self) -> bool:
        return dict(self.attributes).get("gpu_shared") == "true"

    @property
    def cards(self) -> list[str]:
        """Returns the names that meslab's driver has for the node's physical GPUs."""
        if self.container:
            return self.container.cards
        if self.landlock_devices:
            return list(self.landlock_devices)
        sets = (each.value for each in self.resources if each.name == CARDS_RESOURCE)
        names = (name for items in sets if isinstance(items, Items) for name in items.names)
        return list(dict.fromkeys(name.partition(".")[0] for name in names))

    @property
    def has_exclusive_cards(self) -> bool:
        """Whether no other agent has the same GPUs. Counted agents in containers share GPUs."""
        return self.fences_gpus or not self.container

    @property
    def fences_gpus(self) -> bool:
        return "nvidia_gpu_devices" in self.flags or bool(self.landlock_devices)

    @property
    def runs_docker_tasks(self) -> bool:
        """Whether the node has Mesos's Docker containerizer."""
        return "docker" in self.flags.get("containerizers", "").split(",")

    @property
    def has_container_networks(self) -> bool:
        """Whether the node's MESOS containers can join a bridge or a named network."""
        return "network_cni_config_dir" in self.flags


@dataclass(frozen=True)
class Plan:
    nodes: tuple[PlannedNode, ...]

    @property
    def master(self) -> PlannedNode:
        """Returns the first master, which need not be the leader."""
        return self.masters[0]

    @property
    def masters(self) -> list[PlannedNode]:
        return [node for node in self.nodes if node.role == "master"]

    @property
    def leader_address(self) -> str:
        """Returns the --master value with which agents and frameworks find the leader."""
        url = self.master.flags.get("zk", "")
        if in_file := (self.master.secrets or {}).get(url.removeprefix("file://")):
            return re.sub("//.*@", "//", in_file)  # reading needs no login
        return url or "{}:{}".format(*self.master.address)

    @property
    def login(self) -> Login | None:
        return self.master.login

    @property
    def has_acls(self) -> bool:
        """Whether the master may refuse requests, or leave things out of its answers."""
        return bool(self.master.flags.keys() & {"acls", "authorizers"})

    @property
    def marathon(self) -> PlannedNode | None:
        return next((node for node in self.nodes if node.role == "marathon"), None)

    @property
    def agents(self) -> list[PlannedNode]:
        return [node for node in self.nodes if node.role == "agent"]

    @property
    def agents_for_images(self) -> list[PlannedNode]:
        """Returns the agents whose MESOS containers can have Docker images."""
        return [n for n in self.agents if "docker" in n.flags.get("image_providers", "").lower()]

    @property
    def addresses(self) -> dict[str, str]:
        """Maps each node's names to its host's address. Empty unless the driver is remote."""
        return self.master.container.extra_hosts if self.master.container else {}

    def on(self, host: str) -> list[PlannedNode]:
        return [node for node in self.nodes if node.host == host]

    def to_json(self) -> Json:
        nodes = [{k: v for k, v in asdict(node).items() if v is not None} for node in self.nodes]
        for container in (node["container"] for node in nodes if "container" in node):
            if not container["user"]:  # so that an upgrade does not change a plan's digest
                del container["user"]
        return {"nodes": nodes}

    @classmethod
    def from_json(cls, data: Json) -> "Plan":
        nodes = []
        for node in data["nodes"]:
            container = Container(**node["container"]) if "container" in node else None
            optional = {key: node.get(key) for key in _OPTIONAL_FIELDS}
            nodes.append(
                PlannedNode(node["name"], node["role"], node["flags"], container, **optional)
            )
        return cls(tuple(nodes))
