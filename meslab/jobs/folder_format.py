"""Reads version 1 of the job format, in which each detached job is a folder with a process."""

import re
from collections.abc import Iterator
from pathlib import Path

from meslab.base import home
from meslab.base.files import is_locked
from meslab.base.recordio import Json
from meslab.base.versioned_json import DamagedFileError, reading_versioned

VERSION = 1


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.id = path, path.name
        self.output = path / "output"
        self.kill_file = path / "kill"  # the job's process ends the job when this appears
        self.file = path / "job.json"

    def read(self) -> Json:
        """Returns the job's record. A damaged one reads as a lost job, which holds up no other."""
        try:
            with reading_versioned(self.file, VERSION, f"The job {self.id}") as data:
                _ = data["state"], data["job"]["command"], data["job"]["gpus"]
                return data
        except DamagedFileError:
            job, reason = {"command": [], "gpus": 0}, f"{self.file} is damaged."
            return {"state": "lost", "job": job, "exit_code": 1, "reason": reason}

    def has_process(self) -> bool:
        return is_locked(self.path / "lock")

    def move_to(self, parent: Path) -> None:
        parent.mkdir(exist_ok=True)
        self.path.rename(parent / self.id)


def job_folders(cluster: str) -> Iterator[JobFolder]:
    """Returns the folders of the jobs that have not been migrated, the oldest first."""
    paths = (file.parent for file in home.jobs_folder(cluster).glob("job-*/job.json"))
    return map(JobFolder, sorted(paths, key=lambda path: int(re.sub(r"\D", "", path.name) or 0)))


def migrated_folder(cluster: str) -> Path:
    """Returns where the folders are kept once the scheduler has their jobs."""
    return home.jobs_folder(cluster) / "migrated"
