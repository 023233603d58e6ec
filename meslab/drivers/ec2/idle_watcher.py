"""Powers an instance off when its cluster has been idle for long enough.

usage: idle_watcher.py SETTINGS_FILE

It runs as a service on every instance, on the instance's own Python, and so imports only the
standard library. The first master's instance decides for all, so that a cluster never stops by
halves. The others ask it for its decision. Whatever cannot be read counts as busy.
"""

from __future__ import annotations

import base64
import json
import socket
import socketserver
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from typing import Any, NamedTuple

_QUEUE_FRAMEWORK = "meslab-run"  # which is registered for as long as any job is unfinished
_LIVE_STATES = ("staging", "starting", "running", "killing", "unreachable")
_NO_ANSWER = (OSError, HTTPException, ValueError, LookupError)
_STOP, _RUN = b"stop\n", b"run\n"
_TIMEOUT = 5.0
_MAX_ANNOUNCEMENT = 60.0


class Settings(NamedTuple):
    name: str
    """This instance's name."""
    idle: float
    pause: float
    decider: str
    """The name of the instance that decides, and answers the others at `address` and `port`."""
    address: str
    port: int
    masters: dict[str, Any]
    agents: dict[str, Any]
    """The daemons' addresses as [host, port], by the names of their instances."""
    login: str


def _get(settings: Settings, address: Any, path: str) -> dict[str, Any]:
    request = urllib.request.Request("http://{}:{}{}".format(*address, path))
    if settings.login:
        encoded = base64.b64encode(settings.login.encode()).decode()
        request.add_header("Authorization", f"Basic {encoded}")
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(request, timeout=_TIMEOUT) as reply:
        return dict(json.load(reply))


def _has_tasks(metrics: dict[str, Any], role: str) -> bool:
    return any(metrics.get(f"{role}/tasks_{state}") for state in _LIVE_STATES)


def idle_mark(settings: Settings) -> str | None:
    """Returns None unless the leading master is idle. The mark changes if a task comes and goes."""
    for name, address in settings.masters.items():
        with suppress(*_NO_ANSWER):
            metrics = _get(settings, address, "/metrics/snapshot")
            if not metrics["master/elected"]:
                continue
            if _has_tasks(metrics, "master"):
                return None
            names = [each["name"] for each in _get(settings, address, "/frameworks")["frameworks"]]
            # ACLs can hide a framework from that list, though not from the metrics.
            count = sum(metrics[f"master/frameworks_{s}"] for s in ("connected", "disconnected"))
            if _QUEUE_FRAMEWORK in names or len(names) < count:
                return None
            return f"{name} {metrics['master/valid_status_updates']}"
    return None


def _any_agent_has_tasks(settings: Settings) -> bool:
    """Asks the agents themselves, since the master knows nothing of one that has not registered."""

    def has_tasks(address: Any) -> bool:
        with suppress(*_NO_ANSWER):
            return _has_tasks(_get(settings, address, "/metrics/snapshot"), "slave")
        return False

    with ThreadPoolExecutor(32) as pool:
        return any(pool.map(has_tasks, settings.agents.values()))


def _await_idleness(settings: Settings) -> None:
    last, since = None, time.monotonic()
    while True:
        is_due = time.monotonic() - since >= settings.idle
        is_busy = is_due and _any_agent_has_tasks(settings)
        mark = None if is_busy else idle_mark(settings)
        if mark is None or mark != last:
            last, since = mark, time.monotonic()
        elif is_due:
            return
        time.sleep(settings.pause)


def _decide(settings: Settings) -> None:
    """Returns when the cluster is idle, and the other instances have heard that."""
    is_idle = threading.Event()
    told = {settings.name}

    class Handler(socketserver.StreamRequestHandler):
        timeout = _TIMEOUT

        def handle(self) -> None:
            with suppress(OSError):
                name = self.rfile.readline(256).decode(errors="replace").strip()
                answer = _STOP if is_idle.is_set() else _RUN
                self.wfile.write(answer)
                if answer == _STOP:
                    told.add(name)

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True
        request_queue_size = socket.SOMAXCONN

    server = Server((settings.address, settings.port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    _await_idleness(settings)
    is_idle.set()
    give_up = time.monotonic() + _MAX_ANNOUNCEMENT
    while {*settings.masters, *settings.agents} - told and time.monotonic() < give_up:
        time.sleep(0.1)


def _follow(settings: Settings) -> None:
    """Returns when the decider says so, or when this instance has long had no decider and no node.

    The latter is a spot instance that AWS has started again, while the others are stopped.
    """
    needed_at = time.monotonic()
    while (answer := _ask_decider(settings)) != _STOP:
        if answer == _RUN or _may_have_a_node(settings):
            needed_at = time.monotonic()
        elif time.monotonic() - needed_at >= settings.idle:
            return
        time.sleep(settings.pause)


def _ask_decider(settings: Settings) -> bytes:
    address = settings.address, settings.port
    with suppress(OSError), socket.create_connection(address, _TIMEOUT) as connection:
        connection.sendall(f"{settings.name}\n".encode())
        with connection.makefile("rb") as reader:
            return reader.readline(256)
    return b""


def _may_have_a_node(settings: Settings) -> bool:
    host, port = {**settings.masters, **settings.agents}[settings.name]
    try:
        socket.create_connection((host, port), _TIMEOUT).close()
    except OSError as error:
        return not isinstance(error, ConnectionRefusedError)
    return True


def _main(path: str) -> None:
    with open(path, encoding="utf-8") as file:
        settings = Settings(**json.load(file))
    (_decide if settings.name == settings.decider else _follow)(settings)
    print("The cluster has been idle for as long as its spec allows.", flush=True)
    subprocess.run(["systemctl", "poweroff"], check=True)


if __name__ == "__main__":
    _main(sys.argv[1])
