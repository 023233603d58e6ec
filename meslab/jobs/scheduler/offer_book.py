"""Answers the master's offers: launches the tasks that fit, and holds or declines the rest."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from meslab.base.recordio import Json
from meslab.jobs import placement
from meslab.jobs.agents import AgentView
from meslab.jobs.placement import Amounts
from meslab.jobs.scheduler.agent_calls import still_running
from meslab.jobs.scheduler.allocation import Allocation, PoolKey, pool_key, role_of
from meslab.jobs.scheduler.loop import Loop
from meslab.jobs.scheduler.model import TaskRecord
from meslab.jobs.scheduler.queued_job import QueuedJob
from meslab.jobs.scheduler.subscription import Subscription
from meslab.jobs.scheduler.table import JobTable
from meslab.jobs.scheduler.task_info import next_task
from meslab.jobs.scheduler.tracker import TaskTracker

# Mesos repeats a declined offer at once if it has grown, and each change in the queue revives.
_REFUSE = {"refuse_seconds": 60}
_LINGER_PAUSE = 0.2
_MAX_AGENT_SILENCE = 30.0


class OfferBook:
    """The offers of one subscription."""

    def __init__(
        self, loop: Loop, table: JobTable, tracker: TaskTracker, subscription: Subscription
    ) -> None:
        self._loop, self._table, self._tracker = loop, table, tracker
        self._subscription = subscription
        self._offers: dict[str, Json] = {}
        self._launches: defaultdict[PoolKey, list[tuple[TaskRecord, Json]]] = defaultdict(list)
        self._held: set[PoolKey] = set()
        self._wanted_roles: set[str] = set()
        self._checking: set[str] = set()
        self.foreign_use: dict[str, Amounts] = {}
        self.saved_for: dict[str, str] = {}

    def add(self, offers: list[Json]) -> None:
        self._offers |= {offer["id"]["value"]: offer for offer in offers}

    def rescind(self, offer_id: str) -> None:
        self._offers.pop(offer_id, None)

    def allocate(
        self, agents: list[AgentView], on_front: Callable[[QueuedJob], None]
    ) -> list[QueuedJob]:
        """Records the tasks that fit as started. Returns the jobs that wait for resources.

        `on_front` is called with each job that has its turn. `answer` must follow.
        """
        blocked = self._agents_with_lingering_tasks(agents)
        usable = [offer for offer in self._offers.values() if pool_key(offer)[0] not in blocked]
        allocation, waiting = Allocation(agents, usable, self.foreign_use), []
        for job in self._table.ready():
            on_front(job)
            for assignment in allocation.assign(job.job, job.pending):
                task, info = next_task(job, assignment, self._table.variables["framework_id"])
                self._launches[task.agent_id, role_of(job.job)].append((task, info))
                total = assignment.agent.capacity(job.job).total
                if not job.status.notices and (
                    notice := placement.explain_small_share(job.job, task.amounts, total)
                ):
                    self._table.add_notice(job, notice)
                self._table.start_task(job, task)
            if job.pending:
                waiting.append(job)
                allocation.save_up(job.id, job.job)
        self.saved_for = allocation.saved_for
        keys = map(pool_key, self._offers.values())
        self._held = allocation.held | {key for key in keys if waiting and key[0] in blocked}
        return waiting

    def answer(self, waiting: list[QueuedJob], revive: bool) -> None:
        """Launches the tasks, which must have been stored, and declines what is not held."""
        offers = defaultdict(list)
        for offer in self._offers.values():
            offers[pool_key(offer)].append(offer["id"])
        call, declined = self._subscription.call, []
        for key, ids in offers.items():
            if launches := self._launches.pop(key, None):
                launch = {"type": "LAUNCH", "launch": {"task_infos": [i for _, i in launches]}}
                call("ACCEPT", offer_ids=ids, operations=[launch], filters=_REFUSE)
            elif key in self._held:
                continue
            else:
                declined += ids
            for each in ids:
                del self._offers[each["value"]]
        roles = {role_of(job.job) for job in waiting}
        self._subscription.add_roles(roles)
        if unwanted := self._wanted_roles - roles:
            call("SUPPRESS", roles=sorted(unwanted & self._subscription.roles))
        if declined:
            call("DECLINE", offer_ids=declined, filters=_REFUSE)
        if roles and (revive or roles - self._wanted_roles):
            call("REVIVE", roles=sorted(roles))
        self._wanted_roles = roles

    def cancel_launches(self) -> None:
        """Takes back the tasks of `allocate`, which could not be stored."""
        while self._launches:
            for task, _ in self._launches.popitem()[1]:
                self._table.withdraw_task(task)
        self._held = set()

    def start_afresh(self) -> None:
        """Gives back the held offers, and asks for all again.

        The master offers no remainder below its min_allocatable_resources by itself.
        """
        ids, self._offers = [offer["id"] for offer in self._offers.values()], {}
        if ids:
            self._subscription.call("DECLINE", offer_ids=ids, filters=_REFUSE)
        self._table.has_changed = True

    def _agents_with_lingering_tasks(self, agents: list[AgentView]) -> set[str]:
        """Returns the agents where a task may still run that the master no longer counts."""
        lingering = self._table.variables.get("lingering", {})
        found = [agent for agent in agents if agent.name in lingering]
        offered = {pool_key(offer)[0] for offer in self._offers.values()}
        for agent in found:
            if agent.id in offered and agent.name not in self._checking:
                self._checking.add(agent.name)
                self._check(agent, time.monotonic() + _MAX_AGENT_SILENCE)
        return {agent.id for agent in found}

    def _check(self, agent: AgentView, deadline: float) -> None:
        asked = set(self._table.variables["lingering"].get(agent.name, []))

        def on_answer(running: set[str] | None) -> None:
            if running is None:
                running = asked if time.monotonic() < deadline else set()
            lingering = dict(self._table.variables["lingering"])
            ids = [each for each in lingering.pop(agent.name, []) if each not in asked - running]
            self._table.set_variable("lingering", lingering | ({agent.name: ids} if ids else {}))
            if ids:
                self._loop.later(_LINGER_PAUSE, partial(self._check, agent, deadline))
            else:
                self._checking.remove(agent.name)
                self._table.has_changed = True

        ask = partial(still_running, task_ids=asked)
        self._tracker.ask_agent(list(agent.address), ask, on_answer)
