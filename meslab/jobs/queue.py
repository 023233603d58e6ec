"""A cluster's job queue, as commands and the library use it."""

import socket
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from operator import methodcaller
from typing import Any, NamedTuple, cast

from meslab.base import home
from meslab.base.errors import (
    DriverDownError,
    HostsStoppedError,
    InputError,
    MeslabError,
    WaitTimeout,
)
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.drivers.interface import Driver
from meslab.jobs.connection import MAX_CLIENT_ABSENCE, ConnectionLostError, SchedulerConnection
from meslab.jobs.eligibility import prepare_job, with_eligible_agents
from meslab.jobs.folder_format import job_folders
from meslab.jobs.folders import JobFolders
from meslab.jobs.records import DetachedJob, snapshot_of
from meslab.jobs.request import SIZE_OPTIONS, Options, Request, request_for, resource_amounts
from meslab.jobs.scheduler.model import JOB_STATES
from meslab.jobs.submission import NoticeRecorder, submission_for
from meslab.plan.model import Plan

_MAX_SILENCE = 15.0  # how long the scheduler may fail to answer while its host can be reached
_PAUSE = 0.2
_OUT_OF_REACH = "The master's host does not answer. Tasks run on, and meslab keeps trying."


class UnfinishedJob(NamedTuple):
    id: str
    agents: list[str]
    """The agents on which its tasks are running."""
    fits: bool
    """False if it has tasks to launch that no agent of the given plan could hold."""


