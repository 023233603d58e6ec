"""Reads from a TaskInfo what both the command executor and the default executor need."""

from meslab.base.recordio import Json

DEFAULT_GRACE = 3.0


def first_status(task: Json) -> Json:
    """Returns the fields that each of a task's updates must have."""
    return {"task_id": task["task_id"]} | (check_status(task, {}) if "check" in task else {})


def check_status(task: Json, result: Json) -> Json:
    kind = task["check"]["type"]
    return {"check_status": {"type": kind, kind.lower(): result}}


def has_checks(task: Json) -> bool:
    return "check" in task or "health_check" in task


def role(task: Json) -> str:
    name: str = task["resources"][0].get("allocation_info", {}).get("role", "*")
    return name


def time_limit(task: Json) -> float:
    """Returns the task's max_completion_time in seconds, or 0."""
    return int(task.get("max_completion_time", {}).get("nanoseconds", 0)) / 1e9


def grace(*messages: Json) -> float:
    """Returns the grace period of the first of these KILL events or tasks that has one."""
    for message in messages:
        if period := message.get("kill_policy", {}).get("grace_period"):
            return int(period["nanoseconds"]) / 1e9
    return DEFAULT_GRACE


def wants_killing_state(framework: Json) -> bool:
    return {"type": "TASK_KILLING_STATE"} in framework.get("capabilities", [])
