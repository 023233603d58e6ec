"""The facts that the checks read. A fact is an error if its query failed, or None if none ran."""

from dataclasses import dataclass, field

from meslab.base.errors import MeslabError
from meslab.clients.offer_holders import OfferHolder
from meslab.drivers.engine.products import Product
from meslab.drivers.optional import CloudAccount, FirewallStatus
from meslab.plan.facts import Capabilities
from meslab.plan.model import Plan
from meslab.spec.model import Spec
from meslab.spec.resource import Resource
from meslab.spec.values import Ranges
from meslab.state.status import Status


class NoAnswerError(MeslabError):
    """A query timed out. Its target may hang, or may only be slow."""


class EngineAbsentError(MeslabError):
    """Nothing listens at the engine's address."""


@dataclass(frozen=True)
class Machine:
    system: str
    is_wsl: bool
    memory: int
    """In megabytes, as all sizes here are."""
    free_disk: dict[str, int]
    """The free space by folder."""
    unwritable: str | None = None
    """meslab's state or cache folder, if the user cannot write there."""
    pci_cards: tuple[str, ...] = ()
    """For each NVIDIA card, the kernel module that is bound to it, or an empty string."""
    kernel_driver: str | None = None
    """The version text of NVIDIA's driver, which may be empty. None if no driver is loaded."""
    programs: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Smi:
    output: str | None
    """The output of `nvidia-smi -q -x`. None if the program is not installed."""
    devices: tuple[str, ...]
    """The paths /dev/nvidia*, listed after nvidia-smi has run, since it creates missing devices."""


@dataclass(frozen=True)
class EngineInfo:
    address: str
    version: str
    system: str
    """The engine's operating system: `Docker Desktop`, or the name of a distribution."""
    memory: int
    cgroup_version: int
    limits_memory: bool
    runtimes: tuple[str, ...]
    is_remote: bool
    shares_our_kernel: bool
    with_gpus: Capabilities
    """The engine's capabilities, supposing that its containers get the host's GPUs."""
    without_gpus: Capabilities
    grants_root: bool
    product: Product | None
    """The product that runs the engine, if the engine is in a local virtual machine."""
    free_disk: dict[str, int] = field(default_factory=dict)
    is_podman: bool = False


@dataclass(frozen=True)
class DryRun:
    """The results of the steps that `up` takes before it changes anything."""

    driver: str
    why: str | None = None
    """Why `auto` chose the driver."""
    capabilities: Capabilities | None = None
    driver_error: MeslabError | None = None
    spec_error: MeslabError | None = None
    warnings: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    """How the spec differs from the spec of the existing cluster of the same name."""
    plan: Plan | None = None
    busy_ports: Ranges = field(default_factory=Ranges)
    """The ports that the spec offers to tasks and that other programs use."""


@dataclass(frozen=True)
class FrameworkView:
    name: str
    capabilities: tuple[str, ...]
    gpus: float  # allocated to its tasks
    has_offers: bool = False


@dataclass(frozen=True)
class ClusterView:
    status: Status
    agent_flags: dict[str, dict[str, str] | MeslabError]
    """The flags that each live agent reports."""
    master_flags: dict[str, str] | None = None
    registered: dict[str, list[Resource]] = field(default_factory=dict)
    """The resources of each active agent, as the master reports them."""
    frameworks: tuple[FrameworkView, ...] = ()
    faults: dict[str, str] = field(default_factory=dict)
    """The injected faults by node. If there is any, no daemon is queried."""
    guarded: dict[str, bool] = field(default_factory=dict)
    """Whether each node that has answered refuses a foreign web page."""


@dataclass(frozen=True)
class Lima:
    version: str | None
    machine_state: str | None
    memory: int | None = None
    """The memory that the virtual machine would have for this spec."""
    product: Product | None = None
    free_disk: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Facts:
    spec: Spec
    machine: Machine | MeslabError | None = None
    smi: Smi | MeslabError | None = None
    engine: EngineInfo | MeslabError | None = None
    dry_run: DryRun | MeslabError | None = None
    cluster: ClusterView | MeslabError | None = None
    lima: Lima | MeslabError | None = None
    aws: CloudAccount | MeslabError | None = None
    offer_holders: list[OfferHolder] | MeslabError | None = None
    """The frameworks that keep offers. The master is asked only if a framework has an offer."""
    hostname_problem: str | None = None
    firewalls: dict[str, FirewallStatus | None] | MeslabError | None = None

    @property
    def driver(self) -> str | None:
        """The name of the driver that `up` would use, or None if that is unknown."""
        if isinstance(self.dry_run, DryRun):
            return self.dry_run.driver
        if self.spec.driver != "auto":
            return self.spec.driver
        return "docker" if isinstance(self.engine, EngineInfo) else None

    @property
    def capabilities(self) -> Capabilities | None:
        return self.dry_run.capabilities if isinstance(self.dry_run, DryRun) else None

    @property
    def gpus_in_containers(self) -> int:
        """The number of GPUs that a test container got, or 0 if none was run."""
        capabilities = self.capabilities
        return capabilities.cards if capabilities and not capabilities.provisional else 0

    @property
    def engine_in_use(self) -> EngineInfo | None:
        engine = self.engine if self.driver == "docker" else None
        return engine if isinstance(engine, EngineInfo) else None
