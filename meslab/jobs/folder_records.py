"""Stores which folders the driver provides for jobs, until each is released.

docs/architecture.md describes the format.
"""

import fcntl
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from meslab.base import home
from meslab.base.files import is_locked
from meslab.base.recordio import Json
from meslab.base.versioned_json import reading_versioned, write_versioned

VERSION = 1


@dataclass(frozen=True)
class FolderRecord:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    def read(self) -> tuple[str | None, Json]:
        """Returns the job's id or token, and what the driver needs to release the folder."""
        with reading_versioned(self.path, VERSION, "A job's folder") as data:
            return data["job"], data["folder"]

    def write(self, job: str | None, folder: Json) -> None:
        write_versioned(self.path, VERSION, {"job": job, "folder": folder})

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)
        self._lock_file.unlink(missing_ok=True)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Tells other processes that this one will release the folder, for as long as it lives."""
        with self._lock_file.open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def is_held(self) -> bool:
        return is_locked(self._lock_file)

    @property
    def _lock_file(self) -> Path:
        return self.path.with_suffix(".lock")


class FolderRecords:
    def __init__(self, cluster: str) -> None:
        self.folder = home.jobs_folder(cluster) / "folders"
        # The records of foreground runs, each beside the lock file that its run holds.
        self._of_runs = self.folder / "runs"

    def all(self) -> list[FolderRecord]:
        """Returns the records, the oldest first."""
        written = {}
        for path in (*self.folder.glob("*.json"), *self._of_runs.glob("*.json")):
            with suppress(FileNotFoundError):
                written[path] = path.stat().st_mtime_ns
        return [FolderRecord(path) for path in sorted(written, key=written.__getitem__)]

    def not_held(self) -> list[FolderRecord]:
        return [record for record in self.all() if not record.is_held()]

    def add(self, folders: Mapping[str, Json], job: str | None) -> None:
        for name, folder in folders.items():
            self.folder.mkdir(exist_ok=True)
            FolderRecord(self.folder / f"{name}.json").write(job, folder)

    @contextmanager
    def holding(self, folders: Mapping[str, Json], job: str) -> Iterator[list[FolderRecord]]:
        """Records a foreground run's folders, and holds them for the block."""
        for path in self.folder.parent, self.folder, self._of_runs:
            path.mkdir(mode=0o700, exist_ok=True)
        records = [FolderRecord(self._of_runs / f"{name}.json") for name in folders]
        with ExitStack() as stack:
            for record in records:
                stack.enter_context(record.held())
                record.write(job, folders[record.name])
            yield records
