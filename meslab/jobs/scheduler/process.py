"""Runs the scheduler until the queue has been idle for a while, or its folder is removed."""

import os
import resource
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.base.waiting import poll
from meslab.jobs.scheduler import PROTOCOL
from meslab.jobs.scheduler.database import Database
from meslab.jobs.scheduler.framework import MASTER_LOST, Framework
from meslab.jobs.scheduler.launcher import LOCK_FILE
from meslab.jobs.scheduler.loop import Loop
from meslab.jobs.scheduler.outputs import OutputStore
from meslab.jobs.scheduler.requests import Requests
from meslab.jobs.scheduler.server import Server, on_hangup
from meslab.jobs.scheduler.table import JobTable
from meslab.jobs.scheduler.tracker import TaskTracker

_IDLE_SECONDS = 30.0
_TICK = 0.5
_LAST_REPLIES_SECONDS = 1.0
_MAX_OPEN_FILES = 10_240  # the most that macOS allows


class SchedulerProcess:
    def __init__(self, folder: Path) -> None:
        self._lock_file = folder / LOCK_FILE
        self._lock_inode = self._lock_file.stat().st_ino
        self._loop, self._table = Loop(), JobTable(Database(folder))
        outputs = OutputStore(folder)
        tracker = TaskTracker(self._loop, self._table, outputs)
        self._framework = Framework(self._loop, self._table, tracker)
        self._requests = Requests(self._loop, self._table, self._framework, outputs)
        self._is_stopping = False
        self._used_at = time.monotonic()

    def run(self, listener: socket.socket) -> None:
        server = Server(listener, self._handle)
        while not self._is_stopping and self._has_folder():
            self._framework.step()
            if server.clients or self._framework.has_work or self._table.write_error:
                self._used_at = time.monotonic()
            elif time.monotonic() - self._used_at > _IDLE_SECONDS:
                self._table.database.close()
                return
            self._loop.run_batch(_TICK)
        self._framework.end_foreground_runs(MASTER_LOST)
        deadline = time.monotonic() + _LAST_REPLIES_SECONDS
        self._table.commit()
        while server.clients and time.monotonic() < deadline:
            self._loop.run_batch(0.005)

    def _has_folder(self) -> bool:
        with suppress(FileNotFoundError):
            return self._lock_file.stat().st_ino == self._lock_inode
        return False

    def _handle(self, request: Json, client: socket.socket) -> Iterator[Json]:
        self._used_at = time.monotonic()
        kind, protocol = request.pop("kind"), request.pop("protocol")
        if kind == "stop":
            self._loop.post(partial(setattr, self, "_is_stopping", True))
            return
        if protocol > PROTOCOL:  # the client then starts its own scheduler, which reconciles
            os._exit(0)
        if kind == "run":
            [job] = self._requests.submit(**request)
            kind, request = "follow", {"job": job["id"], "is_owner": True}
        if kind == "follow":
            request["on_hangup"] = partial(on_hangup, client)
        yield from getattr(self._requests, kind)(**request)


def _refuse_all(listener: socket.socket, error: MeslabError) -> None:
    """Tells the clients that are waiting why the scheduler cannot start."""
    has_answered = threading.Event()

    def refuse(request: Json, client: socket.socket) -> Iterator[Json]:
        has_answered.set()
        raise error

    server = Server(listener, refuse)
    poll(lambda: has_answered.is_set() and not server.clients, _LAST_REPLIES_SECONDS)


def main(queue_folder: str, listening_descriptor: int) -> None:
    folder, listener = Path(queue_folder), socket.socket(fileno=listening_descriptor)
    os.umask(0o077)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # each client takes a file
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_MAX_OPEN_FILES, hard)), hard))
    with suppress(OSError):
        (folder / LOCK_FILE).write_text(str(os.getpid()))
    try:
        process = SchedulerProcess(folder)
    except MeslabError as error:
        _refuse_all(listener, error)
    else:
        process.run(listener)
