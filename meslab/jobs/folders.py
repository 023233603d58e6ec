"""Keeps track of the folders that detached jobs use, and releases each after its last job.

On Docker that removes a helper container, and on ssh and ec2 it fetches the job's results. As a
program, `folders CLUSTER` does so in the background until no folder is left.
"""

import fcntl
import sys
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress

from meslab.base import home
from meslab.base.background import start_in_background
from meslab.base.errors import MeslabError
from meslab.base.files import locked
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.base.versioned_json import DamagedFileError, reading_versioned, write_versioned
from meslab.drivers.registry import open_driver
from meslab.jobs.connection import SchedulerConnection
from meslab.jobs.submission import NoticeRecorder
from meslab.state.store import Store

VERSION = 1
_PAUSE = 5.0


class JobFolders:
    def __init__(self, cluster: str, connection: SchedulerConnection, reporter: Reporter) -> None:
        self._cluster, self._connection, self._reporter = cluster, connection, reporter
        self._folder = home.jobs_folder(cluster) / "folders"
        self._watcher_lock = self._folder / "watcher.lock"

    def lock(self) -> AbstractContextManager[None]:
        """Keeps folders from being released. A submission holds it until its job is stored."""
        path = home.state_folder() / "locks" / f".{self._cluster}.folders"
        return locked(path, self._reporter, "providing or fetching a job's folder")

    def record(self, folders: Mapping[str, Json], job_id: str | None) -> None:
        for name, folder in folders.items():
            self._folder.mkdir(exist_ok=True)
            write_versioned(
                self._folder / f"{name}.json", VERSION, {"job": job_id, "folder": folder}
            )

    def release_unused(self) -> bool:
        """Releases the folders whose jobs have ended. Returns False if that failed for any."""
        if not self._unused():
            return True
        with self.lock():
            return all([self._release(name) for name in self._unused()])  # noqa: C419

    def start_watcher(self) -> None:
        """Starts the background process, unless it runs already or there is no folder."""
        if self._names():
            # If it cannot be started, the next job command releases the folders.
            with suppress(OSError), self._watcher_lock.open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                start_in_background(__name__, self._cluster, pass_fds=[lock.fileno()])

    def watch(self) -> None:
        while True:
            with self.lock():  # a submission that follows then starts another watcher
                if not (names := self._names()):
                    self._watcher_lock.unlink(missing_ok=True)
                    return
            with suppress(MeslabError):
                for reply in self._connection.stream("folders", {"repeat": True}):
                    if not names or names - set(reply["in_use"]):
                        break
                    names = self._names()
                if self.release_unused():
                    continue
            time.sleep(_PAUSE if self._names() else 0)

    def _names(self) -> set[str]:
        return {path.stem for path in self._folder.glob("*.json")}

    def _unused(self) -> set[str]:
        if not (names := self._names()):
            return names
        return names - set(self._connection.ask("folders", repeat=False)[0]["in_use"])

    def _release(self, name: str) -> bool:
        path, recorder = self._folder / f"{name}.json", NoticeRecorder(self._reporter)
        if not (record := Store(self._cluster).read()):
            return False
        job_id, is_released = None, False
        try:
            with reading_versioned(path, VERSION, "A job's folder") as data:
                job_id, folder = data["job"], data["folder"]
            open_driver(record.driver, self._cluster, recorder).release_folder(folder)
            is_released = True
        except DamagedFileError:
            recorder.warn(f"{path} is damaged, so a job's folder stays until `meslab down`")
            is_released = True
        except MeslabError as error:
            recorder.warn(f"{error.cause} meslab will try again.")
        if is_released:
            path.unlink(missing_ok=True)
        for text in recorder.notices if job_id else ():
            self._connection.ask("add_notice", job=job_id, text=text)
        return is_released


def _main(cluster: str) -> None:
    if record := Store(cluster).read():
        driver = open_driver(record.driver, cluster)
        connection = SchedulerConnection(record.plan, driver, driver.reporter)
        JobFolders(cluster, connection, driver.reporter).watch()


if __name__ == "__main__":
    _main(sys.argv[1])
