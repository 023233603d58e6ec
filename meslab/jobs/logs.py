"""Yields a job's output for `meslab logs`, from the scheduler's copies or from the sandboxes."""

import io
import itertools
import queue
import threading
import time
from base64 import b64decode
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from meslab.base import home
from meslab.base.errors import RESTART_HINT, InputError, MeslabError
from meslab.base.recordio import Json
from meslab.jobs.folder_format import JobFolder, migrated_folder
from meslab.jobs.follower import JobFollower, OutputCopier, OutputSettings, TaskOutput
from meslab.jobs.queue import JobQueue
from meslab.jobs.sandbox_reader import OutputLostError
from meslab.jobs.scheduler.model import TaskRecord

_PAUSE = 0.2


def job_output(job_queue: JobQueue, job: Json, index: int | None, follow: bool) -> Iterator[bytes]:
    """Returns the output of a job or of one of its tasks. `job` is the scheduler's description."""
    summary = job["summary"]
    if index is not None and index not in (summary["indices"] or range(summary["count"])):
        fix = f"`meslab jobs {job['id']}` lists its tasks."
        raise InputError(f"{job['id']} has no task {index}.", fix)
    if not (path := _version_1_output(job_queue.cluster, job["id"])):
        return _LogReader(job_queue, job, index).chunks(follow)
    if index is not None and summary["count"] > 1:
        raise InputError(f"An earlier meslab ran {job['id']}, and kept all its output together.")
    return _version_1_chunks(job_queue, job["id"], path, index, follow)


def _version_1_output(cluster: str, job_id: str) -> Path | None:
    parents = home.jobs_folder(cluster), migrated_folder(cluster)
    paths = (JobFolder(parent / job_id).output for parent in parents)
    return next(filter(Path.exists, paths), None)


def _version_1_chunks(
    job_queue: JobQueue, job_id: str, path: Path, index: int | None, follow: bool
) -> Iterator[bytes]:
    with path.open("rb") as file:
        while True:
            job = job_queue.describe(job_id)
            yield from iter(lambda: file.read(1 << 16), b"")
            if not _version_1_output(job_queue.cluster, job_id):  # the scheduler has taken it
                yield from job_output(job_queue, job, index, follow)
                return
            if not follow or job["status"]["exit_code"] is not None:
                return
            time.sleep(_PAUSE)


class _Pipe(io.RawIOBase):
    """Carries chunks from the threads that read output to the generator's consumer."""

    def __init__(self) -> None:
        self.chunks: queue.Queue[bytes | BaseException | None] = queue.Queue(maxsize=16)

    def write(self, data: Any) -> int:
        self.send(bytes(data))
        return len(data)

    def send(self, item: bytes | BaseException | None) -> None:
        while not self.closed:
            with suppress(queue.Full):
                return self.chunks.put(item, timeout=_PAUSE)
        raise BrokenPipeError


class _LogReader:
    def __init__(self, job_queue: JobQueue, job: Json, index: int | None) -> None:
        self._queue, self._job, self._index = job_queue, job, index
        self._pipe = pipe = _Pipe()
        [submitted] = job_queue.connection.ask("submission", job=job["id"])
        whole_lines = job["summary"]["count"] > 1 and index is None
        settings = OutputSettings(pipe, pipe, submitted["stderr"], whole_lines)  # type: ignore[arg-type]
        self._copier = OutputCopier(job_queue, settings)
        self._follower = JobFollower(job_queue, self._copier, lambda event: None, self._is_done)
        self._copied: dict[str, tuple[TaskRecord, TaskOutput | None]] = {}

    def chunks(self, follow: bool) -> Iterator[bytes]:
        threading.Thread(target=self._produce, args=[follow], daemon=True).start()
        with closing(self._copier), closing(self._follower), self._pipe:
            while (item := self._pipe.chunks.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item

    def _produce(self, follow: bool) -> None:
        outcome = None
        try:
            self._copy_existing(with_live=not follow)
            if follow and self._job["status"]["exit_code"] is None:
                self._follower.start("follow", {"job": self._job["id"]})
                self._follower.process()
                self._queue.describe(self._job["id"])  # which fetches the job's results
            self._check_whole()
        except Exception as error:
            outcome = error
        with suppress(BrokenPipeError):
            self._pipe.send(outcome)

    def _is_done(self, task: TaskRecord) -> bool:
        return task.id in self._copied or self._index not in (None, task.index)

    def _copy_existing(self, with_live: bool) -> None:
        """Copies the tasks' output one task after another."""
        states = {"withdrawn", "starting"} | (set() if with_live else {"running"})
        records = (TaskRecord(**each) for each in self._job["tasks"] if each["state"] not in states)
        wanted = [task for task in records if not self._is_done(task)]
        for is_stored, group in itertools.groupby(wanted, lambda t: t.output_size is not None):
            tasks = list(group)
            if is_stored:
                self._copy_stored(tasks)
            for task in tasks:
                output = None if is_stored else self._copier.copy(self._copier.reader(task), False)
                self._copied[task.id] = task, output

    def _copy_stored(self, tasks: list[TaskRecord]) -> None:
        attempts = [[task.index, task.attempt] for task in tasks if task.output_size]
        request = {"attempts": attempts, "whole_lines": self._copier.settings.whole_lines}
        for reply in self._queue.connection.stream("output", request | {"job": self._job["id"]}):
            self._pipe.write(b64decode(reply["data"]))

    def _check_whole(self) -> None:
        followed = self._follower.outputs.items()
        copied = [*self._copied.values(), *((self._follower.tasks[k], v) for k, v in followed)]
        for task, output in copied:
            # A task that failed at its launch has no sandbox, and so no output.
            is_missing = output and isinstance(output.error, OutputLostError)
            if output and output.error and (task.container_id or not is_missing):
                cause = f"The output of task {task.index} is incomplete: {output.error.cause}"
                raise MeslabError(cause, "" if is_missing else RESTART_HINT)
