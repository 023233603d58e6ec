"""Passes the user's stdin to a running task: to its terminal through Mesos, or to its FIFO."""

import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import BinaryIO

from meslab.base.errors import InputError, MeslabError
from meslab.clients.attach import TerminalInput
from meslab.drivers.interface import STDIN_FIFO, Streams
from meslab.jobs.queue import JobQueue
from meslab.jobs.sandbox_reader import sandbox_folder
from meslab.jobs.scheduler.model import TaskRecord

_CHUNK_SIZE = 1 << 16
# The task makes the FIFO a moment after Mesos has reported it as running.
_WRITE = 'for _ in $(seq 1200); do [ ! -p "$1" ] || exec cat >"$1"; sleep 0.05; done'


def terminal_size(stdin: BinaryIO | None, stdout: BinaryIO | None) -> tuple[int, int]:
    """Returns the rows and columns for a task's terminal."""
    if stdin and not stdin.isatty():
        raise InputError("-t with -i needs a terminal as stdin.", "For piped input, use -i alone.")
    for file in (each for each in (stdin, stdout) if each and each.isatty()):
        columns, rows = os.get_terminal_size(file.fileno())
        if rows and columns:
            return rows, columns
    return 24, 80


class TaskInput:
    def __init__(self, queue: JobQueue, task: TaskRecord, stdin: BinaryIO) -> None:
        self._driver, self._task, self._stdin = queue.driver, task, stdin
        self._node = next((node for node in queue.plan.agents if node.name == task.agent), None)
        self._login = queue.plan.login
        self._stack = ExitStack()

    def start(self, is_terminal: bool) -> None:
        if is_terminal:
            self._attach_terminal()
        else:
            self._feed_fifo()

    def close(self) -> None:
        """Stops reading stdin, and gives the user's terminal its settings back."""
        self._stack.close()

    def _attach_terminal(self) -> None:
        url = self._driver.url((self._task.address[0], self._task.address[1]))
        terminal = TerminalInput(url, self._task.container_id or {}, self._login)
        self._stack.callback(terminal.close)

        def resize(*_: object) -> None:
            terminal.resize(*terminal_size(self._stdin, None))

        with suppress(ValueError):  # only the main thread gets signals
            previous = signal.signal(signal.SIGWINCH, resize)
            self._stack.callback(signal.signal, signal.SIGWINCH, previous)
        resize()
        settings = termios.tcgetattr(self._stdin)
        self._stack.callback(_restore, self._stdin, settings)
        tty.setraw(self._stdin.fileno(), termios.TCSANOW)  # so that Ctrl-C goes to the task
        self._read_stdin(terminal.send, at_end=lambda: None)

    def _feed_fifo(self) -> None:
        if not (node := self._node):
            raise MeslabError(f"-i cannot reach {self._task.agent}, which meslab did not start.")
        path = f"{sandbox_folder(node, self._task)}/{STDIN_FIFO}"
        reading, writing = os.pipe()
        source, target = os.fdopen(reading, "rb"), os.fdopen(writing, "wb")

        def write_in_agent() -> None:
            with suppress(MeslabError, OSError), source, open(os.devnull, "wb") as nowhere:
                words = ["sh", "-c", _WRITE, "sh", path]
                self._driver.execute(node, words, Streams(source, nowhere, nowhere))

        def send(data: bytes) -> None:
            target.write(data)
            target.flush()

        threading.Thread(target=write_in_agent, daemon=True).start()
        self._read_stdin(send, at_end=target.close)

    def _read_stdin(self, send: Callable[[bytes], None], at_end: Callable[[], None]) -> None:
        """Starts a thread that passes stdin on, until that ends or `close` is called."""
        closed, closer = os.pipe()
        self._stack.callback(os.close, closer)
        descriptor = self._stdin.fileno()

        def copy() -> None:
            with suppress(OSError):
                while closed not in select.select([descriptor, closed], [], [])[0]:
                    if not (data := os.read(descriptor, _CHUNK_SIZE)):
                        break
                    send(data)
            with suppress(OSError):
                at_end()
            os.close(closed)

        threading.Thread(target=copy, daemon=True).start()


def _restore(terminal: BinaryIO, settings: list[object]) -> None:
    with suppress(termios.error):  # the terminal may have been closed
        termios.tcsetattr(terminal, termios.TCSADRAIN, settings)  # type: ignore[arg-type]