class JobQueue:
    def __init__(self, plan: Plan, driver: Driver, reporter: Reporter) -> None:
        self.plan, self.driver, self.reporter, self.cluster = plan, driver, reporter, driver.cluster
        self.connection = SchedulerConnection(plan, driver, reporter)

    def submit(self, request: Request, as_job: str | None = None) -> DetachedJob:
        """Queues a detached job. `as_job` is the id of a migrated job, which was checked before."""
        recorder = NoticeRecorder(self.reporter)
        self.connection.announce_deadline()
        if as_job:
            job, settings = with_eligible_agents(request, self.plan), self.connection.settings()
        else:
            job, settings = prepare_job(request, self.plan, self.driver), self.settings()
        folders = self.folders()
        with ExitStack() as stack:
            if request.workdir or request.mounts:
                stack.callback(folders.start_watcher)
                stack.enter_context(folders.lock())
            making = submission_for(request, job, self.plan, self.driver, detached=True)
            submission = stack.enter_context(making)
            folders.record(provided := submission.command.folders, None)
            # The scheduler needs only the folders' names.
            command = replace(submission.command, folders={name: {} for name in provided})
            submission = replace(submission, command=command, notices=recorder.notices)
            if as_job:
                submission = replace(submission, token=f"migrated-{as_job}")
            arguments = {"settings": settings, "submission": submission.to_json(), "job_id": as_job}
            try:
                [description] = self.connection.ask("submit", **arguments)
            except ConnectionLostError as error:
                stack.close()  # as after a success, so that the job's folders stay
                fix = "See with `meslab jobs` whether the job was queued, before you try again."
                raise MeslabError(error.cause, fix) from error
            with suppress(OSError):  # the job is queued, whatever fails now
                folders.record(provided, description["id"])
                home.last_job_file(self.cluster).write_text(description["id"])
        return snapshot_of(description)

    def retry(self, name: str, changes: Options) -> DetachedJob:
        """Queues the failed tasks of a job that has ended as a new job, with changed options."""
        old = self.job(name)
        if old.exit_code is None:
            fix = f"Wait for it with `meslab wait {old.id}`, or end it with `meslab kill {old.id}`."
            raise InputError(f"{old.id} has not ended, and so cannot be retried yet.", fix)
        if not old.exit_code:
            raise InputError(f"{old.id} has finished, and has no failed task to retry.")
        asked = self._request_of(old.id)
        # A new `resources` replaces the old gpus, cpus or mem, if it names them.
        resized = resource_amounts(changes.get("resources")).keys() & SIZE_OPTIONS
        kept = {key: value for key, value in asked.options().items() if key not in resized}
        options = cast("Options", kept) | changes
        options["env"] = {**asked.job.env, **(changes.get("env") or {})}
        options["mounts"] = changes.get("mounts", asked.mounts)  # type: ignore[typeddict-item]
        is_gang = asked.job.gang or options.get("gang")
        indices = [task.index for task in old.tasks if task.exit_code or is_gang]
        request = request_for(asked.job.command, len(indices), options)
        return self.submit(replace(request, path=asked.path, indices=indices))

    def _request_of(self, job_id: str) -> Request:
        from meslab.jobs.migration import stored_request

        if migrated := stored_request(self.cluster, job_id):
            return migrated
        if not (stored := self.connection.ask("submission", job=job_id)[0]["request"]):
            raise InputError(f"{job_id} was not made by `meslab run`, and so cannot be retried.")
        return Request.from_json(stored)

    def jobs(
        self, states: Sequence[str] | None = None, with_runs: bool = False, with_tasks: bool = True
    ) -> list[DetachedJob]:
        for state in set(states or ()) - set(JOB_STATES):
            raise InputError(
                f"{state!r} is not a state.", f"The states are {', '.join(JOB_STATES)}."
            )
        if not self._has_queue():
            return []
        query = {
            "states": states and list(states),
            "with_runs": with_runs,
            "with_tasks": with_tasks,
        }
        return list(map(snapshot_of, self._ask_and_fetch_results("list_jobs", **query)))

    def job(self, name: str) -> DetachedJob:
        return snapshot_of(self.describe(name))

    def describe(self, name: str) -> Json:
        """Returns the scheduler's description of a job, given its id or its number."""
        self._check_exists([name])
        return self._ask_and_fetch_results("describe", job=name)[0]

    def wait(self, name: str, timeout: float | None = None) -> DetachedJob:
        """Returns a job once it has ended and its results are here. Raises WaitTimeout."""
        deadline = None if timeout is None else time.monotonic() + timeout

        def limit(connection: socket.socket) -> None:
            if deadline is not None:
                connection.settimeout(max(deadline - time.monotonic(), 0.01))

        def is_late() -> bool:
            return deadline is not None and time.monotonic() >= deadline

        self._check_exists([name])
        while True:
            for _ in self.events("follow", {"job": name}, limit, is_late):
                if is_late():
                    break
            if (job := self.job(name)).exit_code is not None:
                return job
            if is_late():
                raise WaitTimeout(f"{job.id} is still {job.state} after {timeout:g} s.")
            time.sleep(_PAUSE)  # only a job that an earlier release runs comes here

    def kill(self, names: Sequence[str]) -> list[DetachedJob]:
        """Kills jobs, and returns them once they have ended. An unknown name kills none."""
        self._check_exists(names)
        [reply] = self.connection.ask("kill", jobs=list(names))
        self._migrate(kill=reply["ids"])
        return [self.wait(job_id) for job_id in reply["ids"]]

    def resume(self) -> None:
        """Lets the queue go on after nodes have been started. Does nothing if there is no queue."""
        if self._has_queue():
            self.connection.ask("resume", settings=self.connection.settings())
            self.folders().start_watcher()

    def pause(self, agents: Sequence[str] | None) -> Json:
        """Launches nothing until `resume`, and ends the tasks on these agents, or on all agents.

        Says what became of the jobs, once those tasks have ended and their results are here.
        """
        if not self._has_queue():
            return {}
        return self._ask_and_fetch_results("pause", agents=agents)[0]

    def unpause(self) -> None:
        """Ends a pause in which no node was started. It needs no master."""
        if self.connection.exists():
            self.connection.ask("resume", settings=None)

    def unfinished(self, on: Plan | None = None) -> list[UnfinishedJob]:
        """Returns the jobs that run or wait, in the order of arrival. Never waits for long."""
        if not self.connection.exists():
            return []
        nodes = on and [{"name": n.name, "role": n.role, "flags": n.flags} for n in on.nodes]

        def ask() -> list[UnfinishedJob]:
            limit = methodcaller("settimeout", _MAX_SILENCE)
            replies = self.connection.stream("unfinished", {"nodes": nodes}, limit)
            return [UnfinishedJob(**each) for each in replies]

        with suppress(ConnectionLostError):  # an earlier release's scheduler exits when asked
            return ask()
        time.sleep(_PAUSE)
        return ask()

    def release(self) -> None:
        """Has the queue's framework torn down now, if no job is unfinished."""
        if self.connection.exists():
            self.connection.ask("release")

    def settings(self) -> Json:
        """Returns the settings to send with a new job. Older jobs are migrated first."""
        self._migrate()
        return self.connection.settings()

    def events(
        self,
        kind: str,
        arguments: Json,
        on_open: Callable[[socket.socket], object] = bool,
        is_cancelled: Callable[[], bool] = bool,
    ) -> Iterator[Json]:
        """Yields the replies to a request that follows a job, and repeats it after a drop."""
        deadlines: tuple[float, float] | None = None  # for a silent scheduler, and for its host
        has_reported = False
        while not is_cancelled():
            try:
                for event in self.connection.stream(kind, arguments, on_open):
                    if has_reported:
                        self.reporter.note("The master's host answers again.")
                    deadlines, has_reported = None, False
                    yield event
                return
            except HostsStoppedError:
                raise
            except (ConnectionLostError, DriverDownError):
                if is_cancelled():
                    return
                self.connection.check_hosts_run()
                now = time.monotonic()
                deadlines = deadlines or (now + _MAX_SILENCE, now + MAX_CLIENT_ABSENCE)
                if self.connection.is_out_of_reach():
                    if not has_reported:
                        self.reporter.note(_OUT_OF_REACH)
                    deadlines, has_reported = (time.monotonic() + _MAX_SILENCE, deadlines[1]), True
                if now > min(deadlines):
                    raise
                time.sleep(1 if has_reported else _PAUSE)

    def _check_exists(self, names: Sequence[str]) -> None:
        if not self._has_queue() and names:
            raise InputError(f"There is no job {names[0]!r}.", "`meslab jobs` lists the jobs.")

    def _has_queue(self) -> bool:
        """Returns whether the cluster has a queue, after migrating any earlier release's jobs."""
        self._migrate()
        return self.connection.exists()

    def _migrate(self, kill: Collection[str] = ()) -> None:
        """Moves the jobs of earlier releases into the queue, and ends those in `kill`."""
        if any(job_folders(self.cluster)):
            from meslab.jobs.migration import migrate

            self.connection.create()
            migrate(self, kill)

    def _ask_and_fetch_results(self, kind: str, **arguments: Any) -> list[Json]:
        """Asks about jobs, and then fetches the remote results of the jobs that have ended."""
        replies = self.connection.ask(kind, **arguments)
        self.folders().release_unused()
        return replies

    def folders(self) -> JobFolders:
        return JobFolders(self.cluster, self.connection, self.reporter)
