"""Turns a request into what the scheduler runs, and provides the job's folders."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from meslab.base.reporter import Reporter
from meslab.drivers.interface import Command, Driver, TaskCommand
from meslab.jobs.job import Job
from meslab.jobs.request import Request
from meslab.jobs.scheduler.model import Submission
from meslab.plan.model import Plan


@contextmanager
def submission_for(
    request: Request,
    job: Job,
    plan: Plan,
    driver: Driver,
    *,
    detached: bool = False,
    reads_stdin: bool = False,
    terminal: tuple[int, int] | None = None,
) -> Iterator[Submission]:
    """Yields the submission. `job` is the request's job with its eligible agents."""
    variables = {"TERM": os.environ.get("TERM", "xterm")} if terminal else {}
    command = Command(
        job.command,
        variables | dict(job.env),
        request.workdir,
        request.image,
        request.mounts,
        request.path,
        detached,
        reads_stdin,
        terminal,
    )
    with driver.task_command(plan, command) as task_command:
        yield new_submission(
            request, replace(job, needs_full_memory=detached), task_command, detached
        )


def new_submission(
    request: Request | None, job: Job, command: TaskCommand, detached: bool = False
) -> Submission:
    """Returns a submission in this user's name. Without a `request`, it cannot be retried."""
    user, token = str(os.getuid()), os.urandom(16).hex()
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    asked, indices = (request.to_json(), request.indices) if request else ({}, None)
    return Submission(job, command, asked, user, detached, token, indices)


class NoticeRecorder(Reporter):
    """Collects warnings, to keep them with a job, and passes everything on to another reporter."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self.notices: list[str] = []

    def note(self, text: str) -> None:
        self._reporter.note(text)

    def warn(self, text: str) -> None:
        self.notices.append(f"Warning: {text}")
        self._reporter.warn(text)
