"""Reads a cluster's agents and their resources from the leading master."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from meslab.clients.endpoint import Endpoint
from meslab.clients.leader import Leader
from meslab.clients.master import registered_agents
from meslab.jobs import placement
from meslab.jobs.job import Job
from meslab.plan.model import Plan
from meslab.spec.resource import Resource


class Routes(Protocol):
    """How to reach a cluster's nodes. A driver knows, and so do the scheduler's settings."""

    def running(self) -> set[str]: ...

    def url(self, address: tuple[str, int]) -> str: ...


@dataclass(frozen=True)
class AgentView:
    id: str
    name: str
    address: tuple[str, int]
    endpoint: Endpoint
    total: list[Resource]
    used: list[Resource]
    active: bool

    def capacity(self, job: Job | None = None) -> placement.Capacity:
        return placement.capacity(self.total, self.used, job)


class ClusterAgents:
    def __init__(self, plan: Plan, routes: Routes) -> None:
        self.master = Leader(plan, routes.running(), routes.url)
        self._plan = plan
        self._url = routes.url
        self._by_id: dict[str, AgentView] = {}

    def close(self) -> None:
        for endpoint in self.master, *(agent.endpoint for agent in list(self._by_id.values())):
            endpoint.close()

    def by_id(self, agent_id: str) -> AgentView | None:
        if agent_id not in self._by_id:
            self.refresh()
        return self._by_id.get(agent_id)

    def refresh(self) -> list[AgentView]:
        """Reads the agents from the master again, and returns the active ones."""
        names = {node.address: node.name for node in self._plan.agents}
        agents = registered_agents(self.master).values()
        for agent in agents:
            name = names.get(agent.address, agent.id)
            known = self._by_id.get(agent.id)
            if known:
                endpoint = known.endpoint
            else:
                endpoint = Endpoint(name, self._url(agent.address), login=self._plan.login)
            self._by_id[agent.id] = AgentView(
                agent.id, name, agent.address, endpoint, agent.total, agent.used, agent.active
            )
        return [self._by_id[agent.id] for agent in agents if agent.active]


def candidates(job: Job, agents: Sequence[AgentView]) -> list[placement.Capacity]:
    """Returns the capacity of each agent that could hold a task of the job when idle.

    For a gang, the list is empty unless these agents could hold all of its tasks at once.
    """
    capacities = (agent.capacity(job) for agent in agents if job.may_run_on(agent.name))
    found = [each for each in capacities if placement.could_hold(job, each)]
    return found if not job.gang or placement.could_hold_gang(job, found) else []


def explain_no_candidate(job: Job, plan: Plan, agents: Sequence[AgentView]) -> str:
    """Names the dead agents that could hold the task. Raises InputError if there are none."""
    active = {agent.name: agent.capacity(job) for agent in agents}
    planned = {node.name: placement.capacity(node.resources, [], job) for node in plan.agents}
    allowed = {name: each for name, each in (planned | active).items() if job.may_run_on(name)}
    placement.check_possible(job, list(allowed.values()))
    able = (name for name, each in allowed.items() if placement.could_hold(job, each))
    names = ", ".join(name for name in able if name not in active)
    if job.gang:
        return f"The gang needs agents that are lost or stopped: {names}."
    return f"Every agent that could hold this task is lost or stopped: {names}."
