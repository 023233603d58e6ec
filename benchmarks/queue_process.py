"""Finds the process of a local cluster's scheduler."""

from contextlib import suppress

import psutil

from meslab.base import home


def scheduler_of(cluster: str) -> psutil.Process | None:
    """Returns the scheduler's process, or None if no scheduler is running."""
    lock = home.jobs_folder(cluster) / "queue" / "lock"
    with suppress(FileNotFoundError, ValueError, psutil.Error):
        process = psutil.Process(int(lock.read_text()))
        # The file outlives the scheduler, whose id another process may have by now.
        if any(each.path == str(lock) for each in process.open_files()):
            return process
    return None
