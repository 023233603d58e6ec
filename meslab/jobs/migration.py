"""Moves the jobs of version 1 of the format into the scheduler's queue, under their own ids.

A job that still has its process is left to that process, and is only listed until it has ended.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from meslab.base import home
from meslab.base.errors import InputError, MeslabError
from meslab.base.files import locked
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.jobs.folder_format import JobFolder, job_folders, migrated_folder
from meslab.jobs.request import Request
from meslab.jobs.scheduler.model import KILLED, JobStatus, Outcome

if TYPE_CHECKING:
    from meslab.jobs.queue import JobQueue


def migrate(queue: "JobQueue", kill: Collection[str] = ()) -> None:
    """Migrates what can be migrated now. The jobs whose ids are in `kill` are ended."""
    # The earlier release's processes take the same lock before they start a job.
    lock = home.state_folder() / "locks" / f".{queue.cluster}.jobs"
    with locked(lock, Reporter(), "changing the jobs"):
        is_held_up = False
        for folder in job_folders(queue.cluster):
            if folder.id in kill:
                folder.kill_file.touch()
            has_process, data = folder.has_process(), folder.read()
            if has_process and data.get("exit_code") is None:
                _store_for_listing(queue, folder, data)
                is_held_up |= data["state"] == "waiting" or bool(data.get("has_more"))
            elif outcome := _outcome(folder, data):
                _list_ended(queue, folder, data, outcome)
            elif is_held_up or not _resubmit(queue, folder, data):
                _store_for_listing(queue, folder, data | {"state": "queued"})
                is_held_up = True


def _outcome(folder: JobFolder, data: Json) -> Outcome | None:
    """Returns how a job without a process has ended, or None if it has not begun."""
    if data.get("exit_code") is not None:
        return Outcome(data["state"], data["exit_code"], data.get("reason"))
    if data["state"] == "running":
        return Outcome("lost", 1, "The job's background process on this machine died.")
    if folder.kill_file.exists():
        return Outcome("killed", KILLED, "The job never started.")
    return None


def _resubmit(queue: "JobQueue", folder: JobFolder, data: Json) -> bool:
    """Hands a job that has not begun to the scheduler. Returns False if the cluster is down."""
    try:
        request = _request(data)
        if request.workdir and not request.workdir.is_dir():
            raise InputError(f"--workdir: {request.workdir} is not a folder.")
        queue.submit(request, as_job=folder.id)
    except InputError as error:
        _list_ended(queue, folder, data, Outcome("failed", 1, error.cause))
    except MeslabError:
        return False
    else:
        folder.output.unlink(missing_ok=True)  # which is empty
        folder.move_to(migrated_folder(queue.cluster))
    return True


def stored_request(cluster: str, job_id: str) -> Request | None:
    """Returns what a migrated job asked for, unless its record is missing or damaged."""
    with suppress(FileNotFoundError, KeyError, InputError):
        return _request(JobFolder(migrated_folder(cluster) / job_id).read())
    return None


def _request(data: Json) -> Request:
    given = {key: data[key] for key in ("job", "workdir", "image")}
    return Request.from_json(given | {"path": data.get("path", os.defpath)})


def _list_ended(queue: "JobQueue", folder: JobFolder, data: Json, outcome: Outcome) -> None:
    _store_for_listing(queue, folder, data | outcome._asdict(), outcome)
    folder.move_to(migrated_folder(queue.cluster))


def _store_for_listing(
    queue: "JobQueue", folder: JobFolder, data: Json, outcome: Outcome | None = None
) -> None:
    agents = data["agent"].split(", ") if data.get("agent") else []
    status = JobStatus(None, data["state"], data.get("exit_code"), data.get("reason"), agents)
    status.unlaunched = outcome  # the format has no outcome for each task
    summary = {key: data["job"][key] for key in ("command", "gpus")}
    summary |= {"count": data["job"].get("count", 1), "priority": 0}
    summary |= dict.fromkeys(("label", "user", "indices"))
    queue.connection.ask(
        "add_earlier_job", job_id=folder.id, status=status.to_json(), summary=summary
    )
