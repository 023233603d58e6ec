"""The commands `jobs`, `wait` and `kill`."""

import shlex
import time
from dataclasses import asdict
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from meslab.base.errors import InputError, WaitTimeout
from meslab.cli import completion, options
from meslab.cli.console import say, show, show_json, show_table

if TYPE_CHECKING:
    from meslab.jobs.records import DetachedJob

_MAX_COMMAND_WIDTH = 60
_TIMED_OUT = 124

Jobs = Annotated[
    list[str], Argument(metavar="JOB...", help="Ids or numbers.", autocompletion=completion.jobs)
]


def jobs(
    job: Annotated[
        str | None, Argument(help="Show each task of this job.", autocompletion=completion.jobs)
    ] = None,
    with_runs: Annotated[bool, Option("--all", "-a", help="List foreground runs too.")] = False,
    state: Annotated[list[str] | None, Option(help="List only the jobs in this state.")] = None,
    name: options.Name = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """List the jobs that were submitted with `run --detach`, or the tasks of one job."""
    if job is not None and state:
        raise InputError("--state is for the list of jobs.", "Leave out the job or --state.")
    cluster = options.cluster_from(name)
    found = cluster.jobs(all=with_runs, state=state) if job is None else [cluster.job(job)]
    if as_json:
        show_json([asdict(each) for each in found] if job is None else asdict(found[0]))
    elif not found:
        which = f" that are {' or '.join(state)}" if state else ""
        say(f"There are no jobs{which}. `meslab run --detach` submits a job.")
    else:
        _show_jobs(found)
        if job is not None:
            _show_tasks(found[0])


def wait(
    jobs: Jobs,
    timeout: Annotated[str | None, Option(help="Stop waiting after this time, with 124.")] = None,
    name: options.Name = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Wait until jobs have ended, and exit as the first of them that failed."""
    cluster, seconds, started = (
        options.cluster_from(name),
        options.timeout_seconds(timeout),
        time.monotonic(),
    )
    ended = []
    for job in [cluster.job(each) for each in jobs]:  # first, so that a wrong id is refused at once
        left = None if seconds is None else max(seconds - (time.monotonic() - started), 0)
        try:
            ended.append(job if job.exit_code is not None else cluster.wait(job.id, left))
        except WaitTimeout:
            say(f"{job.id} has not ended after {timeout}. It goes on.")
            raise Exit(_TIMED_OUT) from None
    for job in ended:
        for text in job.notices:
            say(f"{job.id}: {text}")
        if job.exit_code:
            why = f" {job.reason}" if job.reason else ""
            say(f"{job.id} ended as {job.state}, with exit code {job.exit_code}.{why}")
    if as_json:
        show_json([asdict(job) for job in ended])
    raise Exit(next((job.exit_code for job in ended if job.exit_code), 0))


def kill(
    jobs: Jobs,
    name: options.Name = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Kill running jobs, or remove waiting jobs from the queue."""
    ended = options.cluster_from(name).kill_jobs(jobs)
    for job in ended:
        say(f"{job.id} is {job.state}.")
    if as_json:
        show_json([asdict(job) for job in ended] if ended[1:] else asdict(ended[0]))


def _show_jobs(found: "list[DetachedJob]") -> None:
    rows = []
    for job in found:
        command = " ".join(shlex.join(job.command).split())
        short = command[:_MAX_COMMAND_WIDTH] + "..." * (len(command) > _MAX_COMMAND_WIDTH)
        gpus = f"{job.count}x{job.gpus}" if job.count > 1 and job.gpus else job.gpus
        cells = (
            job.id,
            job.state,
            job.exit_code,
            gpus,
            job.agent,
            job.user,
            _elapsed(job),
            job.label,
        )
        rows.append([*map(_cell, cells), short])
    headings = ["JOB", "STATE", "EXIT", "GPUS", "AGENT", "USER", "ELAPSED", "LABEL", "COMMAND"]
    show_table(headings, rows)
    for job in found:
        for text in filter(None, [job.reason, *job.notices]):
            show(f"{job.id}: {text}")


def _show_tasks(job: "DetachedJob") -> None:
    rows = []
    for task in job.tasks:
        cells = task.index, task.state, task.exit_code, task.agent, ",".join(task.cards) or None
        rows.append([*map(_cell, cells), task.reason or ""])
    show("")
    show_table(["TASK", "STATE", "EXIT", "AGENT", "CARDS", "REASON"], rows)


def _cell(value: object) -> str:
    return "-" if value is None else str(value)


def _elapsed(job: "DetachedJob") -> str | None:
    """Returns how long the job has run, as H:MM:SS."""
    if not job.started:
        return None
    end = datetime.fromisoformat(job.ended) if job.ended else datetime.now(timezone.utc)
    seconds = max(round((end - datetime.fromisoformat(job.started)).total_seconds()), 0)
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
