"""Runs commands in containers, and connects their input and output."""

import io
import os
import signal
import socket
import struct
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any, BinaryIO

from docker.errors import APIError

from meslab.base.errors import MeslabError
from meslab.drivers.engine.connection import Engine
from meslab.drivers.interface import Streams

STDOUT = 1
_HEADER = struct.Struct(">BxxxL")


class Attachment:
    """A hijacked API connection, which carries a process's input and output."""

    def __init__(self, hijacked: Any) -> None:
        self._response = hijacked._response
        # docker-py reads the bare socket, and so loses what came in with the reply's headers.
        self._reader = self._response.raw._fp.fp
        self._socket = getattr(hijacked, "_sock", hijacked)
        self._socket.settimeout(None)

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._response.close()

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Yields each chunk of output, with the number of its stream."""
        with suppress(OSError, ValueError):
            while len(header := self._reader.read(_HEADER.size)) == _HEADER.size:
                stream, size = _HEADER.unpack(header)
                yield stream, self._reader.read(size)

    def terminal_output(self) -> Iterator[tuple[int, bytes]]:
        while data := self._reader.read1(1 << 16):
            yield STDOUT, data

    def feed(self, read: Callable[[int], bytes]) -> None:
        """Starts a thread that sends the process what `read` returns, until that is empty."""

        def chunks() -> Iterator[bytes]:
            with suppress(OSError):
                while data := read(1 << 16):
                    yield data

        threading.Thread(target=self.send, args=(chunks(),), daemon=True).start()

    def send(self, chunks: Iterable[bytes]) -> None:
        """Sends the process all of its input, or as much as it takes."""
        for chunk in chunks:
            try:
                self._socket.sendall(chunk)
            except OSError:
                break
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_WR)  # SSLSocket's would end TLS


def start_command(
    engine: Engine, container: str, words: Sequence[str], stdin: bool, terminal: bool = False
) -> tuple[str, Attachment]:
    variables = {"TERM": os.environ.get("TERM", "xterm")} if terminal else None
    command = engine.api.exec_create(
        container, list(words), stdin=stdin, tty=terminal, environment=variables
    )["Id"]
    return command, Attachment(engine.api.exec_start(command, tty=terminal, socket=True))


def execute(engine: Engine, container: str, words: Sequence[str], streams: Streams) -> int:
    stdin = streams.stdin
    terminal = bool(stdin and stdin.isatty() and streams.stdout.isatty())
    # The shell gives the usual exit codes, 126 and 127, for a command that cannot start.
    words = ["/bin/sh", "-c", 'exec "$@"', "meslab", *words]
    command, attachment = start_command(engine, container, words, stdin is not None, terminal)
    mode = _raw_terminal(engine, command, stdin) if stdin and terminal else nullcontext()
    with closing(attachment), mode:
        if stdin:
            attachment.feed(lambda size: os.read(stdin.fileno(), size))
        for stream, data in attachment.terminal_output() if terminal else attachment.frames():
            target: BinaryIO = streams.stdout if stream == STDOUT else streams.stderr
            target.write(data)
            target.flush()
    return _exit_code(engine, command)


def output_of(engine: Engine, container: str, script: str, *arguments: str) -> bytes:
    """Runs a shell script and returns its stdout. Pass untrusted text in `arguments`."""
    stdout, stderr = io.BytesIO(), io.BytesIO()
    words = ["/bin/sh", "-ec", script, "meslab", *arguments]
    if execute(engine, container, words, Streams(None, stdout, stderr)):
        problem = stderr.getvalue().decode(errors="replace").strip()
        raise MeslabError(f"A command failed in {container}: {problem}")
    return stdout.getvalue()


def write_file(engine: Engine, container: str, path: str, chunks: Iterable[bytes]) -> None:
    """Writes a file in a container. Unlike `put_archive`, this need not know the size first."""
    words = ["/bin/sh", "-c", 'exec cat >"$1"', "meslab", path]
    command, attachment = start_command(engine, container, words, stdin=True)
    with closing(attachment):
        attachment.send(chunks)
        problem = b"".join(data for _, data in attachment.frames()).decode(errors="replace")
    if _exit_code(engine, command):
        raise MeslabError(f"{path} cannot be written in {container}: {problem.strip()}")


@contextmanager
def _raw_terminal(engine: Engine, command: str, terminal: BinaryIO) -> Iterator[None]:
    """Passes every key, including Ctrl-C, and the window's size on to the command."""

    def resize(*_: object) -> None:
        columns, lines = os.get_terminal_size(terminal.fileno())
        with suppress(APIError):  # the command may have ended
            engine.api.exec_resize(command, height=lines, width=columns)

    settings, handler = termios.tcgetattr(terminal), signal.signal(signal.SIGWINCH, resize)
    try:
        tty.setraw(terminal.fileno(), termios.TCSANOW)
        resize()
        yield
    finally:
        signal.signal(signal.SIGWINCH, handler)
        termios.tcsetattr(terminal, termios.TCSADRAIN, settings)


def _exit_code(engine: Engine, command: str) -> int:
    while (state := engine.api.exec_inspect(command))["Running"]:
        time.sleep(0.01)
    return int(state["ExitCode"])
