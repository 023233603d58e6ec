"""Describes one task of a job to Mesos."""

from meslab.drivers.base import Harness
from meslab.jobs.job import Job
from meslab.jobs.placement import Amounts
from meslab.recordio import Json
from meslab.spec.resource import Resource
from meslab.spec.resource_json import to_json


def task_info(job: Job, index: int, amounts: Amounts, harness: Harness) -> Json:
    # Python buffers what it prints to a file or a pipe, and so would not stream.
    variables = {"MESLAB_TASK_INDEX": str(index), "PYTHONUNBUFFERED": "1"}
    return {
        "name": f"{job.command[0].rpartition('/')[2][:40]} #{index}",
        "resources": [to_json(Resource(name, value)) for name, value in amounts.items() if value],
        "command": {
            "shell": False,
            "value": harness.arguments[0],
            "arguments": harness.arguments,
            "environment": {"variables": [{"name": k, "value": v} for k, v in variables.items()]},
        },
        **harness.task_fields,
    }
