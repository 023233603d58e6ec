"""mesos-default-executor: runs task groups, and reports on them as Mesos's own executor does.

The agent runs each task in a container below this executor's. When a task fails or is killed, the
rest of its group is killed. The executor exits when the last task of all its groups has ended.
"""

import os
import signal
import socket
import threading
import time
from contextlib import suppress
from functools import partial

from meslab.base.recordio import Json
from meslab.drivers.embedded.runtime import NODE_VARIABLE, cards, task_info, tree
from meslab.drivers.embedded.runtime.agent_link import AgentLink
from meslab.drivers.embedded.runtime.containers import Container, RefusedError
from meslab.drivers.embedded.runtime.event_loop import EventLoop, in_thread

_KILL_AGAIN_AFTER = 1.0
_LAST_UPDATE_WAIT = 1.0
_AGENTS_VERDICT = ("state", "reason", "limitation")


def main(arguments: list[str]) -> int:
    return run(dict(os.environ))


def run(environment: dict[str, str]) -> int:
    tree.set_name("mesos-default-e")
    _DefaultExecutor(environment).serve()
    return 0


class _Task:
    def __init__(
        self, info: Json, container: Container, group: list["_Task"], framework_id: str
    ) -> None:
        self.info, self.container, self.group = info, container, group
        self.cards = cards.TaskCards(info, framework_id)
        place = {"container_status": {"container_id": container.id}}
        self.base_status = task_info.first_status(info) | place  # in every update
        self.check_results: Json = {}  # only in the updates that a check causes, as in Mesos
        self.launch_error: str | None = None
        self.is_launched = False
        self.final_status: Json | None = None  # set once it is being killed
        self.checks_end = threading.Event()


class _DefaultExecutor:
    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._agent = AgentLink(environment)
        self._loop = EventLoop()
        self._subscribed: Json = {}
        self._tasks: dict[str, _Task] = {}  # by id, until the terminal update
        self._may_exit = self._is_shutting_down = self._has_unhealthy_task = False

    def serve(self) -> None:
        self._loop.listen(self._agent, self._on_event)
        self._loop.run_until(
            lambda: self._may_exit and not self._tasks and not self._agent.unacknowledged
        )

    def _on_event(self, event: Json) -> None:
        match event["type"]:
            case "SUBSCRIBED":
                self._subscribed = event["subscribed"]
            case "LAUNCH_GROUP" if not self._is_shutting_down:
                self._launch(event["launch_group"]["task_group"]["tasks"])
            case "ACKNOWLEDGED":
                self._agent.acknowledge(event["acknowledged"])
            case "KILL":
                if task := self._tasks.get(event["kill"]["task_id"]["value"]):
                    self._kill(task, task_info.grace(event["kill"], task.info))
            case "SHUTDOWN":
                self._may_exit = self._is_shutting_down = True
                for task in self._tasks.values():
                    self._kill(task, task_info.DEFAULT_GRACE)

    def _launch(self, infos: list[Json]) -> None:
        self._may_exit = True
        group: list[_Task] = []
        for info in infos:
            endpoint = self._environment["MESOS_AGENT_ENDPOINT"]
            container = Container(endpoint, self._subscribed["container_id"])
            task = _Task(info, container, group, self._environment["MESOS_FRAMEWORK_ID"])
            group.append(task)
            self._tasks[info["task_id"]["value"]] = task
            self._update(task, "TASK_STARTING")
        in_thread(self._launch_containers, group)

    def _launch_containers(self, group: list[_Task]) -> None:
        for thread in [in_thread(self._launch_container, task) for task in group]:
            thread.join()
        for task in group:
            self._loop.call(self._on_launched, task)

    def _launch_container(self, task: _Task) -> None:
        if NODE_VARIABLE in self._environment and (path := _mounted_volume(task.info)):
            task.launch_error = (
                f"meslab's embedded driver cannot mount the volume {path}. "
                "Use a SANDBOX_PATH volume, or start the cluster with --driver docker."
            )
            return
        try:
            added = {"MESOS_CONTAINER_IP": _own_address(self._environment), **_take_cards(task)}
            task.container.launch(_launch_fields(task.info, added))
            task.is_launched = True
        except (RefusedError, OSError) as error:
            task.launch_error = str(error)

    def _on_launched(self, task: _Task) -> None:
        in_thread(self._wait, task)
        if not task.is_launched:
            return
        _link_sandbox(task)
        if task.final_status is not None:  # the first signal may have come before the container
            in_thread(task.container.send, signal.SIGTERM)
            return
        self._update(task, "TASK_RUNNING")
        if task_info.has_checks(task.info):
            from meslab.drivers.embedded.runtime import checks

            report = partial(self._loop.call, self._on_check, task)
            checks.start(task.info, task.container.run_check, report, task.checks_end)
        if limit := task_info.time_limit(task.info):
            self._loop.timers.enter(limit, 0, self._on_time_limit, (task,))

    def _wait(self, task: _Task) -> None:
        ending: Json = {}
        with suppress(RefusedError):  # the agent does not know a container that it refused
            ending = task.container.wait()
        self._loop.call(self._on_exit, task, ending)

    def _on_check(self, task: _Task, reason: str, fields: Json, fatal: bool) -> None:
        if task.checks_end.is_set():
            return
        task.check_results |= fields
        self._update(task, "TASK_RUNNING", reason=reason, **task.check_results)
        if fatal:
            self._has_unhealthy_task = True
            self._kill(task, task_info.grace(task.info))

    def _on_time_limit(self, task: _Task) -> None:
        if not task.checks_end.is_set():
            task.checks_end.set()
            task.final_status = {
                "state": "TASK_FAILED",
                "reason": "REASON_MAX_COMPLETION_TIME_REACHED",
            }
            self._kill_at_once(task)

    def _kill(self, task: _Task, grace: float) -> None:
        """Sends SIGTERM, then SIGKILL after `grace`. As in Mesos, a second call is ignored."""
        if task.final_status is not None or task.launch_error:
            return
        task.checks_end.set()
        task.final_status = {"state": "TASK_KILLED"}
        if task_info.wants_killing_state(self._subscribed["framework_info"]):
            self._update(task, "TASK_KILLING")
        in_thread(task.container.send, signal.SIGTERM)
        self._loop.timers.enter(grace, 0, self._kill_at_once, (task,))

    def _kill_at_once(self, task: _Task) -> None:
        if task in task.group:
            in_thread(task.container.send, signal.SIGKILL)
            self._loop.timers.enter(_KILL_AGAIN_AFTER, 0, self._kill_at_once, (task,))

    def _on_exit(self, task: _Task, ending: Json) -> None:
        task.checks_end.set()
        task.cards.release()
        task.group.remove(task)
        del self._tasks[task.info["task_id"]["value"]]
        status = _last_status(task, ending)
        if self._has_unhealthy_task:
            status["healthy"] = False
        self._update(task, **status)
        if status["state"] != "TASK_FINISHED":
            for other in task.group:  # to which Mesos gives 3 s, whatever their kill policies say
                self._kill(other, task_info.DEFAULT_GRACE)
        if self._is_shutting_down and not self._tasks:  # the agent may not acknowledge any more
            self._loop.timers.enter(_LAST_UPDATE_WAIT, 0, self._agent.unacknowledged.clear)

    def _update(self, task: _Task, state: str, **more: object) -> None:
        self._agent.update(task.base_status | {"state": state} | more)


