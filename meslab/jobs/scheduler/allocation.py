"""Shares the offers out among the jobs in their order, and saves up for those that do not fit."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

from meslab.base.recordio import Json
from meslab.jobs import placement
from meslab.jobs.agents import AgentView
from meslab.jobs.job import Job
from meslab.jobs.offers import Offer
from meslab.jobs.placement import Amounts
from meslab.spec.resource import amount

PoolKey = tuple[str, str]
"""An agent's id, and the role that its resources are offered to."""

_PORTS_VARIABLE = "MESLAB_PORTS"


@dataclass(frozen=True)
class Assignment:
    """The resources for one task."""

    agent: AgentView
    amounts: Amounts
    resources: list[Json]
    variables: dict[str, str]


def role_of(job: Job) -> str:
    return job.role or "*"


class Allocation:
    """One pass over the queue. Each job takes from what the jobs before it have left."""

    def __init__(
        self,
        agents: Collection[AgentView],
        offers: Collection[Json],
        foreign_use: Mapping[str, Amounts],
    ) -> None:
        """`foreign_use` is what other frameworks' tasks hold, by the agent's id."""
        self._agents, self._foreign_use = agents, foreign_use
        self._saved: defaultdict[str, Amounts] = defaultdict(dict)
        self._ips = {each["agent_id"]["value"]: _ip(each) for each in offers}
        entries: defaultdict[PoolKey, list[Json]] = defaultdict(list)
        for offer in offers:
            entries[pool_key(offer)] += offer["resources"]
        self._pools = {key: Offer(resources) for key, resources in entries.items()}
        self.held: set[PoolKey] = set()
        """The offers to keep from other frameworks, since they are part of a job's savings."""
        self.saved_for: dict[str, str] = {}
        """The first job that saves on each agent, by the agent's name."""

    def assign(self, job: Job, tasks: int) -> list[Assignment]:
        """Takes resources for as many of the tasks as fit, or for a gang, for all or none."""
        if job.gang:
            return self._assign_gang(job)
        found: list[Assignment] = []
        for agent in self._with_offers(job):
            while len(found) < tasks and (assignment := self._take(job, agent)):
                found.append(assignment)
        return found

    def save_up(self, job_id: str, job: Job) -> None:
        """Keeps from later jobs what the job's next task needs, or what its whole gang needs."""
        totals = {
            agent.id: agent.capacity(job).total
            for agent in self._agents
            if job.may_run_on(agent.name) and placement.could_hold(job, agent.capacity(job))
        }
        needs = {agent_id: placement.minimum(job, total) for agent_id, total in totals.items()}

        def distance(agent: AgentView) -> tuple[bool, bool, float]:
            """Ranks an agent. Another framework's task may never end, and so counts most."""
            need, saved = needs[agent.id], self._saved[agent.id]
            unsaved = _less(totals[agent.id], saved)
            ours = _less(unsaved, self._foreign_use.get(agent.id, {}))
            lacking = max(_lacking(need, self._left(job, agent)).values(), default=0)
            return bool(_lacking(need, unsaved)), bool(_lacking(need, ours)), lacking

        agents = [agent for agent in self._agents if agent.id in totals]
        for _ in range(job.count if job.gang else 1) if agents else ():
            agent = min(agents, key=distance)
            # An offer with none of a lacking resource is of more use to other frameworks.
            missing_parts = _lacking(needs[agent.id], self._left(job, agent)).values()
            if all(part < 1 for part in missing_parts):
                self.held.add((agent.id, role_of(job)))
            saved = self._saved[agent.id]
            saved |= {name: saved.get(name, 0) + size for name, size in needs[agent.id].items()}
            self.saved_for.setdefault(agent.name, job_id)

    def _assign_gang(self, job: Job) -> list[Assignment]:
        before = deepcopy(self._pools)
        agents = self._with_offers(job)[::-1]  # the most GPUs first, so that few agents are used
        first = next(self._take_all(placement.gang_leader(job), agents), None)
        others = zip(range(job.count - 1), self._take_all(job, agents), strict=False)
        gang = [first, *(assignment for _, assignment in others)] if first else []
        if not first or len(gang) < job.count:
            self._pools = before
            return []
        ports, _, port = first.variables.pop(_PORTS_VARIABLE).rpartition(",")
        first.variables.update({_PORTS_VARIABLE: ports} if ports else {})
        shared = {"MASTER_ADDR": self._ips[first.agent.id], "MASTER_PORT": port}
        # Each task sees only its own GPUs, so to PyTorch it is a node with one process.
        shared |= {"WORLD_SIZE": str(job.count), "LOCAL_RANK": "0"}
        ranks = ({"RANK": str(rank), "NODE_RANK": str(rank)} for rank in range(job.count))
        return [replace(each, variables=each.variables | shared | next(ranks)) for each in gang]

    def _take_all(self, job: Job, agents: Sequence[AgentView]) -> Iterator[Assignment]:
        for agent in agents:
            while assignment := self._take(job, agent):
                yield assignment

    def _with_offers(self, job: Job) -> list[AgentView]:
        """Returns the agents by their offered GPUs. The fewest first keeps whole agents free."""
        role = role_of(job)
        found = (a for a in self._agents if (a.id, role) in self._pools and job.may_run_on(a.name))
        return sorted(found, key=lambda each: amount(self._pools[each.id, role].resources, "gpus"))

    def _take(self, job: Job, agent: AgentView) -> Assignment | None:
        amounts = placement.take(job, agent.capacity(job).total, self._left(job, agent))
        taken = amounts and self._pools[agent.id, role_of(job)].allocate(amounts, agent.total)
        return Assignment(agent, amounts, *taken) if amounts and taken else None

    def _left(self, job: Job, agent: AgentView) -> Amounts:
        pool = self._pools.get((agent.id, role_of(job)))
        offered = placement.amounts_of(pool.resources if pool else [], job)
        return _less(offered, self._saved[agent.id])


def pool_key(offer: Json) -> PoolKey:
    return offer["agent_id"]["value"], offer["allocation_info"]["role"]


def _ip(offer: Json) -> str:
    return str(offer.get("url", {}).get("address", {}).get("ip") or offer["hostname"])


def _less(amounts: Amounts, taken: Amounts) -> Amounts:
    return {name: max(round(size - taken.get(name, 0), 3), 0) for name, size in amounts.items()}


def _lacking(needed: Amounts, available: Amounts) -> Amounts:
    """Returns the part that is missing of each resource that is short, from 0 to 1."""
    short = {name: size for name, size in needed.items() if available[name] < size}
    return {name: 1 - available[name] / size for name, size in short.items()}
