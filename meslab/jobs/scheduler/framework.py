"""The Mesos framework of the queue. It subscribes while there are jobs, and outlasts outages."""

import time
from functools import partial

from meslab.base.errors import RESTART_HINT, MeslabError
from meslab.base.recordio import Json
from meslab.clients.endpoint import UnreachableError
from meslab.jobs.agents import AgentView
from meslab.jobs.ending import TIMED_OUT
from meslab.jobs.scheduler.allocation import role_of
from meslab.jobs.scheduler.loop import Loop
from meslab.jobs.scheduler.model import Outcome, Pause, Settings, TaskRecord
from meslab.jobs.scheduler.offer_book import OfferBook
from meslab.jobs.scheduler.queued_job import QueuedJob
from meslab.jobs.scheduler.review import ReviewInput, WaitReview, foreign_use, read_cluster
from meslab.jobs.scheduler.subscription import Handlers, Subscription
from meslab.jobs.scheduler.table import JobTable
from meslab.jobs.scheduler.tracker import TaskTracker

MASTER_LOST = Outcome("failed", 1, "The master was lost. See `meslab status`.")
_IDLE_SECONDS = 1.0
"""How long the framework stays after the last job, so that the next job reuses its executors."""
_FIRST_REVIEW, _REVIEW_INTERVAL, _LONGEST_REVIEW_INTERVAL = 0.25, 1.0, 10.0
_RECONNECT_PAUSE = 1.0
_REMOVED = "Framework has been removed"


