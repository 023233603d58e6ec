"""Fetches the results that jobs have left on remote hosts. Without any, it loads no queue code."""

from contextlib import suppress

from meslab.base.errors import MeslabError
from meslab.base.reporter import Reporter
from meslab.base.versioned_json import DamagedFileError
from meslab.drivers.hosts.hosts_file import HostsFile
from meslab.drivers.interface import Driver
from meslab.drivers.optional import Billed, RemoteHosts
from meslab.drivers.registry import open_driver
from meslab.jobs.folder_records import FolderRecord, FolderRecords
from meslab.plan.model import Plan
from meslab.state.store import Store


def fetch_results(name: str, reporter: Reporter) -> list[str]:
    """Fetches all that jobs have written in their copies of folders, before the hosts are lost.

    A job that has not ended keeps its copy. Returns a sentence for each copy that was not fetched.
    """
    records = FolderRecords(name)
    if not records.all() or not (hosts := HostsFile(name).read()):
        return []
    from meslab.jobs.folders import release_lock, retry_advice

    driver, problems = open_driver(hosts.driver, name, reporter), []
    assert isinstance(driver, RemoteHosts)
    reporter.note("Fetching the results of jobs from the hosts.")
    with release_lock(name, reporter):
        unused = _unused_folders(driver)
        for record in records.all():
            try:
                if record.name in unused:
                    driver.release_folder(record.read()[1])
                    record.delete()
                else:
                    _fetch_so_far(record, driver)
            except FileNotFoundError:  # its run has released it meanwhile
                pass
            except DamagedFileError:
                problems.append(f"{record.path} is damaged, so a job's results cannot be fetched.")
            except MeslabError as error:
                advice = f" {retry_advice(driver)}" if isinstance(driver, Billed) else ""
                problems.append(error.cause + advice)
    return problems


def _fetch_so_far(record: FolderRecord, driver: RemoteHosts) -> None:
    """Fetches an unfinished job's results, and stores in its record which files were written."""
    job, folder = record.read()
    try:
        driver.fetch_folder(folder)
    finally:
        if record.path.exists():  # its run may have released it meanwhile
            record.write(job, folder)


def fetch_results_of_ended_jobs(plan: Plan, driver: Driver) -> None:
    """Fetches the results that an earlier command could not. A failure only warns."""
    if isinstance(driver, RemoteHosts) and FolderRecords(driver.cluster).not_held():
        from meslab.jobs.connection import SchedulerConnection
        from meslab.jobs.folders import JobFolders, retry_advice

        reporter = driver.reporter
        folders = JobFolders(driver.cluster, SchedulerConnection(plan, driver, reporter), reporter)
        try:
            folders.release_unused()
        except MeslabError as error:
            reporter.warn(
                f"jobs may have results on the hosts, which cannot be fetched now: {error.cause} "
                f"{retry_advice(driver)}"
            )


def _unused_folders(driver: Driver) -> set[str]:
    """Returns the names of the folders that no job uses. If the queue does not answer, none is."""
    from meslab.jobs.connection import SchedulerConnection
    from meslab.jobs.folders import JobFolders

    names = {record.name for record in FolderRecords(driver.cluster).not_held()}
    with suppress(MeslabError):
        if stored := Store(driver.cluster).read():
            connection = SchedulerConnection(stored.plan, driver, driver.reporter)
            return names - JobFolders(driver.cluster, connection, driver.reporter).in_use()
    return set()
