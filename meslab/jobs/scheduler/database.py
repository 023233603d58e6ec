"""Stores a queue in one SQLite file. docs/architecture.md describes the format."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.jobs.scheduler.model import UNFINISHED_STATES, JobStatus, Submission, TaskRecord

FILE = "queue.sqlite"
VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (
    serial INTEGER PRIMARY KEY, id TEXT UNIQUE, detached INTEGER, number INTEGER,
    token TEXT UNIQUE, state TEXT, status TEXT, summary TEXT
);
CREATE INDEX jobs_by_number ON jobs (detached, number);
CREATE INDEX jobs_by_kind ON jobs (detached, serial);
CREATE INDEX jobs_by_state ON jobs (state, serial);
CREATE TABLE submissions (serial INTEGER PRIMARY KEY, submission TEXT);
CREATE TABLE tasks (
    job TEXT, task INTEGER, attempt INTEGER, record TEXT, PRIMARY KEY (job, task, attempt)
) WITHOUT ROWID;
CREATE TABLE live_tasks (id TEXT PRIMARY KEY, record TEXT) WITHOUT ROWID;
CREATE TABLE variables (name TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""
_COLUMNS = "serial, id, token, status, summary"


class WriteError(MeslabError):
    """A transaction failed, and changed nothing."""


class JobRow(NamedTuple):
    serial: int
    id: str
    token: str | None
    """None for a job that an earlier release has run, which the scheduler only lists."""
    status: JobStatus
    summary: Json


class Database:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        try:
            self._sql = sqlite3.connect(self._path, isolation_level=None)
            # In this mode SQLite needs no shared memory file, so it works on NFS and a full disk.
            self._sql.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._sql.execute("PRAGMA journal_mode = WAL")
            version = self._value("PRAGMA user_version")
            if not version:
                self._sql.executescript(_SCHEMA)
        except sqlite3.OperationalError as error:
            raise self._write_error(error) from error
        except sqlite3.DatabaseError as error:
            raise MeslabError(
                f"{self._path} is damaged ({error}).",
                "To start an empty queue, move that file's folder away.",
            ) from error
        if version > VERSION:
            raise MeslabError("The job queue was made by a newer meslab.", "Upgrade meslab.")

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self._sql.close()

    def variables(self) -> Json:
        rows = self._sql.execute("SELECT name, value FROM variables")
        return {name: json.loads(value) for name, value in rows}

    def next_id(self, detached: bool) -> str:
        kind = "job" if detached else "run"
        return f"{kind}-{self._last_number(kind) + 1}"

    def _last_number(self, kind: str) -> int:
        stored = self._value("SELECT max(number) FROM jobs WHERE detached = ?", kind == "job")
        removed = self._value("SELECT value FROM variables WHERE name = ?", f"last_{kind}")
        return max(int(stored or 0), int(removed or 0))

    def sizes(self) -> dict[str, int]:
        """Returns the bytes of text that each job has, by its id."""
        query = """
            SELECT id, length(status) + length(summary) + ifnull(length(submission), 0)
                + (SELECT total(length(record)) FROM tasks WHERE job = id)
            FROM jobs LEFT JOIN submissions USING (serial)
        """
        return {job_id: int(size) for job_id, size in self._sql.execute(query)}

    def find(self, id_or_token: str) -> JobRow | None:
        query = f"SELECT {_COLUMNS} FROM jobs WHERE id = :name OR token = :name"
        return next(map(_row, self._sql.execute(query, {"name": ascii(id_or_token)[1:-1]})), None)

    def unfinished(self) -> Iterator[JobRow]:
        query = f"SELECT {_COLUMNS} FROM jobs WHERE state IN (?, ?, ?) AND token NOTNULL"
        return map(_row, self._sql.execute(query, UNFINISHED_STATES))

    def page(
        self, after: int, states: Sequence[str] | None, with_runs: bool, size: int
    ) -> list[JobRow]:
        """Returns the next jobs after a serial number, in these states or in any."""
        where = f"state IN ({', '.join('?' * len(states))}) AND" if states else ""
        where += "" if with_runs else " detached = 1 AND"
        index = "INDEXED BY jobs_by_state" if states else ""
        query = f"SELECT {_COLUMNS} FROM jobs {index} WHERE {where} serial > ? ORDER BY serial"
        return list(
            map(_row, self._sql.execute(f"{query} LIMIT ?", (*(states or ()), after, size)))
        )

    def submission(self, serial: int) -> Submission | None:
        text = self._value("SELECT submission FROM submissions WHERE serial = ?", serial)
        return Submission.from_json(json.loads(text)) if text else None

    def tasks(self, job_id: str) -> list[Json]:
        query = "SELECT record FROM tasks WHERE job = ? ORDER BY task, attempt"
        return [json.loads(text) for (text,) in self._sql.execute(query, [job_id])]

    def live_tasks(self) -> list[TaskRecord]:
        rows = self._sql.execute("SELECT record FROM live_tasks")
        return [TaskRecord(**json.loads(text)) for (text,) in rows]

    def add(
        self, job_id: str, status: JobStatus, summary: Json, submission: Submission | None
    ) -> int:
        """Stores a job, or replaces the job of that id. Returns its serial number."""
        kind, _, number = job_id.partition("-")
        serial = self._value("SELECT serial FROM jobs WHERE id = ?", job_id)
        token, texts = submission and submission.token, map(json.dumps, (status.to_json(), summary))
        values = serial, job_id, kind == "job", int(number), token, status.state, *texts
        with self._transaction(durable=kind == "job"):
            row = self._sql.execute("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)
            if submission:
                text = json.dumps(submission.to_json())
                self._sql.execute("REPLACE INTO submissions VALUES (?, ?)", (row.lastrowid, text))
        return row.lastrowid or 0

    def update(
        self,
        statuses: Mapping[str, JobStatus],
        tasks: Iterable[TaskRecord],
        variables: Json,
        durable: bool,
    ) -> None:
        """Stores changes in one transaction. With `durable`, they also outlast a power failure."""
        with self._transaction(durable):
            for job_id, status in statuses.items():
                values = status.state, json.dumps(status.to_json()), job_id
                self._sql.execute("UPDATE jobs SET state = ?, status = ? WHERE id = ?", values)
            for task in tasks:
                text = json.dumps(vars(task))
                key = task.job, task.index, task.attempt
                self._sql.execute("REPLACE INTO tasks VALUES (?, ?, ?, ?)", (*key, text))
                if task.is_live:
                    self._sql.execute("REPLACE INTO live_tasks VALUES (?, ?)", (task.id, text))
                else:
                    self._sql.execute("DELETE FROM live_tasks WHERE id = ?", [task.id])
            for name, value in variables.items():
                self._sql.execute("REPLACE INTO variables VALUES (?, ?)", (name, json.dumps(value)))

    def remove(self, rows: Sequence[JobRow]) -> None:
        """Removes jobs that have ended. Their ids are not given out again."""
        with self._transaction(durable=True):
            for kind in "job", "run":
                last = f"last_{kind}", str(self._last_number(kind))
                self._sql.execute("REPLACE INTO variables VALUES (?, ?)", last)
            for row in rows:
                self._sql.execute("DELETE FROM jobs WHERE serial = ?", [row.serial])
                self._sql.execute("DELETE FROM submissions WHERE serial = ?", [row.serial])
                self._sql.execute("DELETE FROM tasks WHERE job = ?", [row.id])
        with suppress(sqlite3.OperationalError):  # without the space for this, pages are reused
            self._sql.execute("VACUUM")
            self._sql.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _transaction(self, durable: bool) -> Iterator[None]:
        try:
            self._sql.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._sql.execute("BEGIN")
            with self._sql:
                yield
        except sqlite3.OperationalError as error:
            # After a checkpoint, SQLite writes over the log's old pages, which needs no new space.
            with suppress(sqlite3.Error):
                self._sql.execute("PRAGMA wal_checkpoint(RESTART)")
            raise self._write_error(error) from error

    def _write_error(self, error: sqlite3.Error) -> WriteError:
        if "is full" in str(error):
            return WriteError(f"The disk is full while writing {self._path}.", "Free some space.")
        return WriteError(f"{self._path} cannot be written: {error}.", "Check the disk's space.")

    def _value(self, query: str, *values: object) -> Any:
        rows = self._sql.execute(query, values).fetchall()
        return rows[0][0] if rows else None


def _row(values: Sequence[Any]) -> JobRow:
    serial, job_id, token, status, summary = values
    return JobRow(
        serial, job_id, token, JobStatus.from_json(json.loads(status)), json.loads(summary)
    )
