"""Releases each folder that the driver provides, after the last job that uses it.

On Docker that removes a helper container, and on ssh and ec2 it fetches the job's results. As a
program, `folders CLUSTER` does so in the background until no folder is left.
"""

import fcntl
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace

from meslab.base import home
from meslab.base.background import start_in_background
from meslab.base.errors import DriverDownError, MeslabError
from meslab.base.files import locked
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.base.versioned_json import DamagedFileError
from meslab.base.waiting import attempts
from meslab.drivers.interface import Driver
from meslab.drivers.optional import Billed
from meslab.drivers.registry import open_driver
from meslab.jobs.connection import SchedulerConnection
from meslab.jobs.folder_records import FolderRecord, FolderRecords
from meslab.jobs.scheduler.model import Submission
from meslab.jobs.submission import NoticeRecorder
from meslab.state.store import Store

_PAUSE = 5.0
_MAX_WAIT = 300.0
"""How long a foreground run waits for hosts that have its results, and do not answer."""


class JobFolders:
    def __init__(self, cluster: str, connection: SchedulerConnection, reporter: Reporter) -> None:
        self._cluster, self._connection, self._reporter = cluster, connection, reporter
        self._records = FolderRecords(cluster)
        self._watcher_lock = self._records.folder / "watcher.lock"

    def lock(self) -> AbstractContextManager[None]:
        return release_lock(self._cluster, self._reporter)

    def record(self, folders: Mapping[str, Json], job_id: str | None) -> None:
        self._records.add(folders, job_id)

    @contextmanager
    def for_run(self, submission: Submission, driver: Driver) -> Iterator[Submission]:
        """Records a foreground run's folders, and releases them after the block.

        Yields the submission for the scheduler, which needs only the folders' names. Whatever this
        process fails to release, a later command or the background process does.
        """
        if not (folders := submission.command.folders):
            yield submission
            return
        command = replace(submission.command, folders={name: {} for name in folders})
        try:
            with self._records.holding(folders, submission.token) as records:
                try:
                    yield replace(submission, command=command)
                except BaseException:
                    self._release_after_failure(records, driver)
                    raise
                self._release_patiently(records, driver)
        finally:
            self.start_watcher()

    def release_unused(self) -> bool:
        """Releases the folders whose jobs have ended. Returns False if that failed for any."""
        if not self._unused():
            return True
        with self.lock():
            return all([self._release(record) for record in self._unused()])  # noqa: C419

    def in_use(self) -> set[str]:
        """Returns the names of the folders that unfinished jobs use."""
        if not self._connection.exists():
            return set()
        return set(self._connection.ask("folders", repeat=False)[0]["in_use"])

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
                has_queue = self._connection.exists()
                replies = self._connection.stream("folders", {"repeat": True}) if has_queue else ()
                for reply in replies:
                    if not names or names - set(reply["in_use"]):
                        break
                    names = self._names()
                if self.release_unused():
                    continue
            time.sleep(_PAUSE if self._names() else 0)

    def _names(self) -> set[str]:
        return {record.name for record in self._records.not_held()}

    def _unused(self) -> list[FolderRecord]:
        if not (records := self._records.not_held()):
            return []
        in_use = self.in_use()
        return [record for record in records if record.name not in in_use]

    def _release(self, record: FolderRecord) -> bool:
        recorder = NoticeRecorder(self._reporter)
        if not (stored := Store(self._cluster).read()):
            return False
        job, driver = None, open_driver(stored.driver, self._cluster, recorder)
        try:
            job, folder = record.read()
            driver.release_folder(folder)
            record.delete()
        except FileNotFoundError:  # its run has released it meanwhile
            pass
        except DamagedFileError:
            recorder.warn(f"{record.path} is damaged, so a job's folder stays until `meslab down`")
            record.delete()
        except MeslabError as error:
            recorder.warn(f"{error.cause} {retry_advice(driver)}")
        for text in recorder.notices if job else ():
            with suppress(MeslabError):  # the job may be pruned, or a run that was never queued
                self._connection.ask("add_notice", job=job, text=text)
        return not record.path.exists()

    def _release_after_failure(self, records: list[FolderRecord], driver: Driver) -> None:
        """Makes one attempt, and only warns, so that the run's own error is not hidden."""
        try:
            in_use = self.in_use()
        except MeslabError:
            in_use = {record.name for record in records}
        for record in records:
            if record.name not in in_use:
                self._release(record)
            elif record.path.exists():
                self._reporter.warn(
                    f"the job's results are still on the hosts. {retry_advice(driver)}"
                )

    def _release_patiently(self, records: list[FolderRecord], driver: Driver) -> None:
        """Waits for hosts that do not answer. Raises MeslabError if any folder is left."""
        problems: dict[FolderRecord, MeslabError] = {}
        for attempt in attempts(_MAX_WAIT, pause=1):
            for record in records:
                try:
                    with self.lock():  # `down` may be fetching the same files
                        driver.release_folder(record.read()[1])
                        record.delete()
                    problems.pop(record, None)
                except FileNotFoundError:  # the cluster has been removed
                    problems.pop(record, None)
                except MeslabError as error:
                    problems[record] = error
            records = [each for each in problems if isinstance(problems[each], DriverDownError)]
            if not records or self._connection.is_past_deadline():
                break
            if not attempt:
                self._reporter.note(f"{problems[records[0]].cause} Waiting for the host.")
        if problems:
            causes = "\n".join(error.cause for error in problems.values())
            raise MeslabError(causes, retry_advice(driver))


def release_lock(cluster: str, reporter: Reporter) -> AbstractContextManager[None]:
    """Keeps folders from being released. A submission holds it until its job is stored."""
    path = home.state_folder() / "locks" / f".{cluster}.folders"
    return locked(path, reporter, "providing or fetching a job's folder")


def retry_advice(driver: Driver) -> str:
    """Returns what to tell a user whose results could not be fetched."""
    if isinstance(driver, Billed):
        return "If the instances have stopped, `meslab up` starts them and brings the results back."
    return "meslab will try again."


def _main(cluster: str) -> None:
    if record := Store(cluster).read():
        driver = open_driver(record.driver, cluster)
        connection = SchedulerConnection(record.plan, driver, driver.reporter)
        JobFolders(cluster, connection, driver.reporter).watch()


if __name__ == "__main__":
    _main(sys.argv[1])
