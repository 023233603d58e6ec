"""Describes a task twice: as the scheduler's record, and as a TaskInfo for Mesos."""

import json
import time
import zlib
from base64 import b64encode

from meslab.base.recordio import Json
from meslab.clients.sandbox import DISPATCHER, sandbox_of
from meslab.jobs.scheduler.allocation import Assignment
from meslab.jobs.scheduler.model import TaskRecord
from meslab.jobs.scheduler.queued_job import QueuedJob
from meslab.spec.values import format_value


def next_task(job: QueuedJob, assignment: Assignment, framework_id: str) -> tuple[TaskRecord, Json]:
    """Takes the job's next pending task, and returns its record and its TaskInfo."""
    attempt, agent = job.take_attempt(), assignment.agent
    cards = assignment.variables.get("CUDA_VISIBLE_DEVICES", "")
    task = TaskRecord(
        job=job.id,
        index=attempt.task,
        attempt=attempt.number,
        failures=attempt.failures,
        agent=agent.name,
        agent_id=agent.id,
        address=list(agent.address),
        sandbox="",
        executor_id="",
        amounts=assignment.amounts,
        cards=cards.split(",") if cards else [],
        started=time.time(),
    )
    task.executor_id = _dispatcher_id(job) or task.id
    task.sandbox = sandbox_of(framework_id, task.executor_id, task.id)
    return task, _task_info(job, task, assignment)


def _dispatcher_id(job: QueuedJob) -> str | None:
    if not (command := job.submission.command.dispatcher):
        return None
    # Foreground runs have a dispatcher of their own, which is killed if the master is lost.
    kind = "jobs" if job.is_detached else "runs"
    # Mesos refuses one id for two commands, and each installation of meslab has its own command.
    return f"{DISPATCHER}-{kind}-{zlib.crc32(json.dumps(command).encode()):08x}"


def _task_info(queued: QueuedJob, task: TaskRecord, assignment: Assignment) -> Json:
    job, task_command = queued.job, queued.submission.command
    variables = {
        "MESLAB_TASK_INDEX": str(task.index),
        "MESLAB_MEM": format_value(float(assignment.amounts["mem"])),
        "PYTHONUNBUFFERED": "1",  # Python buffers what it prints to a file or a pipe
        **task_command.variables,
        **assignment.variables,
    }
    listed = [{"name": name, "value": value} for name, value in variables.items()]
    command = _command_info(task_command.arguments) | {"environment": {"variables": listed}}
    fields: Json = {"command": command}
    if task_command.dispatcher:
        executor = {
            "executor_id": {"value": task.executor_id},
            "command": _command_info(task_command.dispatcher),
        }
        fields = {"executor": executor, "data": b64encode(json.dumps(command).encode()).decode()}
    texts = {"job": queued.id, "user": queued.submission.user, "label": job.label}
    labels = [{"key": f"meslab.{key}", "value": text} for key, text in texts.items() if text]
    labels += task_command.task_fields.get("labels", {}).get("labels", [])
    return {
        "name": f"{job.command[0].rpartition('/')[2][:40]} #{task.index}",
        "task_id": {"value": task.id},
        "agent_id": {"value": task.agent_id},
        "resources": assignment.resources,
        "kill_policy": {"grace_period": {"nanoseconds": int(job.grace * 1e9)}},
        **fields,
        **task_command.task_fields,
        "labels": {"labels": labels},
    }


def _command_info(arguments: list[str]) -> Json:
    return {"shell": False, "value": arguments[0], "arguments": arguments}
