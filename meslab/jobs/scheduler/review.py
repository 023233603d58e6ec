"""Looks at the cluster while jobs wait: tells each job why, and ends those that can never run."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from meslab.base.errors import InputError
from meslab.clients.master import QUEUE_FRAMEWORK
from meslab.clients.offer_holders import OfferHolder, offer_holders
from meslab.jobs import placement
from meslab.jobs.agents import AgentView, ClusterAgents, candidates, explain_no_candidate
from meslab.jobs.placement import Amounts
from meslab.jobs.scheduler.model import Outcome, TaskRecord
from meslab.jobs.scheduler.queued_job import QueuedJob
from meslab.jobs.scheduler.table import JobTable
from meslab.plan.model import Plan
from meslab.spec.resource import Resource

_MAX_STALL = 3.0  # free resources are normally offered within milliseconds


class ReviewInput(NamedTuple):
    agents: list[AgentView]
    holders: list[OfferHolder]
    """The other frameworks that keep offers."""


def read_cluster(cluster: ClusterAgents, with_holders: bool) -> ReviewInput:
    """Reads what a review needs from the master. Looking for holders takes seconds."""
    holders = offer_holders(cluster.master) if with_holders else []
    others = [each for each in holders if each.name != QUEUE_FRAMEWORK]
    return ReviewInput(cluster.refresh(), others)


@dataclass
class _Wait:
    pending: int
    shortage: str | None = None
    stalled_since: float | None = None


class WaitReview:
    def __init__(self, table: JobTable) -> None:
        self._table = table
        self._waits: dict[str, _Wait] = {}

    @property
    def is_stalled(self) -> bool:
        """Whether, at the last review, a job fitted on an agent and yet had got no offer."""
        waits = self._waits.items()
        return any(wait.stalled_since for job_id, wait in waits if job_id in self._table.jobs)

    def review(
        self, jobs: Sequence[QueuedJob], plan: Plan, view: ReviewInput, saved_for: Mapping[str, str]
    ) -> None:
        """Updates the reasons of the jobs, which come in the queue's order."""
        self._waits = {job.id: self._waits.get(job.id, _Wait(job.pending)) for job in jobs}
        ahead: set[str] = set()
        for job in jobs:
            saved = {agent: job_id for agent, job_id in saved_for.items() if job_id in ahead}
            ahead.add(job.id)
            try:
                self._review(job, plan, view, saved)
            except InputError as error:  # the agents have changed since the job was submitted
                self._table.give_up(job, self.never_started(job, Outcome("failed", 1, error.cause)))

    def never_started(self, job: QueuedJob, outcome: Outcome) -> Outcome:
        """Returns the outcome for a job's pending tasks, with what they have waited for."""
        wait = self._waits.get(job.id)
        why = f": it {wait.shortage}" if wait and wait.shortage else ""
        never = f"The {'gang' if job.count > 1 and job.job.gang else 'task'} never started{why}."
        reason = " ".join(filter(None, [outcome.reason, never]))
        return outcome._replace(reason=reason)

    def _review(
        self, job: QueuedJob, plan: Plan, view: ReviewInput, saved_for: Mapping[str, str]
    ) -> None:
        wait, agents = self._waits[job.id], view.agents
        if not (capacities := candidates(job.job, agents)):
            why, wait.stalled_since = explain_no_candidate(job.job, plan, agents), None
            if job.is_detached:
                self._table.set_reason(job, f"{why} `meslab up` restarts them.")
            else:
                self._table.give_up(job, self.never_started(job, Outcome("failed", 1, why)))
            return
        shortage = placement.explain_wait(job.job, capacities) or _saved(job, saved_for)
        if shortage or job.pending != wait.pending:
            wait.stalled_since = None
        else:
            wait.stalled_since = wait.stalled_since or time.monotonic()
            if view.holders or time.monotonic() - wait.stalled_since > _MAX_STALL:
                shortage = _not_offered(view.holders)
        wait.pending = job.pending
        if shortage and (shortage != wait.shortage or "Waiting" not in (job.status.reason or "")):
            wait.shortage = shortage
            who = f"{job.pending} of {job.count} tasks. Each" if job.count > 1 else "the task"
            self._table.set_reason(
                job, f"Waiting: {'the gang' if job.job.gang else who} {shortage}."
            )


def foreign_use(agents: Sequence[AgentView], ours: Collection[TaskRecord]) -> dict[str, Amounts]:
    """Returns what the tasks of other frameworks hold, by the agent's id."""
    use = {agent.id: _sizes(agent.used) for agent in agents}
    for task in (each for each in ours if each.agent_id in use):
        for name, size in task.amounts.items():
            use[task.agent_id][name] = max(round(use[task.agent_id][name] - size, 3), 0)
    return use


def _sizes(resources: Sequence[Resource]) -> Amounts:
    sizes: Amounts = defaultdict(float)
    for resource in resources:
        sizes[resource.name] += placement.size_of(resource.value)
    return sizes


def _not_offered(holders: Sequence[OfferHolder]) -> str:
    names = " and ".join(f"{each.name!r} ({each.id})" for each in holders)
    if not names:
        return "fits on an agent, but gets no offer, as when a quota keeps the resources back"
    who = f"the frameworks {names} keep" if holders[1:] else f"the framework {names} keeps"
    return f"fits on an agent, but {who} the offers without answering"


def _saved(job: QueuedJob, saved_for: Mapping[str, str]) -> str | None:
    for agent, job_id in saved_for.items():
        if job.job.may_run_on(agent):
            return f"fits, but the free resources are saved for {job_id}, which is ahead of it"
    return None
