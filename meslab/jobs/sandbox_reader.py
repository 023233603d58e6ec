"""Copies a task's output from its sandbox as it is written.

An agent logs each request for a file, and sends little at a time. So only a short task is read
through the agent's API. For any other, `tail` in the agent waits for output and streams it.
"""

import os
import selectors
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO

from meslab.base.errors import MeslabError
from meslab.clients.endpoint import Endpoint, UnreachableError
from meslab.clients.sandbox import CHUNK_SIZE, SandboxFile
from meslab.drivers.interface import Driver, Streams
from meslab.jobs.scheduler.model import TaskRecord
from meslab.jobs.sink import Sink
from meslab.plan.model import PlannedNode

_RETRY_PAUSE = 1.0
_NO_FILE = 3
# The arguments are the offset and the path of each stream. Offsets count from 1.
_FOLLOW = """
tail -s 0.2 -c "+$1" -F "$2" 2>/dev/null & first=$!
tail -s 0.2 -c "+$3" -F "$4" >&2 2>/dev/null & second=$!
read -r _; kill $first $second 2>/dev/null; wait 2>/dev/null
"""
_READ = f"""
[ -f "$2" ] || exit {_NO_FILE}
tail -c "+$1" "$2" 2>/dev/null && {{ [ ! -f "$4" ] || tail -c "+$3" "$4" >&2 2>/dev/null; }}
"""


class OutputLostError(MeslabError):
    """The agent no longer has the task's stdout."""


def sandbox_folder(node: PlannedNode, task: TaskRecord) -> str:
    """Returns the path of the task's sandbox in its agent."""
    return f"{node.flags['work_dir']}/slaves/{task.agent_id}{task.sandbox}"


class SandboxReader:
    def __init__(
        self,
        driver: Driver,
        node: PlannedNode | None,
        agent: Endpoint,
        task: TaskRecord,
        stderr_name: str,
        sinks: tuple[Sink, Sink],
    ) -> None:
        """`node` is None for an agent that is not part of the plan, which is polled instead."""
        self._driver, self._node, self._agent, self._task = driver, node, agent, task
        self._names, self.sinks = ("stdout", stderr_name), sinks
        self._files = [SandboxFile(agent, f"{task.sandbox}/{name}") for name in self._names]
        self._ended, self._lock = threading.Event(), threading.Lock()
        self._tail_input: BinaryIO | None = None
        self._has_output = True

    def end(self, has_output: bool = True) -> None:
        """Says that the task writes no more. Any thread may call this.

        Without `has_output` the task has printed nothing, so `read_rest` skips its sandbox.
        """
        with self._lock:
            self._has_output = has_output
            self._ended.set()
            if self._tail_input:
                self._tail_input.close()

    def follow(self, poll_pauses: Sequence[float]) -> None:
        """Copies output until `end` is called. It polls after each pause, and then runs `tail`."""
        for pause in poll_pauses:
            if self._ended.wait(pause) or self._poll():
                break
        while not self._ended.is_set():
            with suppress(MeslabError):
                self._run_in_agent(_FOLLOW)
            # Until the task has ended, the master decides whether a silent agent is lost.
            if not self._ended.wait(_RETRY_PAUSE):
                self._poll()

    def read_rest(self) -> None:
        """Copies what is left. Raises OutputLostError, or MeslabError if the agent is gone."""
        if not self._has_output:
            return
        try:
            has_more = self._read_chunks()
            while has_more and not self._node:
                has_more = self._read_chunks()
            is_whole = self._files[0].exists and not has_more
        except UnreachableError:
            is_whole = False
        if not is_whole:  # an agent that has restarted no longer serves the sandbox
            if (code := self._run_in_agent(_READ)) == _NO_FILE:
                raise OutputLostError(f"{self._task.agent} no longer has the task's output.")
            if code:
                raise MeslabError(f"The task's output cannot be read on {self._task.agent}.")
        elif not self._files[1].exists:  # the command never began, and Mesos's log may say why
            log = SandboxFile(self._agent, f"{self._task.sandbox}/stderr")
            self.sinks[1].write(log.tail(CHUNK_SIZE))

    def _poll(self) -> bool:
        with suppress(MeslabError):
            return self._read_chunks()
        return False

    def _read_chunks(self) -> bool:
        """Copies a chunk of each stream. Returns whether there may be more."""
        has_more = False
        for file, sink in zip(self._files, self.sinks, strict=True):
            sink.write(data := file.read())
            has_more |= len(data) >= CHUNK_SIZE
        return has_more

    def _run_in_agent(self, script: str) -> int:
        """Runs a script in the agent, and passes its stdout and stderr to the sinks."""
        if not (node := self._node):
            return _NO_FILE
        folder, outcome = sandbox_folder(node, self._task), []
        pairs = zip(self._files, self._names, strict=True)
        arguments = [each for f, name in pairs for each in (str(f.offset + 1), f"{folder}/{name}")]
        (stdin, tail_input), (out, stdout), (err, stderr) = _pipe(), _pipe(), _pipe()

        def execute() -> None:
            with stdin, stdout, stderr:
                try:
                    words = ["sh", "-c", script, "sh", *arguments]
                    outcome.append(
                        self._driver.execute(node, words, Streams(stdin, stdout, stderr))
                    )
                except (MeslabError, OSError):
                    pass
                tail_input.close()  # or the driver's thread that reads stdin would never end

        with out, err, tail_input:
            with self._lock:
                self._tail_input = tail_input
                if self._ended.is_set():
                    tail_input.close()
            threading.Thread(target=execute, daemon=True).start()
            self._copy([out, err])
        if not outcome:
            raise MeslabError(f"{node.name} is not running, and it has the task's output.")
        return outcome[0]

    def _copy(self, pipes: Sequence[BinaryIO]) -> None:
        with selectors.DefaultSelector() as selector:
            for pipe, file, sink in zip(pipes, self._files, self.sinks, strict=True):
                selector.register(pipe, selectors.EVENT_READ, (file, sink))
            while selector.get_map():
                for key, _ in selector.select():
                    file, sink = key.data
                    if data := os.read(key.fd, CHUNK_SIZE):
                        file.offset += len(data)
                        sink.write(data)
                    else:
                        selector.unregister(key.fileobj)


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")
