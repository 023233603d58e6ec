"""Asks agents about tasks directly, for when the master is lost or cannot know. These block."""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import Literal

from meslab.base.errors import MeslabError
from meslab.clients.endpoint import Endpoint
from meslab.jobs.scheduler.model import TaskRecord

Fate = Literal["known", "never launched", "lost"]

_ALIVE = ("pending_tasks", "queued_tasks", "launched_tasks")
_SIGTERM = 15


def fate_of(agent: Endpoint, task: TaskRecord) -> Fate:
    """Returns what became of a task that the master does not know."""
    answer = agent.operator("GET_TASKS")
    lists = {name: {each["task_id"]["value"] for each in tasks} for name, tasks in answer.items()}
    if any(task.id in lists.get(name, ()) for name in (*_ALIVE, "terminated_tasks")):
        return "known"  # its status updates come once the agent has rejoined the master
    uptime = agent.get("/metrics/snapshot").get("slave/uptime_secs", 0)
    would_remember = uptime > time.time() - task.started
    is_new = task.state == "starting" and task.id not in lists.get("completed_tasks", ())
    return "never launched" if is_new and would_remember else "lost"


def end_lingering(agent: Endpoint, task_ids: Collection[str], framework_id: str) -> set[str]:
    """Returns the tasks that still run. Those of an earlier framework get SIGTERM."""
    lists = agent.operator("GET_TASKS")
    alive = (task for name in _ALIVE for task in lists.get(name, []))
    running = [task for task in alive if task["task_id"]["value"] in task_ids]
    for task in running:
        if (owner := task["framework_id"]["value"]) != framework_id:
            kill_executors(agent, owner, [task.get("executor_id", task["task_id"])["value"]])
    return {task["task_id"]["value"] for task in running}


def kill_executors(agent: Endpoint, framework_id: str, executor_ids: Collection[str]) -> None:
    """Sends SIGTERM to the executors' containers, if the agent answers."""
    with suppress(MeslabError):
        for each in agent.operator("GET_CONTAINERS").get("containers", []):
            is_ours = each.get("framework_id", {}).get("value") == framework_id
            if is_ours and each["executor_id"]["value"] in executor_ids:
                call = {"container_id": each["container_id"], "signal": _SIGTERM}
                agent.operator("KILL_CONTAINER", call)