def _take_cards(task: _Task) -> dict[str, str]:
    """Waits until the task has its cards, and returns the variable that tells its launcher."""
    deadline = time.monotonic() + cards.MAX_WAIT
    while not task.cards.take():
        if time.monotonic() > deadline:
            raise TimeoutError(cards.STILL_HELD)
        if task.checks_end.wait(cards.RETRY_PAUSE):
            raise InterruptedError("The task was killed while it waited for its cards")
    return {cards.TASK_CARDS: " ".join(task.cards.devices)} if task.cards.is_fenced else {}


def _launch_fields(task: Json, added: dict[str, str]) -> Json:
    """Returns the fields of a task's LAUNCH_CONTAINER call, with further variables."""
    fields: Json = {key: task[key] for key in ("container", "resources", "limits") if key in task}
    command = task.get("command", {})
    added = added | {"MESOS_ALLOCATION_ROLE": task_info.role(task)}
    variables = command.get("environment", {}).get("variables", []) + [
        {"name": name, "value": value} for name, value in added.items()
    ]
    fields["command"] = command | {"environment": {"variables": variables}}
    # The agent puts a task's persistent volumes into the executor's sandbox.
    disks = [each["disk"] for each in task["resources"] if "volume" in each.get("disk", {})]
    if shared := [_from_parent(disk["volume"]) for disk in disks]:
        container = fields.get("container", {"type": "MESOS"})
        fields["container"] = container | {"volumes": container.get("volumes", []) + shared}
    return fields


def _from_parent(volume: Json) -> Json:
    path = {"type": "PARENT", "path": volume["container_path"]}
    source = {"type": "SANDBOX_PATH", "sandbox_path": path}
    return {"mode": volume["mode"], "container_path": volume["container_path"], "source": source}


def _mounted_volume(task: Json) -> str | None:
    """Returns the path of a volume that only root could provide. The agent would leave it out."""
    for volume in task.get("container", {}).get("volumes", []):
        if volume.get("source", {}).get("type") != "SANDBOX_PATH":
            return str(volume["container_path"])
    return None


def _own_address(environment: dict[str, str]) -> str:
    if (address := environment.get("LIBPROCESS_IP", "0.0.0.0")) == "0.0.0.0":
        with suppress(OSError):
            return socket.gethostbyname(socket.gethostname())
    return address


def _link_sandbox(task: _Task) -> None:
    """Links tasks/ID to the task's sandbox. Mesos's web UI and CLI look for it there."""
    link = os.path.join("tasks", task.info["task_id"]["value"])
    sandbox = os.path.abspath(os.path.join("containers", task.container.id["value"]))
    with suppress(OSError):  # a full disk is no reason to end the other tasks
        os.makedirs("tasks", exist_ok=True)
        if os.path.islink(link):
            os.unlink(link)
        os.symlink(sandbox, link)


def _last_status(task: _Task, ending: Json) -> Json:
    """Returns the state, reason and message for a container's ending. The agent's own prevail."""
    state, message = "TASK_FAILED", task.launch_error or "Command terminated with unknown status"
    if "exit_status" in ending and not task.launch_error:
        exit_code = os.waitstatus_to_exitcode(ending["exit_status"])
        state = "TASK_FAILED" if exit_code else "TASK_FINISHED"
        message = f"Command {tree.describe(exit_code)}"
    if "message" in ending:
        message += f": {ending['message']}"
    verdict = {key: ending[key] for key in _AGENTS_VERDICT if key in ending}
    return {"state": state, "message": message} | (task.final_status or {}) | verdict