class Framework:
    def __init__(self, loop: Loop, table: JobTable, tracker: TaskTracker) -> None:
        self._loop, self._table, self._tracker = loop, table, tracker
        self._review = WaitReview(table)
        self._subscription: Subscription | None = None
        self._offers: OfferBook | None = None  # set once the master has taken the subscription
        self._agents: list[AgentView] = []
        self._waiting: list[QueuedJob] = []
        self._has_new_offers = self._is_tearing_down = self._is_master_confirmed = False
        self._expected_master: str | None = None  # the only id that the subscription accepts
        self._outage: tuple[float, str] | None = None  # since when, and why
        self._connect_at = self._busy_at = 0.0
        self._review_at: float | None = None
        self._review_interval = _REVIEW_INTERVAL
        for job in list(table.jobs.values()):
            self._watch_deadline(job)
            tracker.kill_tasks(job)

    @property
    def is_subscribed(self) -> bool:
        return bool(self._offers) or self._is_tearing_down

    @property
    def has_work(self) -> bool:
        """Whether the process must stay. The jobs of a stopped cluster wait without it."""
        pause, table = self._table.pause, self._table
        return bool(table.live or (table.jobs and not (pause and pause.agents is None)))

    @property
    def settings(self) -> Settings:
        return Settings(**self._table.variables["settings"])

    def confirm_master(self, settings: Json) -> None:
        """Takes the settings of a client that has seen the cluster's own master running."""
        if settings != self._table.variables.get("settings"):
            self._table.set_variable("settings", settings)
            self._disconnect()
        if not self._offers:
            self._is_master_confirmed, self._connect_at = True, 0.0

    def on_agents(self, agents: list[AgentView]) -> None:
        self._agents = agents
        if self._subscription:
            self._subscription.known_agents = {agent.id for agent in agents}

    def stop(self, job: QueuedJob, outcome: Outcome) -> None:
        """Ends a job early. Without a master, its tasks are killed through their agents."""
        self._tracker.stop(job, outcome, self._review.never_started(job, outcome))
        if self._outage:
            self._tracker.end_unconfirmed(list(job.live.values()), outcome)

    def pause(self, agents: list[str] | None) -> None:
        """Stops launching, and ends the tasks on these agents. None means the cluster stops."""
        table = self._table
        pause = Pause(table.pause.since if table.pause else time.time(), agents)
        table.set_variable("pause", pause)
        table.has_changed = True
        for job in list(table.jobs.values()):
            if agents is None and not job.is_detached:
                self.stop(job, pause.outcome)
            else:
                self._tracker.kill_tasks(job)

    def unpause(self) -> None:
        """Lets jobs start again. The pause does not count against the limits of those that wait."""
        table = self._table
        if not (pause := table.pause):
            return
        table.set_variable("pause", None)
        table.has_changed = True
        for job in table.jobs.values():
            if job.status.reason == pause.reason:
                table.set_reason(job, None)
            if job.status.deadline and not job.live:
                left = min(job.status.deadline - pause.since, job.job.timeout or 0)
                job.status.deadline = time.time() + left
                table.save_status(job.id, job.status)
                self._watch_deadline(job)

    def release(self) -> None:
        """Tears the framework down now if it has no job."""
        self._busy_at = 0.0

    def step(self) -> None:
        """Acts on all that has happened since the last step, and stores the result."""
        table, now = self._table, time.monotonic()
        if table.jobs:
            self._busy_at = now
        is_needed = table.jobs or table.variables.get("framework_id")
        if is_needed and not self._subscription and not self._is_tearing_down:
            self._connect(now)
        revive = table.has_changed
        if not table.has_changed and not self._has_new_offers:
            table.commit()
        elif self._offers and not table.pause and table.commit():
            self._allocate(self._offers, revive)
        else:
            self._wait_without_offers()
        if not table.write_error:
            self._tracker.acknowledge()
        if self._offers and not table.jobs and not table.write_error:
            self._tear_down_if_idle(now)
        if self._waiting and self._offers and not table.pause:
            self._review_soon(has_changed=revive)

    def _allocate(self, offers: OfferBook, revive: bool) -> None:
        table = self._table
        table.has_changed = self._has_new_offers = False
        waiting = offers.allocate(self._agents, self._on_turn)
        # A job that has just got its turn may fit in an offer that was declined before.
        revive, table.has_changed = revive or bool(set(waiting) - set(self._waiting)), False
        self._set_waiting(waiting)
        if not table.commit():
            offers.cancel_launches()
        offers.answer(waiting, revive)

    def _wait_without_offers(self) -> None:
        table = self._table
        why = (
            self._outage[1]
            if self._outage
            else table.write_error and " ".join(table.write_error.args)
        )
        why = table.pause.reason if table.pause else why
        table.has_changed = self._has_new_offers = False
        self._set_waiting(list(table.ready()))
        for job in self._waiting:
            self._on_turn(job)
            if why:
                table.set_reason(job, why)
        table.commit()
        if self._offers:
            self._offers.cancel_launches()
            self._offers.answer([], revive=False)

    def _on_turn(self, job: QueuedJob) -> None:
        """Marks a job as next in line. A detached job's time limit counts from here."""
        if job.status.state == "queued":
            job.status.state = "waiting"
            self.start_clock(job)
            self._table.save_status(job.id, job.status)

    def _set_waiting(self, waiting: list[QueuedJob]) -> None:
        for job in set(self._waiting) - set(waiting):
            if job.status.state == "waiting":  # a job of higher priority has come
                job.status.state, job.status.reason = "queued", None
                self._table.save_status(job.id, job.status)
        if set(waiting) - set(self._waiting):
            self._review_within(_FIRST_REVIEW)
        self._waiting = waiting

    def start_clock(self, job: QueuedJob) -> None:
        if job.job.timeout and not job.status.deadline:
            job.status.deadline = time.time() + job.job.timeout
            self._table.save_status(job.id, job.status)
            self._watch_deadline(job)

    def _watch_deadline(self, job: QueuedJob) -> None:
        if deadline := job.status.deadline:
            self._loop.later(deadline - time.time(), partial(self._time_out, job.id, deadline))

    def _time_out(self, job_id: str, deadline: float) -> None:
        job = self._table.jobs.get(job_id)
        if job and job.status.deadline == deadline and (job.live or not self._table.pause):
            reason = f"The job timed out after {job.job.timeout:g} s."
            self.stop(job, Outcome("failed", TIMED_OUT, reason))

    # The reviews of waiting jobs.

    def _review_soon(self, has_changed: bool) -> None:
        if has_changed:
            self._review_interval = _REVIEW_INTERVAL
        self._review_within(self._review_interval)

    def _review_within(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        if self._review_at is None or due < self._review_at:
            self._review_at = due
            self._loop.later(seconds, partial(self._start_review, due))

    def _start_review(self, due: float) -> None:
        if due != self._review_at:
            return
        if self._subscription and self._offers and self._waiting:
            then = partial(self._finish_review, self._offers, dict(self._table.live))
            read = partial(read_cluster, self._subscription.agents, self._review.is_stalled)
            self._loop.in_thread(read, then)
        else:
            self._review_at = None

    def _finish_review(
        self, offers: OfferBook, before: dict[str, TaskRecord], view: ReviewInput | None
    ) -> None:
        self._review_at = None
        if view is None or offers is not self._offers or self._table.write_error:
            return
        if self._table.pause:  # in which agents come and go
            return
        self.on_agents(view.agents)
        offers.foreign_use = foreign_use(view.agents, (before | self._table.live).values())
        waiting = [job for job in self._waiting if job.id in self._table.jobs and job.pending]
        self._review.review(waiting, self.settings.plan, view, offers.saved_for)
        if self._review.is_stalled:
            offers.start_afresh()
        self._review_interval = min(self._review_interval * 1.5, _LONGEST_REVIEW_INTERVAL)

    # The subscription.

    def _connect(self, now: float) -> None:
        if now < self._connect_at or "settings" not in self._table.variables:
            return
        self._connect_at = now + _RECONNECT_PAUSE  # in case each subscription fails at once
        variables, settings = self._table.variables, self.settings
        is_trusted = self._is_master_confirmed or settings.trusts_any_master
        handlers = Handlers(
            self._on_subscribed,
            self.on_agents,
            self._on_event,
            self._on_role_refused,
            self._on_closed,
        )
        master_id = self._expected_master = None if is_trusted else variables.get("master_id")
        running = (self._table.jobs[task.job] for task in self._table.live.values())
        roles = sorted({"*", *(role_of(job.job) for job in (*running, *self._table.ready()))})
        self._subscription = Subscription(
            self._loop, settings, handlers, variables.get("framework_id"), master_id, roles
        )

    def _on_subscribed(self, framework_id: str, master_id: str) -> None:
        assert self._subscription
        self._table.set_variable("framework_id", framework_id)
        self._table.set_variable("master_id", master_id)
        self._offers = OfferBook(self._loop, self._table, self._tracker, self._subscription)
        self._tracker.use(self._subscription)
        if self._outage:
            for job in self._waiting:
                self._table.set_reason(job, None)
        self._outage, self._is_master_confirmed, self._table.has_changed = None, False, True

    def _on_event(self, event: Json) -> None:
        assert self._offers
        if event["type"] == "OFFERS":
            self._offers.add(event["offers"].get("offers", []))
            self._has_new_offers = True
        elif event["type"] == "RESCIND":
            self._offers.rescind(event["rescind"]["offer_id"]["value"])
        elif event["type"] == "UPDATE":
            self._tracker.on_status(event["update"]["status"])

    def _on_role_refused(self, role: str, why: str) -> None:
        assert self._subscription
        self._disconnect()  # so that a later job with this role is refused in the same way
        for job in [job for job in self._waiting if role_of(job.job) == role and job.pending]:
            reason = f"The master refused the role {role!r}: {why.rstrip('.')}."
            self._table.give_up(job, Outcome("failed", 1, reason))

    def _on_closed(self, error: MeslabError) -> None:
        was_subscribed, now = bool(self._offers), time.monotonic()
        self._disconnect()
        if was_subscribed:  # the next attempt shows whether the master is still there
            return
        if self._expected_master and self._is_master_confirmed:  # confirmed during this attempt
            return
        if _REMOVED in error.cause:
            self._on_removed()
            return
        self._connect_at, self._table.has_changed = now + _RECONNECT_PAUSE, True
        self._loop.later(_RECONNECT_PAUSE, lambda: None)
        is_lost = isinstance(error, UnreachableError)
        why = f"The master does not answer. {RESTART_HINT}" if is_lost else " ".join(error.args)
        self._outage = self._outage[0] if self._outage else now, why
        if is_lost and (pause := self._table.pause):  # other runs outlast the master's restart
            tasks = list(filter(pause.ends, self._table.live.values()))
            self._tracker.end_unconfirmed(tasks, pause.outcome)
            return
        if not is_lost or now - self._outage[0] >= self.settings.max_master_outage:
            self.end_foreground_runs(MASTER_LOST if is_lost else Outcome("failed", 1, why))

    def end_foreground_runs(self, outcome: Outcome) -> None:
        runs = [job for job in self._table.jobs.values() if not job.is_detached]
        for job in runs:
            self._tracker.stop(job, outcome, self._review.never_started(job, outcome))
        self._tracker.end_unconfirmed([task for job in runs for task in job.live.values()], outcome)

    def _on_removed(self) -> None:
        """Goes on under a new id. Mesos kills the tasks of the framework that was torn down."""
        outcome = Outcome("failed", 1, "The master removed the job: its framework was torn down.")
        tasks = list(self._table.live.values())
        for job in {self._table.jobs[task.job] for task in tasks}:
            if not job.is_detached:
                self._tracker.stop(job, outcome)
        self._tracker.end_unconfirmed(tasks, outcome)
        self._table.set_variable("framework_id", None)
        self._connect_at = 0.0

    def _disconnect(self) -> None:
        if self._subscription:
            self._subscription.close()
        self._subscription = self._offers = None
        self._tracker.use(None)

    def _tear_down_if_idle(self, now: float) -> None:
        if not self._subscription or now - self._busy_at < _IDLE_SECONDS:
            return

        def finish(is_done: bool) -> None:
            self._is_tearing_down, self._connect_at = False, 0.0
            if is_done:
                self._table.set_variable("framework_id", None)

        self._subscription.tear_down(then=finish)
        self._is_tearing_down = True
        self._disconnect()
