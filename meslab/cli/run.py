"""The commands `run` and `retry`."""

import fcntl
import os
import signal
import stat
import termios
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer
from typer import Argument, Option

from meslab.base.errors import InputError
from meslab.base.wording import named
from meslab.cli import completion, options, parent_spec
from meslab.cli.command_line import hide_values
from meslab.cli.console import say, show, show_json

if TYPE_CHECKING:
    from meslab.jobs.job import RunResult
    from meslab.jobs.records import DetachedJob
    from meslab.jobs.request import Options

_DEFAULT = "Default: the same share of the agent as the task has of its GPUs."


Gpus = Annotated[int | None, options.gpus_option("GPUs for the task. Default: none.")]
Cpus = Annotated[float | None, Option(help=f"CPUs for the task. {_DEFAULT}")]
Mem = Annotated[str | None, Option(help=f"Memory, such as 512 (MB) or 4G. {_DEFAULT}")]
Resources = Annotated[
    list[str] | None, Option(help="Other resources. fpgas:1 takes one item of a set.")
]
Constraints = Annotated[
    list[str] | None, Option(help="KEY:VALUE, an attribute that the agent must have.")
]
Role = Annotated[str | None, Option(help="Also use this role's reserved resources.")]
Env = Annotated[
    list[str] | None, Option("--env", "-e", help="Set NAME=VALUE, or pass on your NAME.")
]
Workdir = Annotated[Path | None, Option(help="Run in this folder of your machine.")]
Mounts = Annotated[list[str] | None, Option(help="A folder for the task: SOURCE[:TARGET][:ro].")]
Image = Annotated[str | None, Option(help="Run in this Docker image.")]
Timeout = Annotated[
    str | None, Option(help="The time limit, including waiting, such as 90, 5m or 2h.")
]
Grace = Annotated[str | None, Option(help="The time between SIGTERM and SIGKILL. Default: 3s.")]
Label = Annotated[str | None, Option(help="A name for the job in `jobs` and `top`.")]
Priority = Annotated[int | None, Option(help="Jobs with a higher number go first. Default: 0.")]
Retries = Annotated[int | None, Option(help="Run a failed task again, up to this many times.")]
After = Annotated[
    list[str] | None,
    Option(help="Start once this job has finished well.", autocompletion=completion.jobs),
]


