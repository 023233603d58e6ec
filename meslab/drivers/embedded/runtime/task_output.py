"""Connects a task's command to its sandbox's files, either through pipes or a terminal."""

import fcntl
import os
import select
import struct
import subprocess
import termios
import threading
import time
from contextlib import suppress
from typing import Any

from meslab.base.recordio import Json
from meslab.drivers.embedded.runtime import switchboard_files, tree

# The seconds for which a process that outlives the command, such as `tee`, may go on writing.
_GRACE = 0.5
_SWITCHBOARD_MAX_WAIT = 10.0
_LARGEST_PIPE = 1 << 20


class Pipes:
    """Copies a command's output to this process's stdout and stderr.

    Given the files themselves, `echo >/dev/stderr` would truncate them.
    """

    def __init__(self) -> None:
        (stdout, self._stdout), (stderr, self._stderr) = os.pipe(), os.pipe()
        self._targets = {stdout: 1, stderr: 2}
        self._stop_reader, self._stop_writer = os.pipe()
        self._failure: str | None = None
        self._copier = threading.Thread(target=self._copy, daemon=True)

    def popen_options(self) -> dict[str, Any]:
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._stdout, "stderr": self._stderr}
        return streams | {"start_new_session": True}

    def start(self) -> None:
        """Leaves the writing ends to the command, and starts to copy."""
        os.close(self._stdout)
        os.close(self._stderr)
        self._copier.start()

    def linger(self) -> None:
        """Waits briefly for the processes that still write after the command has exited."""
        self._copier.join(_GRACE)

    def close(self) -> str | None:
        """Stores the rest of the output. Returns why some of it was lost, if so."""
        os.close(self._stop_writer)
        self._copier.join()
        os.close(self._stop_reader)
        return self._failure

    def _copy(self) -> None:
        poller = select.poll()
        for descriptor in *self._targets, self._stop_reader:
            poller.register(descriptor, select.POLLIN)
        while self._targets:
            ready = dict(poller.poll())
            # A process outside the task may hold a pipe open, so the end of it may never come.
            is_last = self._stop_reader in ready
            for pipe in list(self._targets):
                is_open = pipe not in ready or self._store(pipe, is_last)
                if is_last or not is_open:
                    poller.unregister(pipe)
                    del self._targets[pipe]
                    os.close(pipe)

    def _store(self, pipe: int, everything: bool) -> bool:
        """Copies what the pipe holds. Returns False at its end, or if the file takes no more."""
        data = memoryview(os.read(pipe, _LARGEST_PIPE if everything else 1 << 16))
        done = 0
        try:
            while done < len(data):
                done += os.write(self._targets[pipe], data[done:])
        except OSError as error:
            self._failure = error.strerror
            return False
        return done > 0


class Terminal:
    """Gives a command the terminal on which Mesos has started this process.

    The container's I/O switchboard has the other end, and copies the output to the sandbox.
    """

    def __init__(self, tty_info: Json) -> None:
        self._terminal = os.dup(0)
        with open("stderr", "ab", 0) as log:
            leave_terminal(log.fileno())
        # A client that has attached early may have set a newer size.
        if (size := tty_info.get("window_size")) and not any(os.get_terminal_size(self._terminal)):
            window = struct.pack("4H", min(size["rows"], 65535), min(size["columns"], 65535), 0, 0)
            fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, window)

    def popen_options(self) -> dict[str, Any]:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._terminal)
        with suppress(OSError):
            # Apache's launcher takes the terminal for its session, in which the task then stays.
            os.tcgetpgrp(self._terminal)
            return streams
        return streams | {"preexec_fn": take_terminal}

    def start(self) -> None:
        """Does nothing. The terminal stays open here, in case the command closes it early."""

    def linger(self) -> None:
        """Does nothing, since the kernel hangs up on what the command leaves in the foreground."""

    def close(self) -> str | None:
        """Waits until the switchboard has stored all output. Returns why it has not, if so."""
        os.close(self._terminal)
        if not (folder := os.environ.get("MESOS_CONTAINERIZER_RUNTIME_DIRECTORY")):
            return None  # under Apache's launcher, which keeps the terminal open
        pid, socket_path = switchboard_files.pid_and_socket(folder)
        deadline = time.monotonic() + _SWITCHBOARD_MAX_WAIT
        while not tree.has_exited(pid):
            if time.monotonic() > deadline:  # a process outside the task holds the terminal
                return None
            time.sleep(0.002)
        if os.path.exists(socket_path):
            return "the terminal's I/O switchboard failed"
        return None


def take_terminal() -> None:
    """Starts a new session, with stdin as its controlling terminal."""
    os.setsid()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def leave_terminal(log: int | None = None) -> None:
    """Points stdin at /dev/null, and stdout and stderr at the log or there too."""
    with open(os.devnull, "r+b", 0) as null:
        os.dup2(null.fileno(), 0)
        for descriptor in 1, 2:
            os.dup2(log or null.fileno(), descriptor)
