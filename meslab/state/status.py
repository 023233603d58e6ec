"""Reads a cluster's current status from its driver and its master."""

from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, timezone

from meslab.clients.endpoint import TIMEOUT, RefusedError, UnreachableError
from meslab.clients.leader import ELECTION_SECONDS, Leader
from meslab.clients.marathon import Marathon
from meslab.clients.master import RegisteredAgent, is_subscribed, registered_agents
from meslab.drivers.interface import Driver
from meslab.drivers.optional import Billed
from meslab.plan.model import Plan, PlannedNode
from meslab.spec.resource import Resource, totals
from meslab.spec.values import as_in_state, parse_value

Values = dict[str, float | str]

_ALWAYS_SHOWN: Values = {"cpus": 0.0, "mem": 0.0, "gpus": 0.0}


@dataclass(frozen=True)
class AgentStatus:
    """A snapshot of an agent. Values look as they do on Mesos's /state page."""

    name: str
    id: str | None
    url: str
    state: str
    """`running`; `stopped`; or `unregistered`, if it is alive but no master has it as active."""
    gpu_mode: str
    fenced: bool
    """Whether a task can open only the GPUs that it was given."""
    resources: Values
    used: Values
    reserved: dict[str, Values]
    attributes: Values
    cards: int = 0
    """The number of physical GPUs that the agent is known to have."""
    shared: bool = False
    """Whether the agent's `gpus` are the slots of one GPU."""
    fenced_by: str | None = None
    """`mesos`, through its isolator; `meslab`, through Landlock; or None."""


@dataclass(frozen=True)
class MasterStatus:
    name: str
    url: str
    state: str
    """`leading`; `stopped`; or `standby`, if it is alive but does not answer as the leader."""


@dataclass(frozen=True)
class HostStatus:
    name: str
    address: str  # on the cluster's network
    nodes: list[str]


@dataclass(frozen=True)
class Status:
    state: str
    """`running`; `stopped`, if no node is alive; or `degraded`."""
    master_url: str  # the leader's, if there is a leader
    master_state: str
    """`running`, `stopped` or `unresponsive`."""
    masters: list[MasterStatus]
    marathon_url: str | None
    marathon_state: str | None
    """`running`; `stopped`; or `unsubscribed`, if it is alive but cannot run apps yet."""
    agents: list[AgentStatus]
    hosts: list[HostStatus]  # empty unless the driver is remote
    expires: str | None  # when the hosts stop themselves
    why_stopped: str | None = None
    """A sentence, if the cluster's paid hosts have stopped."""


def read_status(
    plan: Plan, driver: Driver, max_wait: float = ELECTION_SECONDS, frozen: Collection[str] = ()
) -> Status:
    """Returns the status, waiting up to `max_wait` for an election. Skips `frozen` nodes."""
    alive = driver.running()
    responsive = alive.difference(frozen)
    registered, leader, marathon_state = {}, None, None
    if plan.marathon:
        marathon_state = "unsubscribed" if plan.marathon.name in alive else "stopped"
    with (
        suppress(UnreachableError, RefusedError),
        closing(Leader(plan, responsive, driver.url, max_wait)) as master,
    ):
        registered, leader = registered_agents(master), master.name
        if plan.marathon and plan.marathon.name in responsive:
            url = driver.url(plan.marathon.address)
            with closing(Marathon(url, TIMEOUT, login=plan.login)) as marathon:
                if is_subscribed(master, marathon.framework_id()):
                    marathon_state = "running"
    masters = [_master(node, driver.url(node.address), alive, leader) for node in plan.masters]
    agents = [
        _agent(node, driver.url(node.address), node.name in alive, registered.get(node.address))
        for node in plan.agents
    ]
    any_master = any(each.state != "stopped" for each in masters)
    master_state = "running" if leader else "unresponsive" if any_master else "stopped"
    states = {master_state, marathon_state or "running", *(agent.state for agent in agents)}
    all_running = states == {"running"} and responsive >= {node.name for node in plan.nodes}
    return Status(
        state="running" if all_running else "degraded" if alive else "stopped",
        master_url=next((each for each in masters if each.name == leader), masters[0]).url,
        master_state=master_state,
        masters=masters,
        marathon_url=driver.url(plan.marathon.address) if plan.marathon else None,
        marathon_state=marathon_state,
        agents=agents,
        hosts=[_host(plan, name) for name in dict.fromkeys(n.host for n in plan.nodes if n.host)],
        expires=_iso_time(driver.expires() if isinstance(driver, Billed) else None),
        why_stopped=driver.why_stopped() if isinstance(driver, Billed) and not alive else None,
    )


def _host(plan: Plan, name: str) -> HostStatus:
    nodes = [node.name for node in plan.on(name)]
    return HostStatus(name, plan.addresses[nodes[0]], nodes)


def _iso_time(timestamp: float | None) -> str | None:
    return datetime.fromtimestamp(int(timestamp), timezone.utc).isoformat() if timestamp else None


def _master(node: PlannedNode, url: str, alive: set[str], leader: str | None) -> MasterStatus:
    state = "leading" if node.name == leader else "standby" if node.name in alive else "stopped"
    return MasterStatus(node.name, url, state)


def _agent(node: PlannedNode, url: str, alive: bool, entry: RegisteredAgent | None) -> AgentStatus:
    attributes = {name: as_in_state(parse_value(text)) for name, text in node.attributes}
    resources = entry.total if entry else node.resources
    roles = sorted({each.role for each in resources if each.role and each.role != "*"})
    return AgentStatus(
        name=node.name,
        id=entry.id if entry else None,
        url=url,
        state="stopped" if not alive else "running" if entry and entry.active else "unregistered",
        gpu_mode=node.gpu_mode,
        fenced=node.fences_gpus,
        resources=_ALWAYS_SHOWN | _values(resources),
        used=_ALWAYS_SHOWN | _values(entry.used if entry and alive else []),
        reserved={role: _values([r for r in resources if r.role == role]) for role in roles},
        attributes=attributes,
        cards=len(node.cards),
        shared=node.shares_its_gpu,
        fenced_by="meslab" if node.landlock_devices else "mesos" if node.fences_gpus else None,
    )


def _values(resources: list[Resource]) -> Values:
    return {name: as_in_state(total) for name, total in totals(resources).items()}
