"""Ends the tasks on agents that are about to stop, so that each gets SIGTERM and its grace period.

Mesos's own DRAIN_AGENT is not used: an agent stays in that state, and gets no tasks, for as long as
any framework leaves an update unacknowledged.
"""

import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http import HTTPStatus

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.clients.endpoint import Endpoint, RefusedError
from meslab.clients.marathon import Marathon
from meslab.clients.master import registered_agents
from meslab.lifecycle.faults import Faults
from meslab.lifecycle.work import open_marathon
from meslab.plan.model import PlannedNode

_KILL_MARGIN = 20.0  # the seconds after a task's grace period in which Marathon must have ended it
_POLL = 0.2
_POD_TASK = re.compile(r"((.+)\.instance-[0-9a-f-]{36})\.(?!_app\b)")


def stop_gently(faults: Faults, nodes: Sequence[PlannedNode], agents: Collection[str]) -> None:
    """Ends Marathon's tasks on these agents, then stops the nodes, masters and ZooKeeper last."""
    last = [node for node in nodes if node.role in ("master", "zookeeper")]
    with _apps_ended_on(faults, agents):
        faults.driver.stop([node for node in nodes if node not in last], gently=True)
    faults.driver.stop(last, gently=True)


@contextmanager
def _apps_ended_on(faults: Faults, agents: Collection[str]) -> Iterator[None]:
    """Has Marathon end its tasks on these agents, and launch none there until the block ends.

    Marathon then knows that its persistent volumes are free, even if their agent gets a new id.
    """
    try:
        try:
            if agents and (marathon := open_marathon(faults)):
                with closing(marathon), closing(faults.leader()) as master:
                    _end_apps(faults, master, marathon, agents)
        except MeslabError as error:
            faults.driver.reporter.warn(f"Marathon's tasks end without SIGTERM: {error.cause}")
        yield
    finally:
        with suppress(MeslabError):  # the next `up` tries again
            reactivate_agents(faults)


def reactivate_agents(faults: Faults) -> None:
    """Reactivates the agents that `apps_ended_on` has deactivated."""
    if not faults.record.deactivated:
        return
    with closing(faults.leader()) as master:
        for agent_id in faults.record.deactivated:
            with suppress(RefusedError):  # the agent is active already, or has been removed
                master.operator("REACTIVATE_AGENT", {"agent_id": {"value": agent_id}})
    faults.save(replace(faults.record, deactivated=[]))


def forget_tasks_on(marathon: Marathon, agent_ids: Collection[str]) -> None:
    """Has Marathon give up its tasks and volumes on agents that are gone, and start anew."""
    tasks = (task for app in marathon.apps() for task in app.get("tasks", []))
    if ids := [task["id"] for task in tasks if task.get("slaveId") in agent_ids]:
        marathon.send("POST", "/v2/tasks/delete?wipe=true", {"ids": ids})
    for pod in marathon.pods():
        for instance in pod.get("instances", []):
            if instance.get("agentId") in agent_ids:
                _kill_instance(marathon, pod["id"], f"{instance['id']}?wipe=true")


def _end_apps(
    faults: Faults, master: Endpoint, marathon: Marathon, agents: Collection[str]
) -> None:
    addresses = {node.address for node in faults.record.plan.agents if node.name in agents}
    found = [each for each in registered_agents(master).values() if each.address in addresses]
    connected = {each.id for each in found if each.active or each.deactivated}
    framework_id = marathon.framework_id()

    def remaining() -> list[Json]:
        """Returns the tasks whose end Marathon has yet to store and acknowledge."""
        tasks = master.operator("GET_TASKS").get("tasks", [])
        ours = (task for task in tasks if task["framework_id"]["value"] == framework_id)
        return [task for task in ours if task["agent_id"]["value"] in connected]

    if not remaining():
        return
    active = [each.id for each in found if each.active]
    # Stored first, so that `up` can undo it after a crash.
    faults.save(replace(faults.record, deactivated=[*faults.record.deactivated, *active]))
    for agent_id in active:
        master.operator("DEACTIVATE_AGENT", {"agent_id": {"value": agent_id}})
    faults.driver.reporter.note("Waiting for Marathon's tasks to end.")
    deadlines: dict[str, float] = {}
    while tasks := remaining():
        if new := {t["task_id"]["value"]: t for t in tasks if _id(t) not in deadlines}:
            _kill(marathon, new)
            deadlines |= {key: time.monotonic() + _max_wait(task) for key, task in new.items()}
        if time.monotonic() > max(deadlines[_id(task)] for task in tasks):
            raise MeslabError(f"Marathon has not ended {_id(tasks[0])} in time.")
        time.sleep(_POLL)


def _id(task: Json) -> str:
    return str(task["task_id"]["value"])


def _max_wait(task: Json) -> float:
    grace = task.get("kill_policy", {}).get("grace_period", {}).get("nanoseconds", 0)
    return int(grace) / 1e9 + _KILL_MARGIN


def _kill(marathon: Marathon, task_ids: Collection[str]) -> None:
    of_pods = {task_id: found for task_id in task_ids if (found := _POD_TASK.match(task_id))}
    if of_apps := [task_id for task_id in task_ids if task_id not in of_pods]:
        marathon.send("POST", "/v2/tasks/delete", {"ids": of_apps})
    for instance, name in {found.groups() for found in of_pods.values()}:
        _kill_instance(marathon, "/" + name.replace("_", "/"), instance)


def _kill_instance(marathon: Marathon, pod: str, instance: str) -> None:
    try:
        marathon.send("DELETE", f"/v2/pods{pod}::instances/{instance}")
    except RefusedError as error:
        has_ended = error.status == HTTPStatus.NOT_FOUND
        # For an instance whose tasks have not begun, Marathon carries out the request, but then
        # answers 500 with this message, since its JSON has no word for that state.
        only_reply_failed = b'"None.get"' in error.body
        if not (has_ended or only_reply_failed):
            raise
