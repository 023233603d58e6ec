"""Holds the unfinished jobs in their order, stores each change, and tells the jobs' followers.

Memory is ahead of the database until `commit` succeeds, so that a full disk loses nothing.
"""

import bisect
import heapq
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from operator import attrgetter

from meslab.base.errors import InputError, MeslabError
from meslab.base.recordio import Json
from meslab.jobs.scheduler import MAX_JOBS
from meslab.jobs.scheduler.database import Database, JobRow, WriteError
from meslab.jobs.scheduler.model import (
    UNFINISHED_STATES,
    JobStatus,
    Outcome,
    Pause,
    Submission,
    TaskRecord,
)
from meslab.jobs.scheduler.queued_job import QueuedJob

Follower = Callable[[Json], None]

_RANK = attrgetter("rank")
_PAGE_SIZE = 200


class JobTable:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.jobs: dict[str, QueuedJob] = {}
        self.live: dict[str, TaskRecord] = {}
        self.variables = database.variables()
        self.folders: Counter[str] = Counter()
        """How many unfinished jobs use each of the folders that clients have provided."""
        self.followers: defaultdict[str, list[Follower]] = defaultdict(list)
        self.without_client: set[str] = set()
        """The stored foreground runs whose clients have yet to connect again. None may start."""
        self.write_error: WriteError | None = None
        self.has_changed = False
        """Set by each change after which another task may fit."""
        self._ready: dict[bool, list[QueuedJob]] = {True: [], False: []}  # by is_detached
        self._dependents: defaultdict[str, list[QueuedJob]] = defaultdict(list)
        self._to_update: deque[QueuedJob] = deque()
        self._unsaved_jobs: dict[str, JobStatus] = {}
        self._unsaved_tasks: dict[str, TaskRecord] = {}
        self._unsaved_variables: Json = {}
        self._events: list[tuple[str, Json]] = []
        self._load()

    def _load(self) -> None:
        self.jobs = {row.id: QueuedJob(row, self.database) for row in self.database.unfinished()}
        self.without_client = {job.id for job in self.jobs.values() if not job.is_detached}
        for task in self.database.live_tasks():
            self.live[task.id] = self.jobs[task.job].live[task.id] = task
        for job in sorted(self.jobs.values(), key=_RANK):
            self._enter(job)

    # Reading.

    @property
    def pause(self) -> Pause | None:
        stored = self.variables.get("pause")
        return Pause(*stored) if stored else None

    def ready(self) -> Iterator[QueuedJob]:
        """Yields the jobs that may launch tasks, in order. The caller may launch meanwhile.

        No detached job comes after a detached job that still has a pending task.
        """

        def detached() -> Iterator[QueuedJob]:
            line, first = self._ready[True], None
            while line and line[0] is not first:
                yield (first := line[0])

        runs = [job for job in self._ready[False] if job.id not in self.without_client]
        return heapq.merge(detached(), runs, key=_RANK)

    def row(self, name: str) -> JobRow:
        """Returns a job by its id, its token, or the number of a detached job."""
        if not (row := self.database.find(f"job-{name}" if name.isdecimal() else name)):
            raise InputError(f"There is no job {name!r}.", "`meslab jobs` lists the jobs.")
        return self._current(row)

    def describe(self, row: JobRow, with_tasks: bool = True) -> Json:
        tasks = self.tasks(row.id) if with_tasks and row.status.started else []
        status = deepcopy(row.status.to_json())  # another thread sends it
        return {"id": row.id, "summary": row.summary, "status": status, "tasks": tasks}

    def tasks(self, job_id: str) -> list[Json]:
        found = {(each["index"], each["attempt"]): each for each in self.database.tasks(job_id)}
        for task in self._unsaved_tasks.values():
            if task.job == job_id:
                found[task.index, task.attempt] = dict(vars(task))
        return [found[key] for key in sorted(found)]

    def page(
        self, after: int, states: Sequence[str] | None, with_runs: bool
    ) -> tuple[list[JobRow], int | None]:
        """Returns some jobs, and the serial number to go on from, or None after the last job."""
        # A job that is not saved yet is stored as unfinished.
        stored = [*states, *UNFINISHED_STATES] if states and self._unsaved_jobs else states
        rows = list(map(self._current, self.database.page(after, stored, with_runs, _PAGE_SIZE)))
        wanted = [row for row in rows if not states or row.status.state in states]
        return wanted, rows[-1].serial if len(rows) == _PAGE_SIZE else None

    def _current(self, row: JobRow) -> JobRow:
        return row._replace(status=self._unsaved_jobs.get(row.id, row.status))

    # Changing.

    def add(self, submission: Submission, job_id: str | None = None) -> JobRow:
        """Stores a new job. Raises MeslabError, and changes nothing, if the job is not taken."""
        if len(self.jobs) >= MAX_JOBS:
            raise MeslabError(
                f"The queue has {MAX_JOBS:,} unfinished jobs, which is its limit.",
                "Wait for some jobs to end, or submit many tasks as one job with --count.",
            )
        summary, after = submission.summary(), list(map(self.row, submission.job.after))
        for row in after:
            if not row.token and row.status.exit_code is None:
                raise InputError(f"--after: {row.id} was started by an earlier meslab.")
        summary["after"] = list(dict.fromkeys(row.id for row in after))
        job_id = job_id or self.database.next_id(submission.detached)
        status = JobStatus(time.time(), notices=list(submission.notices))
        serial = self.database.add(job_id, status, summary, submission)
        row = JobRow(serial, job_id, submission.token, status, summary)
        self.jobs[job_id] = job = QueuedJob(row, self.database)
        self._enter(job)
        return row

    def on_client_connected(self, job_id: str) -> None:
        self.has_changed |= job_id in self.without_client
        self.without_client.discard(job_id)

    def set_variable(self, name: str, value: object) -> None:
        if self.variables.get(name) != value:
            self.variables[name] = self._unsaved_variables[name] = value

    def save_status(self, job_id: str, status: JobStatus) -> None:
        self._unsaved_jobs[job_id] = status

    def save_task(self, task: TaskRecord) -> None:
        self._unsaved_tasks[task.id] = task
        self._publish(task.job, {"task": dict(vars(task))})

    def set_reason(self, job: QueuedJob, reason: str | None) -> None:
        """Records what the job waits for."""
        if reason != job.status.reason:
            job.status.reason = reason
            self.save_status(job.id, job.status)
            if reason:
                self._publish(job.id, {"reason": reason})

    def add_notice(self, job: QueuedJob, text: str) -> None:
        if job.add_notice(text):
            self.save_status(job.id, job.status)
            self._publish(job.id, {"notice": text})

    def start_task(self, job: QueuedJob, task: TaskRecord) -> None:
        status = job.status
        self.live[task.id] = job.live[task.id] = task
        status.state, status.started = "running", status.started or task.started
        status.agents = list(dict.fromkeys([*status.agents, task.agent]))
        status.reason = status.reason if job.pending else None
        self.save_task(task)
        self._update(job)

    def withdraw_task(self, task: TaskRecord) -> None:
        """Forgets a launch that never took place, so that the task keeps its place."""
        job = self._release(task)
        task.state = "withdrawn"
        job.on_withdrawn(task)
        if not job.live and job.pending == job.count and not task.failures:
            job.status.state, job.status.started, job.status.agents = "waiting", None, []
        self.save_task(task)
        self._update(job)

    def end_task(self, task: TaskRecord, outcome: Outcome) -> None:
        job = self._release(task)
        task.state, task.exit_code, task.reason = outcome
        self.save_task(task)
        if notice := job.on_ended(task, outcome):
            self.add_notice(job, notice)
        self._update(job)

    def give_up(self, job: QueuedJob, outcome: Outcome) -> None:
        """Gives the pending tasks this outcome. The live tasks go on."""
        job.status.unlaunched = job.status.unlaunched or outcome
        self._update(job)

    def _release(self, task: TaskRecord) -> QueuedJob:
        job, task.ended = self.jobs[task.job], time.time()
        del self.live[task.id], job.live[task.id]
        return job

    def _enter(self, job: QueuedJob) -> None:
        self.folders.update(job.folders)
        for job_id in job.after:
            if job_id in self.jobs:
                self._dependents[job_id].append(job)
            else:
                self._on_dependency_ended(job, job_id, self.row(job_id).status)
        self._update(job)

    def _on_dependency_ended(self, job: QueuedJob, job_id: str, status: JobStatus) -> None:
        job.after = tuple(each for each in job.after if each != job_id)
        if status.exit_code:
            reason = f"The job never started, because {job_id} ended as {status.state}."
            job.status.unlaunched = job.status.unlaunched or Outcome("failed", 1, reason)

    def _update(self, changed: QueuedJob) -> None:
        """Puts a job in or out of the order, and ends it if it has no task left."""
        self.has_changed = True
        self._to_update.append(changed)
        while self._to_update:  # no recursion, since a chain of --after may be long
            if (job := self._to_update.popleft()).id not in self.jobs:
                continue
            self.save_status(job.id, job.status)
            line = self._ready[job.is_detached]
            at = bisect.bisect_left(line, job.rank, key=_RANK)
            if line[at : at + 1] == [job]:
                del line[at]
            if job.pending and not job.after:
                line.insert(at, job)
            if not job.pending and not job.live:
                self._end(job)
            elif job.after:
                self.set_reason(job, f"Waiting: the job starts after {', '.join(job.after)}.")
            elif job.status.state == "queued":
                job.status.reason = None

    def _end(self, job: QueuedJob) -> None:
        status = job.status
        (status.state, status.exit_code, status.reason), status.ended = job.outcome(), time.time()
        del self.jobs[job.id]
        if job.folders:
            self.folders -= Counter(job.folders)
        self._publish(job.id, {"ended": True})
        for dependent in self._dependents.pop(job.id, []):
            self._on_dependency_ended(dependent, job.id, status)
            self._to_update.append(dependent)

    def _publish(self, job_id: str, event: Json) -> None:
        if job_id in self.followers:
            self._events.append((job_id, event))

    def commit(self) -> bool:
        """Stores the changes, and returns whether that worked. Then tells the followers."""
        jobs, tasks, variables = self._unsaved_jobs, self._unsaved_tasks, self._unsaved_variables
        if jobs or tasks or variables:
            # A foreground run does not outlast a power failure anyway.
            durable = any(job_id.startswith("job-") for job_id in jobs)
            try:
                self.database.update(jobs, tasks.values(), variables, durable)
            except WriteError as error:
                self.write_error = error
            else:
                self._unsaved_jobs, self._unsaved_tasks, self._unsaved_variables = {}, {}, {}
                self.has_changed |= bool(self.write_error)
                self.write_error = None
        events, self._events = self._events, []
        for job_id, event in events:
            for follower in self.followers.get(job_id, []):
                follower(event)
        return not self.write_error
