"""Finds and removes the ended jobs that nothing refers to, for `meslab prune`."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress

from meslab.jobs.scheduler.database import JobRow
from meslab.jobs.scheduler.outputs import OutputStore
from meslab.jobs.scheduler.table import JobTable


def old_jobs(
    table: JobTable,
    outputs: OutputStore,
    min_age: float,
    max_client_absence: float,
    kept_folders: Collection[str],
) -> dict[str, int]:
    """Returns the bytes that each job takes which may be removed, by its id."""
    sizes, now, found = table.database.sizes(), time.time(), {}
    for job_id, path in outputs.files():
        with suppress(FileNotFoundError):  # another thread removes the file of a silent task
            sizes[job_id] = sizes.get(job_id, 0) + path.stat().st_size
    for row in _removable(table):
        # A client that comes back submits its run again, and only the run's token stops that.
        limit = min_age if row.id.startswith("job-") else max(min_age, max_client_absence)
        is_old = not limit or now - (row.status.ended or 0) >= limit
        if is_old and not set(row.summary["folders"]) & set(kept_folders):
            found[row.id] = sizes[row.id]
    return found


def remove_jobs(table: JobTable, outputs: OutputStore, job_ids: Collection[str]) -> None:
    """Removes those of the jobs that nothing refers to by now."""
    wanted = set(job_ids)
    rows = {row.id: row for row in _removable(table) if row.id in wanted}
    # The output goes first, since on a full disk the database needs that space to delete rows.
    for job_id, path in outputs.files():
        if job_id in rows:
            path.unlink()
    table.commit()
    table.database.remove(list(rows.values()))


def _removable(table: JobTable) -> Iterator[JobRow]:
    """Yields the ended jobs, except those that an unfinished job names in --after."""
    named = {each for job_id in table.jobs for each in table.row(job_id).summary["after"]}
    position: int | None = 0
    while position is not None:
        rows, position = table.page(position, None, with_runs=True)
        for row in rows:
            is_needed = row.id in table.jobs or row.id in named or row.id in table.followers
            if row.token and not is_needed:
                yield row
