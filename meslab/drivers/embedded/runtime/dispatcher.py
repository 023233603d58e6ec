"""The long-lived executor that runs all the tasks of `meslab run` on an agent.

A container costs Mesos and Python many times what a short task does. Here each task goes to a
worker instead, which is a fork of this process that runs one task at a time. This process only
passes events to the workers and their updates to the agent. It has no threads, so it may fork.
"""

import gc
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress

from meslab.base import recordio
from meslab.base.recordio import Json
from meslab.drivers.embedded.runtime import tree, worker
from meslab.drivers.embedded.runtime.agent_link import AgentLink

_MAX_IDLE_WORKERS = 8
_ACKNOWLEDGEMENT_WAIT = 1.0


def main(arguments: list[str]) -> int:
    return run(dict(os.environ))


def run(environment: dict[str, str]) -> int:
    """Runs tasks until the agent's SHUTDOWN or a SIGTERM, either of which kills them all."""
    tree.set_name("mesos-executor")
    tree.adopt_orphans()
    gc.freeze()  # or each worker's collector would write to the pages that they share
    try:
        _Dispatcher(environment).serve()
    except ConnectionError:  # the launcher then kills the tasks
        return 1
    return 0


class _Worker:
    """The dispatcher's end of a worker process."""

    def __init__(self, pid: int, channel: socket.socket) -> None:
        self.pid, self.channel = pid, channel
        self.task_id: Json | None = None  # from the launch until the terminal update
        self._partial_line = b""

    def send(self, event: Json) -> None:
        with suppress(ConnectionError):  # `receive` reports the worker's death
            self.channel.sendall(recordio.encode(event) + b"\n")

    def receive(self) -> list[Json] | None:
        """Returns the messages that have arrived, or None if the worker has exited."""
        with suppress(ConnectionError):
            if data := self.channel.recv(1 << 16):
                *lines, self._partial_line = (self._partial_line + data).split(b"\n")
                return [recordio.decode(line) for line in lines]
        return None


class _Dispatcher:
    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._agent = AgentLink(environment)
        self._workers: dict[int, _Worker] = {}  # by the descriptor of the channel
        self._idle: list[_Worker] = []
        self._is_stopping = False
        self._expects_acknowledgements = True
        self._signals = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._signals[1])
        # Workers inherit this handler, so a SIGTERM to every process spares them for the updates.
        signal.signal(signal.SIGTERM, lambda *_: None)
        self._poller = select.poll()
        for descriptor in self._agent.fileno(), self._signals[0]:
            self._poller.register(descriptor, select.POLLIN)

    def serve(self) -> None:
        while not self._is_stopping or len(self._idle) < len(self._workers):
            self._handle_ready(None)
        # If the container's exit overtook an update, Mesos would report the task as failed.
        deadline = time.monotonic() + _ACKNOWLEDGEMENT_WAIT * self._expects_acknowledgements
        while self._agent.unacknowledged and (left := deadline - time.monotonic()) > 0:
            self._handle_ready(left * 1000)

    def _handle_ready(self, milliseconds: float | None) -> None:
        ready = [descriptor for descriptor, _ in self._poller.poll(milliseconds)]
        # Workers come first: a launch may then reuse one, or the descriptor of one that has exited.
        for each in [self._workers[number] for number in ready if number in self._workers]:
            self._hear(each)
        if self._signals[0] in ready:
            os.read(self._signals[0], 64)
            self._stop()
        if self._agent.fileno() in ready:
            self._poller.unregister(self._agent)
            events = self._agent.receive()  # which may subscribe again, on another socket
            self._poller.register(self._agent, select.POLLIN)
            for event in events:
                self._on_event(event)

    def _on_event(self, event: Json) -> None:
        match event["type"]:
            case "LAUNCH":
                self._launch(event)
            case "ACKNOWLEDGED":
                self._agent.acknowledge(event["acknowledged"])
            case "KILL":
                for each in self._workers.values():
                    if each.task_id == event["kill"]["task_id"]:
                        each.send(event)
            case "SHUTDOWN":
                self._expects_acknowledgements = False  # the agent drops updates from now on
                self._stop()

    def _stop(self) -> None:
        self._is_stopping = True
        for each in self._workers.values():
            if each.task_id:
                each.send({"type": "SHUTDOWN"})

    def _launch(self, event: Json) -> None:
        task_id = event["launch"]["task"]["task_id"]
        if self._is_stopping:
            self._fail(task_id, "The task's executor is shutting down")
            return
        try:
            chosen = self._idle.pop() if self._idle else self._fork_worker()
        except OSError as error:
            self._fail(task_id, f"Command could not be started: {error}")
            return
        chosen.task_id = task_id
        chosen.send(event)

    def _fork_worker(self) -> _Worker:
        ours, theirs = socket.socketpair()
        with theirs:
            if (pid := os.fork()) == 0:
                try:
                    ours.close()
                    self._close_descriptors()
                    worker.serve(theirs, self._environment)
                    os._exit(0)
                finally:
                    os._exit(1)
        self._workers[ours.fileno()] = _Worker(pid, ours)
        self._poller.register(ours, select.POLLIN)
        return self._workers[ours.fileno()]

    def _close_descriptors(self) -> None:
        """Closes what a new worker has inherited, so that each channel ends with its owners."""
        signal.set_wakeup_fd(-1)
        self._agent.close()
        for descriptor in self._signals:
            os.close(descriptor)
        for each in self._workers.values():
            each.channel.close()

    def _hear(self, sender: _Worker) -> None:
        if (messages := sender.receive()) is None:
            self._on_death(sender)
            return
        for message in messages:
            if message != worker.IDLE:
                if message["state"] != "TASK_RUNNING":
                    sender.task_id = None
                self._update(message)
            elif len(self._idle) < _MAX_IDLE_WORKERS:
                self._idle.append(sender)
            else:
                self._remove(sender)

    def _on_death(self, dead: _Worker) -> None:
        """Kills what the worker's task has left, and only then reports that the task has ended."""
        exit_code = self._remove(dead)
        tree.kill_orphans(spare={each.pid for each in self._workers.values()})
        if dead.task_id:
            self._fail(dead.task_id, f"The task's executor {tree.describe(exit_code)}")

    def _remove(self, leaving: _Worker) -> int:
        """Ends a worker, and returns its exit code."""
        self._poller.unregister(leaving.channel)
        del self._workers[leaving.channel.fileno()]
        if leaving in self._idle:
            self._idle.remove(leaving)
        leaving.channel.close()
        return os.waitstatus_to_exitcode(os.waitpid(leaving.pid, 0)[1])

    def _fail(self, task_id: Json, message: str) -> None:
        self._update({"task_id": task_id, "state": "TASK_FAILED", "message": message})

    def _update(self, status: Json) -> None:
        try:
            self._agent.update(status)
        except ConnectionError as error:  # one refused update must not end the other tasks
            with suppress(OSError):
                print(error, file=sys.stderr, flush=True)