def run(
    command: Annotated[list[str], Argument(metavar="COMMAND", help="The command to run.")],
    gpus: Gpus = None,
    cpus: Cpus = None,
    mem: Mem = None,
    resources: Resources = None,
    constraint: Constraints = None,
    role: Role = None,
    env: Env = None,
    workdir: Workdir = None,
    mount: Mounts = None,
    image: Image = None,
    count: Annotated[int, Option(help="Run this many tasks, as many at once as fit.")] = 1,
    gang: Annotated[bool, Option("--gang", help="Start all tasks of --count, or none.")] = False,
    timeout: Timeout = None,
    grace: Grace = None,
    label: Label = None,
    priority: Priority = None,
    retries: Retries = None,
    after: After = None,
    interactive: Annotated[bool, Option("--interactive", "-i", help="Pass on stdin.")] = False,
    tty: Annotated[bool, Option("--tty", "-t", help="Give the task a terminal.")] = False,
    detach: Annotated[bool, Option("--detach", "-d", help="Queue a job; print its id.")] = False,
    name: options.Name = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Run a command as a Mesos task, stream its output, and exit with its status."""
    request = _given_options(locals())
    request["gang"] = gang
    if detach and (interactive or tty):
        raise InputError("A detached job has no stdin and no terminal.", "Leave out -i and -t.")
    from meslab.lifecycle.jobs import start_queue_early

    start_queue_early(name := parent_spec.cluster_name(name))
    cluster = options.cluster_from(name)
    if detach:
        _show_id(cluster.submit(command, count=count, **request), as_json)
        return
    if not interactive and _has_piped_input():
        say("The task does not get the input that is piped to `meslab run`. To pass it on, add -i.")
    # Python aborts if a thread holds the lock of sys.stdout.buffer at exit, so open new files.
    stdout, stderr = (None if as_json else os.fdopen(fd, "wb", closefd=False) for fd in (1, 2))
    stdin = os.fdopen(0, "rb", closefd=False) if interactive else None
    try:
        results = cluster.run_many(
            command, count=count, stdin=stdin, stdout=stdout, stderr=stderr, tty=tty, **request
        )
    except BrokenPipeError:
        raise typer.Exit(128 + signal.SIGPIPE) from None
    exit_code = next((result.exit_code for result in results if result.exit_code), 0)
    if as_json:
        show_json({"exit_code": exit_code, "tasks": [asdict(result) for result in results]})
    _explain_failures(results)
    raise typer.Exit(exit_code)


def retry(
    job: Annotated[str, Argument(help=options.JOB_HELP, autocompletion=completion.jobs)],
    gpus: Gpus = None,
    cpus: Cpus = None,
    mem: Mem = None,
    resources: Resources = None,
    constraint: Constraints = None,
    role: Role = None,
    env: Env = None,
    workdir: Workdir = None,
    mount: Mounts = None,
    image: Image = None,
    timeout: Timeout = None,
    grace: Grace = None,
    label: Label = None,
    priority: Priority = None,
    retries: Retries = None,
    after: After = None,
    name: options.Name = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Queue a job's failed tasks as a new job, and print its id. Options not given are kept."""
    changes = _given_options(locals())
    _show_id(options.cluster_from(name).retry(job, **changes), as_json)


def _given_options(given: dict[str, Any]) -> "Options":
    """Returns the library's options for those of the command line that were given."""
    hide_values(given["env"] or [])
    plain = "gpus", "cpus", "role", "workdir", "image", "label", "priority", "retries"
    found = {key: given[key] for key in plain} | {
        "mem": _megabytes(given["mem"]),
        "resources": "\n".join(given["resources"] or []) or None,
        "constraints": _constraints(given["constraint"] or []) or None,
        "env": dict(map(_variable, given["env"] or [])) or None,
        "mounts": given["mount"] or None,
        "after": given["after"] or None,
        "timeout": options.timeout_seconds(given["timeout"]),
        "grace": options.timeout_seconds(given["grace"], "--grace"),
    }
    return cast("Options", {key: value for key, value in found.items() if value is not None})


def _show_id(job: "DetachedJob", as_json: bool) -> None:
    if as_json:
        show_json(asdict(job))
    else:
        show(job.id)


def _has_piped_input() -> bool:
    """Returns whether stdin is a pipe or a file that has data. Many callers leave an empty pipe."""
    with suppress(OSError):
        status = os.fstat(0)
        if stat.S_ISREG(status.st_mode):
            return status.st_size > os.lseek(0, 0, os.SEEK_CUR)
        if stat.S_ISFIFO(status.st_mode):
            return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def _explain_failures(results: "list[RunResult]") -> None:
    """Prints each reason for a failure once, with the indexes of the tasks that it ended."""
    indexes = defaultdict(list)
    for index, result in enumerate(results):
        if result.reason or (result.exit_code and len(results) > 1):
            reason = result.reason or f"The command exited with status {result.exit_code}."
            indexes[reason].append(index)
    for reason, failed in indexes.items():
        tasks = named("Task", list(map(str, failed)))
        say(reason, "Task failed" if len(results) == 1 else f"{tasks} failed", "red")


def _constraints(texts: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, colon, value in (text.partition(":") for text in texts):
        if not colon or not key.strip() or not value.strip():
            raise InputError(f"--constraint: {key + colon + value!r} is not KEY:VALUE.")
        if found.setdefault(key.strip(), value.strip()) != value.strip():
            raise InputError(f"--constraint: no agent can have two values of {key}.")
    return found


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise InputError(f"--env: {name} is not set in your environment.", "Write NAME=VALUE.")
    return name, value if equals else os.environ[name]


def _megabytes(text: str | None) -> float | None:
    if text is None:
        return None
    from meslab.spec.resources import megabytes

    size = megabytes(text if text[-1:].isalpha() else f"{text}M")
    if size is None:
        raise InputError(f"--mem: {text!r} is not a size.", "Give a size such as 512M or 4G.")
    return size
