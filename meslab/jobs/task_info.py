"""Describes one task of a job to Mesos."""

from meslab.jobs.job import Job
from meslab.jobs.placement import Amounts
from meslab.labels import ENFORCE_MEMORY
from meslab.recordio import Json
from meslab.spec.resource import Resource
from meslab.spec.resource_json import to_json


def task_info(job: Job, index: int, amounts: Amounts, workdir: str | None) -> Json:
    # Python buffers what it prints to a file or a pipe, and so would not stream.
    variables = {"MESLAB_TASK_INDEX": str(index), "PYTHONUNBUFFERED": "1"}
    arguments = _arguments(job, workdir)
    return {
        "name": f"{job.command[0].rpartition('/')[2][:40]} #{index}",
        "resources": [to_json(Resource(name, value)) for name, value in amounts.items() if value],
        "labels": {"labels": [{"key": ENFORCE_MEMORY}]},
        "command": {
            "shell": False,
            "value": arguments[0],
            "arguments": arguments,
            "environment": {"variables": [{"name": k, "value": v} for k, v in variables.items()]},
        },
    }


def _arguments(job: Job, workdir: str | None) -> list[str]:
    """The user's words only ever stand as arguments, never inside a script.

    The user's variables go through env(1): a shell drops or changes some names, and in the task's
    own environment they would reach Mesos's executor as well.
    """
    command = list(job.command)
    if "=" in command[0]:  # which env would take for one more variable
        command = ["/bin/sh", "-c", 'exec "$@"', "sh", *command]
    command = ["/usr/bin/env", "--", *(f"{k}={v}" for k, v in job.env.items()), *command]
    if workdir is None:
        return command
    return ["/bin/sh", "-c", 'cd -- "$1" && shift && exec "$@"', "sh", workdir, *command]
