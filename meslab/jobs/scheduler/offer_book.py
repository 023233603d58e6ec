"""Answers the master's offers: launches the tasks that fit, and holds or declines the rest."""

import traceback
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from meslab.base.recordio import Json
from meslab.jobs import placement
from meslab.jobs.agents import AgentView
from meslab.jobs.placement import Amounts
from meslab.jobs.scheduler.allocation import Allocation, PoolKey, pool_key, role_of
from meslab.jobs.scheduler.lingering import LingeringTasks
from meslab.jobs.scheduler.loop import Loop
from meslab.jobs.scheduler.model import Outcome, TaskRecord
from meslab.jobs.scheduler.queued_job import QueuedJob
from meslab.jobs.scheduler.subscription import Subscription
from meslab.jobs.scheduler.table import JobTable
from meslab.jobs.scheduler.task_info import next_task
from meslab.jobs.scheduler.tracker import TaskTracker

# Mesos repeats a declined offer at once if it has grown, and each change in the queue revives.
_REFUSE = {"refuse_seconds": 60}


class OfferBook:
    """The offers of one subscription."""

    def __init__(
        self, loop: Loop, table: JobTable, tracker: TaskTracker, subscription: Subscription
    ) -> None:
        self._table, self._tracker = table, tracker
        self._lingering = LingeringTasks(loop, table, tracker)
        self._subscription = subscription
        self._offers: dict[str, Json] = {}
        self._launches: defaultdict[PoolKey, list[tuple[TaskRecord, Json]]] = defaultdict(list)
        self._held: set[PoolKey] = set()
        self._wanted_roles: set[str] = set()
        self.foreign_use: dict[str, Amounts] = {}
        self.saved_for: dict[str, str] = {}

    def add(self, offers: list[Json]) -> None:
        self._offers |= {offer["id"]["value"]: offer for offer in offers}

    def rescind(self, offer_id: str) -> None:
        self._offers.pop(offer_id, None)

    def allocate(
        self, agents: list[AgentView], on_turn: Callable[[QueuedJob], None]
    ) -> list[QueuedJob]:
        """Records the tasks that fit as started. Returns the jobs that wait for resources.

        `on_turn` is called with each job that has its turn. `answer` must follow.
        """
        offered = {pool_key(offer)[0] for offer in self._offers.values()}
        blocked = self._lingering.blocked_agents(agents, offered)
        usable = [offer for offer in self._offers.values() if pool_key(offer)[0] not in blocked]
        allocation, waiting = Allocation(agents, usable, self.foreign_use), []
        for job in self._table.ready():
            on_turn(job)
            try:
                self._launch_what_fits(job, allocation)
                if job.pending:
                    allocation.save_up(job.id, job.job)
                    waiting.append(job)
            except Exception as error:  # or one stored job would crash every start of the scheduler
                traceback.print_exc()
                reason = f"The scheduler cannot launch the job: {error!r}."
                job.status.failure = Outcome("failed", 1, reason)
                self._table.give_up(job, job.status.failure)
        self.saved_for = allocation.saved_for
        keys = map(pool_key, self._offers.values())
        self._held = allocation.held | {key for key in keys if waiting and key[0] in blocked}
        return waiting

    def answer(self, waiting: list[QueuedJob], revive: bool) -> None:
        """Launches the tasks, which must have been stored, and declines what is not held."""
        offers = defaultdict(list)
        for offer in self._offers.values():
            offers[pool_key(offer)].append(offer["id"])
        call, accept, declined = self._subscription.call, self._subscription.accept, []
        for key, ids in offers.items():
            if launches := self._launches.pop(key, None):
                launch = {"type": "LAUNCH", "launch": {"task_infos": [i for _, i in launches]}}
                on_refused = partial(self._tracker.on_refused, [task for task, _ in launches])
                accept(on_refused, offer_ids=ids, operations=[launch], filters=_REFUSE)
                revive |= key in self._held  # the rest of the offer is to be saved up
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

    def _launch_what_fits(self, job: QueuedJob, allocation: Allocation) -> None:
        for assignment in allocation.assign(job.job, job.pending):
            task, info = next_task(job, assignment, self._table.variables["framework_id"])
            self._launches[task.agent_id, role_of(job.job)].append((task, info))
            total = assignment.agent.capacity(job.job).total
            if not job.status.notices and (
                notice := placement.explain_small_share(job.job, task.amounts, total)
            ):
                self._table.add_notice(job, notice)
            self._table.start_task(job, task)
