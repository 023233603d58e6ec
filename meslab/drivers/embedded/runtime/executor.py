"""mesos-executor: runs one command task, and reports on it as Mesos's own executor does."""

import json
import os
import signal
import threading
import time
from functools import partial

from meslab.base.recordio import Json
from meslab.drivers.embedded.runtime import ENFORCE_MEMORY, cards, commands, task_info, tree
from meslab.drivers.embedded.runtime.agent_link import AgentLink, StatusSink
from meslab.drivers.embedded.runtime.event_loop import EventLoop, in_thread
from meslab.drivers.embedded.runtime.task_process import TaskProcess

_SHUTDOWN_MARGIN = 1.1  # the part of the agent's grace period that is kept for the last update
_MEMORY_INTERVAL = 0.5
OUTPUT_LOST = "Output could not be stored"


def main(arguments: list[str]) -> int:
    return Executor.run(arguments, dict(os.environ))


class Executor:
    """Runs one task, in the thread that calls `serve`."""

    def __init__(
        self, arguments: list[str], environment: dict[str, str], agent: StatusSink
    ) -> None:
        flags = commands.flags(arguments)
        secrets = commands.variables(json.loads(flags.get("task_environment", "{}")))
        self._environment = environment | secrets
        self._agent = agent
        self._loop = EventLoop()
        self._timers = self._loop.timers
        self._framework: Json = {}
        self._task: Json = {}
        self._base_status: Json = {}  # in every update: the task id and the latest check results
        self._process: TaskProcess | None = None
        self._cards: cards.TaskCards | None = None
        self._killed_at: float | None = None
        self._final_status: Json = {}
        self._done = self._is_shutting_down = False

    @classmethod
    def run(cls, arguments: list[str], environment: dict[str, str]) -> int:
        """Subscribes to the agent, and runs the task that the agent sends."""
        tree.set_name("mesos-executor")
        agent = AgentLink(environment)
        executor = cls(arguments, environment, agent)
        executor._loop.listen(agent, executor._on_event)
        executor.serve()
        return 0

    def deliver(self, event: Json) -> None:
        """Queues an event of the agent's. Any thread may call this."""
        self._loop.call(self._on_event, event)

    def serve(self) -> None:
        """Acts on events until the task has ended and its updates are acknowledged."""
        # After a SHUTDOWN, the agent acknowledges nothing.
        self._loop.run_until(
            lambda: self._done and (self._is_shutting_down or not self._agent.unacknowledged)
        )

    def _on_event(self, event: Json) -> None:
        match event["type"]:
            case "SUBSCRIBED":
                self._framework = event["subscribed"]["framework_info"]
            case "LAUNCH":
                self._launch(event["launch"]["task"])
            case "ACKNOWLEDGED":
                self._agent.acknowledge(event["acknowledged"])
            case "KILL":
                self._kill(task_info.grace(event["kill"], self._task))
            case "SHUTDOWN":
                period = self._environment["MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD"]
                self._kill(commands.seconds(period) - _SHUTDOWN_MARGIN)
                self._done, self._is_shutting_down = self._process is None, True

    def _launch(self, task: Json) -> None:
        self._task, self._base_status = task, task_info.first_status(task)
        self._update("TASK_STARTING")
        self._environment |= commands.variables(task["command"].get("environment"))
        self._environment |= commands.variables_in_data(task)
        self._environment["MESOS_ALLOCATION_ROLE"] = task_info.role(task)
        self._cards = cards.TaskCards(task, self._environment.get("MESOS_FRAMEWORK_ID", ""))
        self._start(task, self._cards, time.monotonic() + cards.MAX_WAIT)

    def _start(self, task: Json, its_cards: cards.TaskCards, deadline: float) -> None:
        """Starts the command as soon as the task's cards are free."""
        if self._done:  # the task was killed while it waited
            return
        try:
            if not its_cards.take():
                if time.monotonic() > deadline:
                    raise TimeoutError(cards.STILL_HELD)
                self._timers.enter(cards.RETRY_PAUSE, 0, self._start, (task, its_cards, deadline))
                return
            its_cards.fence()  # for this thread alone, and a worker has a thread for each task
            command = self._command(task, self._environment)
            tty_info = task.get("container", {}).get("tty_info")
            process = self._process = TaskProcess(command, self._environment, tty_info)
        except (OSError, ValueError, KeyError) as error:
            its_cards.release()
            self._update("TASK_FAILED", message=f"Command could not be started: {error}")
            self._done = True
            return
        self._report_running()
        in_thread(lambda: self._loop.call(self._on_exit, process, process.wait()))
        if task_info.has_checks(task):
            from meslab.drivers.embedded.runtime import checks

            run = partial(checks.run_as_child, self._environment)
            checks.start(task, run, partial(self._loop.call, self._on_check), threading.Event())
        if limit := task_info.time_limit(task):
            self._timers.enter(limit, 0, self._fail, ("REASON_MAX_COMPLETION_TIME_REACHED",))
        if any(
            label["key"] == ENFORCE_MEMORY for label in task.get("labels", {}).get("labels", [])
        ):
            mem = sum(
                each["scalar"]["value"] for each in task["resources"] if each["name"] == "mem"
            )
            self._timers.enter(_MEMORY_INTERVAL, 0, self._check_memory, (mem,))

    def _report_running(self) -> None:
        if not self._done:
            self._update("TASK_RUNNING")

    def _command(self, task: Json, environment: dict[str, str]) -> Json:
        """Returns the task's CommandInfo. The tests' base image overrides this to run images."""
        command: Json = task["command"]
        return command

    def _on_check(self, reason: str, fields: Json, fatal: bool) -> None:
        if self._process and self._killed_at is None:
            self._base_status |= fields
            self._update("TASK_RUNNING", reason=reason)
            if fatal:
                self._kill(task_info.grace(self._task))
                self._final_status["healthy"] = False

    def _check_memory(self, megabytes: float) -> None:
        if self._process and self._process.exceeds(megabytes):
            message = f"Memory limit exceeded: Requested: {megabytes:g}MB"
            self._fail("REASON_CONTAINER_LIMITATION_MEMORY", message=message)
        else:
            self._timers.enter(_MEMORY_INTERVAL, 0, self._check_memory, (megabytes,))

    def _fail(self, reason: str, **more: str) -> None:
        if self._killed_at is None:
            self._final_status = {"state": "TASK_FAILED", "reason": reason, **more}
            self._killed_at = time.monotonic()
            self._send(signal.SIGKILL)

    def _kill(self, grace: float) -> None:
        """Sends SIGTERM, then SIGKILL after `grace`. A second call can shorten that period."""
        if self._process is None:
            if self._task and not self._done:  # the task is waiting for its cards
                self._update("TASK_KILLED")
                self._done = True
            return
        if self._killed_at is None:
            self._final_status, self._killed_at = {"state": "TASK_KILLED"}, time.monotonic()
            if task_info.wants_killing_state(self._framework):
                self._update("TASK_KILLING")
            self._send(signal.SIGTERM)
        self._timers.enterabs(self._killed_at + grace, 0, self._send, (signal.SIGKILL,))

    def _send(self, number: int) -> None:
        if self._process:
            self._process.send(number)

    def _on_exit(self, process: TaskProcess, exit_code: int) -> None:
        why_lost = process.finish()
        self._process, self._done = None, True
        if self._cards:
            self._cards.release()
        self._base_status.pop("healthy", None)
        state = "TASK_FAILED" if exit_code else "TASK_FINISHED"
        ending = {"state": state, "message": f"Command {tree.describe(exit_code)}"}
        if why_lost:
            ending = {"state": "TASK_FAILED", "message": f"{OUTPUT_LOST}: {why_lost}"}
        self._update(**ending | self._final_status)

    def _update(self, state: str, **more: object) -> None:
        self._agent.update(self._base_status | {"state": state} | more)
