"""Copies a detached task's output from its sandbox, which Mesos deletes in time, and reads it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from meslab.base.errors import MeslabError
from meslab.clients.endpoint import Endpoint, RefusedError
from meslab.jobs.scheduler.model import TaskRecord

_CHUNK_SIZE = 1 << 18


class OutputRemovedError(MeslabError):
    pass


class OutputStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "output"

    def save(self, agent: Endpoint, task: TaskRecord, stderr_name: str) -> int:
        """Copies the task's stdout and then its stderr to one file, and returns the size."""
        path = self._path(task.job, task.index, task.attempt)
        path.parent.mkdir(exist_ok=True)
        size = 0
        try:
            with path.open("wb") as file:
                if not _download(agent, f"{task.sandbox}/stdout", file):
                    raise OutputRemovedError("The sandbox has no stdout.")
                # Without the command's own stderr it never began, and Mesos's log may say why.
                if not _download(agent, f"{task.sandbox}/{stderr_name}", file):
                    _download(agent, f"{task.sandbox}/stderr", file)
                file.flush()
                if file.tell():
                    os.fsync(file.fileno())
                size = file.tell()
        finally:
            if not size:
                path.unlink(missing_ok=True)
        return size

    def read(self, job_id: str, index: int, attempt: int) -> Iterator[bytes]:
        with self._path(job_id, index, attempt).open("rb") as file:
            yield from iter(lambda: file.read(_CHUNK_SIZE), b"")

    def files(self) -> list[tuple[str, Path]]:
        """Returns each stored file, with the id of its job."""
        return [(path.name.partition(".")[0], path) for path in self._folder.glob("*")]

    def _path(self, job_id: str, index: int, attempt: int) -> Path:
        return self._folder / f"{job_id}.{index}.{attempt}"


def _download(agent: Endpoint, path: str, file: BinaryIO) -> bool:
    """Appends a file of the agent. Returns False if the agent has no such file."""
    try:
        file.writelines(agent.download("/files/download", path=path))
    except RefusedError as error:
        if error.status != 404:
            raise
        return False
    return True
