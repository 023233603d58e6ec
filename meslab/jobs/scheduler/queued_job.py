"""One unfinished job: which of its tasks come next, and what each ending means for the job."""

from meslab.jobs.job import Job
from meslab.jobs.scheduler.database import Database, JobRow
from meslab.jobs.scheduler.model import Attempt, Outcome, Submission, TaskRecord

_MAX_NOTICES = 20


class QueuedJob:
    """Changes only its own status. The table stores that, and tells the clients."""

    __slots__ = (  # a queue has thousands
        *("_database", "_submission", "after", "count", "folders", "id", "live"),
        *("priority", "serial", "status"),
    )

    def __init__(self, row: JobRow, database: Database) -> None:
        self.id, self.serial, self.status = row.id, row.serial, row.status
        self.priority: int = row.summary["priority"]
        self.count: int = row.summary["count"]
        self.folders: tuple[str, ...] = tuple(row.summary["folders"])
        self.after: tuple[str, ...] = tuple(row.summary["after"])
        """The jobs that have yet to finish before this one may start."""
        self.live: dict[str, TaskRecord] = {}
        self._database = database
        self._submission: Submission | None = None

    @property
    def submission(self) -> Submission:
        """The submission, which is read when the job gets to the front of the queue."""
        self._submission = self._submission or self._database.submission(self.serial)
        assert self._submission
        return self._submission

    @property
    def job(self) -> Job:
        return self.submission.job

    @property
    def is_detached(self) -> bool:
        return self.id.startswith("job-")

    @property
    def rank(self) -> tuple[int, int]:
        """The key by which jobs are ordered."""
        return -self.priority, self.serial

    @property
    def pending(self) -> int:
        """How many tasks are yet to be launched."""
        status = self.status
        return 0 if status.unlaunched else self.count - status.launched + len(status.relaunches)

    @property
    def kill_outcome(self) -> Outcome | None:
        """The outcome for the live tasks if they are to be killed, and otherwise None."""
        status = self.status
        if not status.stop and status.failure and self.job.gang:
            reason = f"The task was ended because task {status.failed_task} of its gang failed."
            return Outcome("killed", status.failure.exit_code, reason)
        return status.stop

    def take_attempt(self) -> Attempt:
        """Returns the next task to launch, which is then no longer pending."""
        status, indices = self.status, self.submission.indices
        if status.relaunches:
            return status.relaunches.pop(0)
        index = indices[status.launched] if indices else status.launched
        status.launched += 1
        return (status.gang_attempt or Attempt(index))._replace(task=index)

    def add_notice(self, text: str) -> bool:
        """Keeps a notice with the job. Returns whether it is a new one."""
        if is_new := text not in self.status.notices and len(self.status.notices) < _MAX_NOTICES:
            self.status.notices.append(text)
        return is_new

    def on_withdrawn(self, task: TaskRecord) -> None:
        """Makes a task pending again, since its launch never took place."""
        self.status.relaunches.append(Attempt(task.index, task.attempt + 1, task.failures))
        self.status.relaunches.sort()

    def on_ended(self, task: TaskRecord, outcome: Outcome) -> str | None:
        """Records a task's outcome. Returns a notice if that leads to a retry."""
        status, job = self.status, self.job
        may_retry = task.failures < job.retries and not status.unlaunched
        retry = Attempt(task.index, task.attempt + 1, task.failures + 1)
        counted = f"Retry {retry.failures} of {job.retries} follows."
        if outcome.exit_code and may_retry and not job.gang:
            status.relaunches.append(retry)
            return f"Task {task.index} failed with exit code {outcome.exit_code}. {counted}"
        is_lower = task.index < status.failed_task and not job.gang
        if outcome.exit_code and (not status.failure or is_lower):
            status.failure, status.failed_task = outcome, task.index
        if job.gang and status.failure and may_retry and not self.live:
            code, status.failure = status.failure.exit_code, None
            status.launched, status.gang_attempt = 0, retry
            return f"Task {status.failed_task} of the gang failed with exit code {code}. {counted}"
        return None

    def outcome(self) -> Outcome:
        """Returns how the job has ended, once no task is live or pending."""
        status = self.status
        has_unlaunched = status.launched < self.count or status.relaunches
        found = status.failure or (status.unlaunched if has_unlaunched else None)
        if found and status.stop and status.stop.state == "killed":
            return status.stop if status.started else status.unlaunched or status.stop
        return found or Outcome("finished", 0)
