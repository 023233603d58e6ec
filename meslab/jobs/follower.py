"""Follows a job through the scheduler's events, and copies each task's output as it comes."""

import math
import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.clients.endpoint import Endpoint
from meslab.jobs.queue import JobQueue
from meslab.jobs.sandbox_reader import SandboxReader
from meslab.jobs.scheduler.model import TaskRecord
from meslab.jobs.sink import Sink

_AGENT_TIMEOUT = 3.0  # after which the output is read through meslab's driver instead
# A signal that comes just as the wait for a callback begins does not end that wait.
_SIGNAL_CHECK_SECONDS = 0.5
_HOSTS_CHECK_SECONDS = 5.0
_SETTLE_SECONDS = 0.1  # in which Mesos's I/O switchboard writes a terminal's last output


@dataclass(frozen=True)
class OutputSettings:
    stdout: BinaryIO | None
    stderr: BinaryIO | None
    """With None, each task's stream is kept in memory."""
    stderr_name: str
    whole_lines: bool
    is_terminal: bool = False
    start_marker: bytes = b""
    on_marker: Callable[[], None] = lambda: None

    @property
    def poll_pauses(self) -> tuple[float, ...]:
        """The seconds to wait before each poll of a running task's output.

        A job of many tasks waits longer, so that a short task is read only once, at its end.
        """
        if self.is_terminal:
            return ()
        return (0.3, 0.3, 0.4) if self.whole_lines else (0.05, 0.1, 0.2, 0.3, 0.4)


@dataclass(frozen=True)
class TaskOutput:
    stdout: str
    stderr: str
    error: MeslabError | None
    """Why the output is incomplete."""


class OutputCopier:
    """Makes the readers of one job's tasks."""

    def __init__(self, queue: JobQueue, settings: OutputSettings) -> None:
        self._driver, self.settings = queue.driver, settings
        self._nodes = {node.name: node for node in queue.plan.agents}
        self._login = queue.plan.login
        self._agents: dict[str, Endpoint] = {}
        self.lock = threading.Lock()

    def reader(self, task: TaskRecord) -> SandboxReader:
        settings, node = self.settings, self._nodes.get(task.agent)
        if task.agent not in self._agents:
            url = self._driver.url(node.address if node else (task.address[0], task.address[1]))
            self._agents[task.agent] = Endpoint(task.agent, url, _AGENT_TIMEOUT, login=self._login)
        sinks = (
            Sink(settings.stdout, self.lock, settings.whole_lines),
            Sink(settings.stderr, self.lock, settings.whole_lines),
        )
        sinks[0].skip_to(settings.start_marker, settings.on_marker)
        agent = self._agents[task.agent]
        return SandboxReader(self._driver, node, agent, task, settings.stderr_name, sinks)

    def copy(self, reader: SandboxReader, follow: bool) -> TaskOutput:
        """Copies a task's output so far, or with `follow` until the reader is ended."""
        error = None
        try:
            if follow:
                reader.follow(self.settings.poll_pauses)
            time.sleep(_SETTLE_SECONDS if self.settings.is_terminal else 0)
            reader.read_rest()
        except MeslabError as caught:
            error = caught
        for sink in reader.sinks:
            sink.finish()
        return TaskOutput(reader.sinks[0].text(), reader.sinks[1].text(), error)

    def close(self) -> None:
        for agent in self._agents.values():
            agent.close()


class JobFollower:
    """Threads read events and output, and queue callbacks for the thread that calls `process`."""

    def __init__(
        self,
        job_queue: JobQueue,
        copier: OutputCopier,
        on_event: Callable[[Json], None],
        skip: Callable[[TaskRecord], bool] = lambda task: False,
    ) -> None:
        """`on_event` gets each event first. The output of tasks that `skip` accepts is not read."""
        self._queue, self._copier, self._on_event, self._skip = job_queue, copier, on_event, skip
        self._callbacks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._readers: dict[str, SandboxReader] = {}
        self._connection: socket.socket | None = None
        self._is_closed = self._has_ended = False
        self._check_hosts_at = time.monotonic() + _HOSTS_CHECK_SECONDS
        self.description: Json = {}
        """The job as the scheduler last described it."""
        self.tasks: dict[str, TaskRecord] = {}
        self.outputs: dict[str, TaskOutput] = {}

    def start(self, kind: str, arguments: Json) -> None:
        """Sends the request whose replies are the job's events."""
        threading.Thread(target=self._read_events, args=(kind, arguments), daemon=True).start()

    def post(self, callback: Callable[[], object]) -> None:
        """Has `process` run the callback. Any thread may call this."""
        self._callbacks.put(callback)

    def process(self, seconds: float | None = None) -> None:
        """Runs callbacks until the job has ended and its output is copied, or the time is up."""
        deadline = time.monotonic() + (seconds or math.inf)
        while (not self._has_ended or self._readers) and time.monotonic() < deadline:
            self._check_hosts()
            with suppress(queue.Empty):
                self._callbacks.get(timeout=_SIGNAL_CHECK_SECONDS)()

    def _check_hosts(self) -> None:
        """Raises HostsStoppedError past the hosts' deadline. A connection may never notice that."""
        if time.monotonic() >= self._check_hosts_at:
            if self._queue.connection.is_past_deadline():
                self._queue.connection.check_hosts_run()
            self._check_hosts_at = time.monotonic() + _HOSTS_CHECK_SECONDS

    def close(self) -> None:
        self._is_closed = True
        if self._connection:
            with suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)
        for reader in list(self._readers.values()):
            reader.end()
        self.post(self._stop_waiting)

    def _stop_waiting(self) -> None:
        self._has_ended, self._readers = True, {}

    def _read_events(self, kind: str, arguments: Json) -> None:
        keep = partial(setattr, self, "_connection")
        try:
            for event in self._queue.events(kind, arguments, keep, lambda: self._is_closed):
                self.post(partial(self._handle, event))
        except Exception as error:
            self.post(partial(_raise, error))
        finally:
            self.post(partial(setattr, self, "_has_ended", True))

    def _handle(self, event: Json) -> None:
        self._on_event(event)
        self.description = event.get("job", self.description)
        for record in [event["task"]] if "task" in event else event.get("job", {}).get("tasks", []):
            self._on_task(TaskRecord(**record))

    def _on_task(self, task: TaskRecord) -> None:
        self.tasks[task.id] = task
        if task.state in ("starting", "withdrawn") or task.id in self.outputs:
            return
        if task.id not in self._readers:
            if self._skip(task):
                return
            if task.output_size == 0:
                self.outputs[task.id] = TaskOutput("", "", None)
                return
            reader = self._readers[task.id] = self._copier.reader(task)
            threading.Thread(target=self._copy, args=(task, reader), daemon=True).start()
        if not task.is_live:
            self._readers[task.id].end(has_output=task.output_size != 0)

    def _copy(self, task: TaskRecord, reader: SandboxReader) -> None:
        output = TaskOutput("", "", None)
        try:
            output = self._copier.copy(reader, follow=task.is_live)
        except Exception as error:  # such as a reader of our stdout that has closed the pipe
            self.post(partial(_raise, error))
        self.post(partial(self._finish, task.id, output))

    def _finish(self, task_id: str, output: TaskOutput) -> None:
        self._readers.pop(task_id, None)
        self.outputs[task_id] = output


def _raise(error: Exception) -> None:
    raise error
