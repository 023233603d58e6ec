"""Connects to the scheduler of a queue's folder, and starts the scheduler if it is not running.

As a program, `launcher FOLDER` relays stdin and stdout to the scheduler, for clients that use SSH.
"""

import fcntl
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

LOCK_FILE = "lock"
"""The scheduler holds a lock on this file, and writes its process id there."""
LOG_FILE = "log"
_SOCKET = "socket"
_MAX_SOCKET_PATH = 100
_MAX_WAIT = 30.0
# A scheduler that a signal has ended is started again, with the same socket and lock.
_SUPERVISOR = 'until "$@" || [ $? -le 128 ]; do sleep 0.1; done'


def connect(folder: str) -> socket.socket:
    """Returns a connection to the scheduler. Raises FileNotFoundError if the folder is missing."""
    deadline = time.monotonic() + _MAX_WAIT
    while not (connection := connect_if_running(folder)):
        if time.monotonic() > deadline:
            raise TimeoutError(f"The scheduler in {folder} accepts no connection.")
        if not start(folder):
            time.sleep(0.01)
    return connection


def connect_if_running(folder: str) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    with suppress(FileNotFoundError, ConnectionError), _socket_path(folder) as path:
        connection.connect(path)
        return connection
    connection.close()
    return None


def is_running(folder: str) -> bool:
    with suppress(FileNotFoundError), _lock(folder) as lock:
        return lock is None
    return False


def start(folder: str) -> bool:
    """Starts the scheduler with a listening socket. Returns False if another has the lock."""
    from meslab.base.background import start_in_background

    with _lock(folder) as lock, socket.socket(socket.AF_UNIX) as listener:
        if lock is None:
            return False
        with _socket_path(folder) as path:
            with suppress(FileNotFoundError):
                os.unlink(path)
            listener.bind(path)
        listener.listen(socket.SOMAXCONN)
        with open(os.path.join(folder, LOG_FILE), "ab") as log:
            start_in_background(
                "meslab.jobs.scheduler",
                folder,
                str(listener.fileno()),
                script=_SUPERVISOR,
                stderr=log,
                pass_fds=[lock, listener.fileno()],
            )
    return True


@contextmanager
def _lock(folder: str) -> Iterator[int | None]:
    """Yields the locked file's descriptor, or None if another process has the lock."""
    with open(os.path.join(folder, LOCK_FILE), "ab") as file:
        descriptor = None
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            descriptor = file.fileno()
        yield descriptor


@contextmanager
def _socket_path(folder: str) -> Iterator[str]:
    """Yields the socket's path, through a temporary link if it is too long for an address."""
    path = os.path.join(folder, _SOCKET)
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        yield path
        return
    link = f"/tmp/meslab-{os.urandom(8).hex()}"
    os.symlink(folder, link)
    try:
        yield os.path.join(link, _SOCKET)
    finally:
        os.unlink(link)


def _relay(connection: socket.socket) -> None:
    def send() -> None:
        with suppress(OSError):
            while data := os.read(0, 1 << 16):
                connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)

    threading.Thread(target=send, daemon=True).start()
    with suppress(OSError):
        while data := connection.recv(1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _relay(connect(sys.argv[1]))
