"""What a cluster is doing now, from its driver and its master."""

from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import groupby

from meslab.clients.endpoint import Endpoint, UnreachableError
from meslab.clients.master import RegisteredAgent, registered_agents
from meslab.drivers.base import Driver
from meslab.plan.model import Node, Plan
from meslab.spec.resource import Resource, totals
from meslab.spec.values import as_in_state, parse_value

Values = dict[str, float | str]

_TIMEOUT = 3.0
_ALWAYS_SHOWN: Values = {"cpus": 0.0, "mem": 0.0, "gpus": 0.0}


@dataclass(frozen=True)
class Agent:
    """An agent at one moment. Values look as they do on Mesos's /state page."""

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


@dataclass(frozen=True)
class Status:
    state: str
    """`running`; `stopped`, if no node is alive; or `degraded`."""
    master_state: str
    """`running`, `stopped` or `unresponsive`."""
    agents: list[Agent]


def read_status(plan: Plan, driver: Driver) -> Status:
    alive = driver.running()
    registered, master_state = {}, "stopped"
    # If the master is dead, whatever answers on its port is a stranger.
    if plan.master.name in alive:
        master_state = "unresponsive"
        master = Endpoint(plan.master.name, driver.url(plan.master.address), _TIMEOUT)
        with suppress(UnreachableError), closing(master):
            registered, master_state = registered_agents(master), "running"
    agents = [
        _agent(node, driver.url(node.address), node.name in alive, registered.get(node.address))
        for node in plan.agents
    ]
    whole = {master_state, *(agent.state for agent in agents)} == {"running"}
    return Status("running" if whole else "degraded" if alive else "stopped", master_state, agents)


def _agent(node: Node, url: str, alive: bool, seen: RegisteredAgent | None) -> Agent:
    attributes = {name: as_in_state(parse_value(text)) for name, text in node.attributes}
    resources = seen.total if seen else node.resources
    by_role = groupby(sorted(resources, key=_role), _role)
    return Agent(
        name=node.name,
        id=seen.id if seen else None,
        url=url,
        state="stopped" if not alive else "running" if seen and seen.active else "unregistered",
        gpu_mode=node.gpu_mode,
        fenced=node.fences_gpus,
        resources=_ALWAYS_SHOWN | _values(resources),
        used=_ALWAYS_SHOWN | _values(seen.used if seen and alive else []),
        reserved={role: _values(list(group)) for role, group in by_role if role != "*"},
        attributes=attributes,
    )


def _role(resource: Resource) -> str:
    return resource.role or "*"


def _values(resources: list[Resource]) -> Values:
    return {name: as_in_state(total) for name, total in totals(resources).items()}
