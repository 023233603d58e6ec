"""Looks at the cluster while jobs wait: tells each job why, and ends those that can never run."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from meslab.base.errors import InputError
from meslab.jobs import placement
from meslab.jobs.agents import AgentView, candidates, explain_no_candidate
from meslab.jobs.placement import Amounts
from meslab.jobs.scheduler.model import Outcome, TaskRecord
from meslab.jobs.scheduler.queued_job import QueuedJob
from meslab.jobs.scheduler.table import JobTable
from meslab.plan.model import Plan
from meslab.spec.resource import Resource

_MAX_STALL = 3.0  # free resources are normally offered within milliseconds
_NOT_OFFERED = (
    "fits on an agent, but gets no offer: another framework holds the offers without answering "
    "(until the master's offer_timeout), or a quota keeps them back"
)


@dataclass
class _Wait:
    pending: int
    shortage: str | None = None
    stalled_since: float | None = None


class WaitReview:
    def __init__(self, table: JobTable) -> None:
        self._table = table
        self._waits: dict[str, _Wait] = {}

    def review(
        self,
        jobs: Sequence[QueuedJob],
        plan: Plan,
        agents: Sequence[AgentView],
        saved_for: Mapping[str, str],
    ) -> bool:
        """Updates the jobs' reasons. Returns whether a job fits, and yet has got no offer."""
        self._waits = {job.id: self._waits.get(job.id, _Wait(job.pending)) for job in jobs}
        for job in jobs:
            try:
                self._review(job, plan, agents, saved_for)
            except InputError as error:  # the agents have changed since the job was submitted
                self._table.give_up(job, self.never_started(job, Outcome("failed", 1, error.cause)))
        return any(wait.stalled_since for wait in self._waits.values())

    def never_started(self, job: QueuedJob, outcome: Outcome) -> Outcome:
        """Returns the outcome for a job's pending tasks, with what they have waited for."""
        wait = self._waits.get(job.id)
        why = f": it {wait.shortage}" if wait and wait.shortage else ""
        never = f"The {'gang' if job.count > 1 and job.job.gang else 'task'} never started{why}."
        reason = " ".join(filter(None, [outcome.reason, never]))
        return outcome._replace(reason=reason)

    def _review(
        self, job: QueuedJob, plan: Plan, agents: Sequence[AgentView], saved_for: Mapping[str, str]
    ) -> None:
        wait = self._waits[job.id]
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
            shortage = _NOT_OFFERED if time.monotonic() - wait.stalled_since > _MAX_STALL else None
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


def _saved(job: QueuedJob, saved_for: Mapping[str, str]) -> str | None:
    for agent, job_id in saved_for.items():
        if job_id != job.id and job.job.may_run_on(agent):
            return f"fits, but the free resources are saved for {job_id}, which is ahead of it"
    return None
