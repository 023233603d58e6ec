"""A process of the dispatcher that runs one task at a time, each in a sandbox in tasks/ID.

A task's CommandInfo is the JSON in its `data`. It gets no checks and no TASK_STARTING. The worker
reads the agent's events from its channel and writes TaskStatus messages, one JSON on each line.
"""

import json
import os
import socket
import sys
import threading
from binascii import a2b_base64
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from meslab.base import recordio
from meslab.base.recordio import Json
from meslab.drivers.embedded.runtime import tree
from meslab.drivers.embedded.runtime.agent_link import StatusSink
from meslab.drivers.embedded.runtime.executor import OUTPUT_LOST, Executor

_RUNNING_DELAY = 0.02

IDLE: Json = {}
"""The message which says that nothing is left of the last task, so the worker can take another."""


class _WorkerExecutor(Executor):
    """Delays TASK_RUNNING, so that a command that ends at once sends only its final status."""

    def _report_running(self) -> None:
        self._timers.enter(_RUNNING_DELAY, 0, super()._report_running)


class _Channel(StatusSink):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connection = connection

    def update(self, status: Json) -> None:
        if status.get("state") == "TASK_FINISHED" and _has_printed_nothing():
            status = status | {"labels": recordio.NO_OUTPUT}
        if status.get("state") != "TASK_STARTING":  # each update costs a round trip to a framework
            self._connection.sendall(recordio.encode(status) + b"\n")


def _has_printed_nothing() -> bool:
    """Returns whether both files in the current sandbox are there, and are empty."""
    with suppress(OSError):
        return not os.path.getsize("stdout") and not os.path.getsize("stderr")
    return False


def serve(connection: socket.socket, environment: dict[str, str]) -> None:
    """Runs the tasks that arrive, until the dispatcher closes the connection."""
    tree.become_container()
    channel, tasks_folder = _Channel(connection), os.path.abspath("tasks")
    for event in map(recordio.decode, connection.makefile("rb")):
        if event["type"] == "LAUNCH":
            task = event["launch"]["task"]
            sandbox = os.path.join(tasks_folder, task["task_id"]["value"])
            executor = _WorkerExecutor([], environment | {"MESOS_SANDBOX": sandbox}, channel)
            arguments = executor, task, sandbox, channel
            threading.Thread(target=_run_task, args=arguments, daemon=True).start()
        executor.deliver(event)  # one that has finished ignores a late KILL


def _run_task(executor: Executor, task: Json, sandbox: str, channel: _Channel) -> None:
    """Runs a task and reports IDLE. If anything is amiss it exits, and the dispatcher cleans up."""
    try:
        with ExitStack() as stack:
            if problem := _prepare(task, sandbox, stack):
                failure = {"task_id": task["task_id"], "state": "TASK_FAILED", "message": problem}
                channel.update(failure)
            else:
                executor.serve()
        if not tree.has_children():
            channel.update(IDLE)
            return
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
    os._exit(1)


def _prepare(task: Json, sandbox: str, stack: ExitStack) -> str | None:
    """Completes the TaskInfo and enters the sandbox. Returns why the task cannot start, if so."""
    for field in "check", "health_check":  # their processes would be reaped as the task's orphans
        task.pop(field, None)
    try:
        task["command"] = json.loads(a2b_base64(task["data"]))
        stack.enter_context(_inside(sandbox))
    except (KeyError, ValueError) as error:
        return f"The task's data is not a CommandInfo in JSON: {error}"
    except OSError as error:
        return f"{OUTPUT_LOST}: {error.strerror}"
    return None


@contextmanager
def _inside(sandbox: str) -> Iterator[None]:
    """Makes a sandbox the current folder, and its files stdout and stderr, for the block."""
    os.makedirs(sandbox)
    with ExitStack() as undo:
        os.chdir(sandbox)
        undo.callback(os.chdir, "/")
        for descriptor, name in enumerate(("stdout", "stderr"), 1):
            undo.callback(os.close, original := os.dup(descriptor))
            undo.callback(os.dup2, original, descriptor)
            with open(name, "ab", 0) as file:
                os.dup2(file.fileno(), descriptor)
        yield
