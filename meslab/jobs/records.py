"""Snapshots of a job and its tasks, as `meslab jobs` shows them."""

from dataclasses import dataclass, field
from datetime import datetime, timezone

from meslab.base.recordio import Json
from meslab.jobs.scheduler.model import JobStatus


@dataclass(frozen=True)
class JobTask:
    """A snapshot of one task of a job. With retries, it describes the latest attempt."""

    index: int
    state: str
    """`queued`, `running`, `finished`, `failed`, `killed` or `lost`."""
    exit_code: int | None = None
    agent: str | None = None
    cards: list[str] = field(default_factory=list)
    """The task's GPUs: device names where they are fenced, or UUIDs of counted physical GPUs."""
    reason: str | None = None


@dataclass(frozen=True)
class DetachedJob:
    """A snapshot of a job. Two snapshots are equal if their first seven fields are."""

    id: str
    state: str
    """`queued`, `waiting` for resources, `running`, `finished`, `failed`, `killed` or `lost`."""
    command: list[str]
    gpus: int
    exit_code: int | None
    agent: str | None
    reason: str | None
    """What the job waits for, or why it ended if its command did not exit by itself."""
    label: str | None = field(default=None, compare=False)
    user: str | None = field(default=None, compare=False)
    priority: int = field(default=0, compare=False)
    count: int = field(default=1, compare=False)
    submitted: str | None = field(default=None, compare=False)
    """A time in UTC, in ISO 8601, as are `started` and `ended`."""
    started: str | None = field(default=None, compare=False)
    ended: str | None = field(default=None, compare=False)
    notices: list[str] = field(default_factory=list, compare=False)
    """What a foreground run would have printed besides the output."""
    tasks: list[JobTask] = field(default_factory=list, compare=False)


def snapshot_of(description: Json) -> DetachedJob:
    """Returns the snapshot for the scheduler's description of a job."""
    summary, status = description["summary"], JobStatus.from_json(description["status"])
    return DetachedJob(
        description["id"],
        status.state,
        summary["command"],
        summary["gpus"],
        status.exit_code,
        ", ".join(status.agents) or None,
        status.reason,
        **{key: summary[key] for key in ("label", "user", "priority", "count")},
        submitted=_time_text(status.submitted),
        started=_time_text(status.started),
        ended=_time_text(status.ended),
        notices=status.notices,
        tasks=_tasks(summary, status, description["tasks"]),
    )


def _tasks(summary: Json, status: JobStatus, records: list[Json]) -> list[JobTask]:
    pending = {attempt.task for attempt in status.relaunches}
    first_attempt = status.gang_attempt.number if status.gang_attempt else 0
    latest = {
        record["index"]: record
        for record in sorted(records, key=lambda each: each["attempt"])
        if record["index"] not in pending and record["attempt"] >= first_attempt
    }

    def task(index: int) -> JobTask:
        if record := latest.get(index):
            state = "running" if record["state"] == "starting" else record["state"]
            shown = {key: record[key] for key in ("exit_code", "agent", "cards", "reason")}
            return JobTask(index, state, **shown)
        if outcome := status.unlaunched:
            return JobTask(index, outcome.state, outcome.exit_code, reason=outcome.reason)
        return JobTask(index, "queued")

    return list(map(task, summary["indices"] or range(summary["count"])))


def _time_text(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds")
