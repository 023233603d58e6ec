"""Sends requests to a cluster's scheduler, on this machine or on the master's host."""

import json
import math
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cached_property
from io import BufferedReader
from typing import TYPE_CHECKING, Any

from meslab.base import home
from meslab.base.errors import RESTART_HINT, HostsStoppedError, InputError, MeslabError
from meslab.base.login import LOGIN_FILE
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.base.waiting import poll
from meslab.clients.leader import ELECTION_SECONDS
from meslab.drivers.interface import Driver
from meslab.drivers.optional import Billed, RemoteHosts
from meslab.jobs.scheduler import PROTOCOL, launcher
from meslab.plan.model import Plan

if TYPE_CHECKING:
    from meslab.jobs.remote_scheduler import RemoteScheduler

MAX_CLIENT_ABSENCE = 86_400.0
"""How long a foreground run on a remote host outlasts its connection, as when a laptop sleeps."""
_MAX_SILENCE = 15.0
"""How long a master may fail to answer while its host can be reached."""
_ATTEMPTS = 4
_MAX_STOP_WAIT = 5.0


class ConnectionLostError(MeslabError):
    """The connection closed before the last reply. The request may have been carried out."""


class SchedulerConnection:
    def __init__(self, plan: Plan, driver: Driver, reporter: Reporter) -> None:
        self._plan, self._driver, self._reporter = plan, driver, reporter
        self._folder = home.queue_folder(driver.cluster)
        self._remote_marker = self._folder.with_name("remote")

    @cached_property
    def remote(self) -> "RemoteScheduler | None":
        """The scheduler on the master's host, or None if it runs on this machine."""
        if not isinstance(self._driver, RemoteHosts) or self._folder.exists():
            return None
        from meslab.jobs.remote_scheduler import RemoteScheduler

        return RemoteScheduler(self._driver, str(self._plan.master.host))

    def create(self) -> None:
        """Makes the queue's folder, unless the cluster has a queue already."""
        if self.exists():
            return
        self._folder.parent.mkdir(mode=0o700, exist_ok=True)
        if self.remote and (obstacle := self.remote.obstacle()):
            self._reporter.warn(f"{obstacle} The queue runs on this machine, while that is awake.")
            self.remote = None
        if self.remote:
            self._remote_marker.touch()
        else:
            self._folder.mkdir(mode=0o700, exist_ok=True)

    def exists(self) -> bool:
        return self._folder.exists() or self._remote_marker.exists()

    def settings(self) -> Json:
        """Returns the scheduler's Settings, and makes the queue if there is none yet.

        Raises MeslabError if no master is running, since another cluster may have its port.
        """
        plan, driver = self._plan, self._driver
        if not driver.running() & {node.name for node in plan.masters}:
            raise MeslabError("The master is not running.", RESTART_HINT)
        self.create()
        nodes = [*plan.masters, *plan.agents]
        for node in nodes if not self.remote else ():
            driver.url(node.address)  # which restores a relay or a tunnel
        max_master_outage = _MAX_SILENCE if driver.can_be_unreachable else 0.0
        if isinstance(driver, RemoteHosts) and not self.remote:
            max_master_outage = MAX_CLIENT_ABSENCE  # the scheduler sleeps when this machine does
        if plan.masters[1:]:
            max_master_outage = max(max_master_outage, ELECTION_SECONDS)
        secrets = {"secrets": {f"/{LOGIN_FILE}": plan.login.text}} if plan.login else {}
        return {
            "nodes": [
                {"name": each.name, "role": each.role, "flags": each.flags} | secrets
                for each in nodes
            ],
            "addresses": plan.addresses if self.remote else {},
            "max_master_outage": max_master_outage,
            "max_client_absence": MAX_CLIENT_ABSENCE if self.remote else 0.0,
            "trusts_any_master": isinstance(driver, RemoteHosts) or bool(plan.masters[1:]),
        }

    def ask(self, kind: str, **arguments: Any) -> list[Json]:
        """Returns all replies to a request, which is repeated if the scheduler exits meanwhile."""
        for attempt in range(1, _ATTEMPTS):
            with suppress(ConnectionLostError):
                return list(self.stream(kind, arguments))
            time.sleep(attempt * 0.05)
        return list(self.stream(kind, arguments))

    def stream(
        self, kind: str, arguments: Json, on_open: Callable[[socket.socket], object] = bool
    ) -> Iterator[Json]:
        """Yields the replies to one request. `on_open` gets the socket, so as to shut it down."""
        with closing(self._open()) as connection:
            on_open(connection)
            yield from _exchange(connection, kind, arguments, self._log_name())

    def _log_name(self) -> str:
        if self.remote:
            return f"The file `log` in the queue's folder on {self._plan.master.host}"
        return str(self._folder / launcher.LOG_FILE)

    def is_out_of_reach(self) -> bool:
        """Returns whether the scheduler may be running on a host that does not answer now."""
        driver = self._driver
        return bool(
            self.remote
            and isinstance(driver, RemoteHosts)
            and driver.is_out_of_reach(self._plan.master)
        )

    def check_hosts_run(self) -> None:
        """Raises HostsStoppedError if the cluster's paid hosts have stopped."""
        if isinstance(self._driver, Billed) and (reason := self._driver.why_stopped()):
            raise HostsStoppedError(reason)

    def is_past_deadline(self) -> bool:
        """Returns whether the time has come at which the cluster's paid hosts stop themselves."""
        return time.time() >= (self._deadline() or math.inf)

    def announce_deadline(self) -> None:
        """Says when paid hosts will end a new job. Raises HostsStoppedError if they are stopped."""
        if isinstance(self._driver, Billed) and not self._driver.running():
            self.check_hosts_run()
        if (deadline := self._deadline()) and (minutes := round((deadline - time.time()) / 60)) > 0:
            when = f"in {minutes // 60} h {minutes % 60} min"
            self._reporter.note(
                f"The instances stop themselves {when}, at "
                f"{time.strftime('%a %H:%M', time.localtime(deadline))}, even if a job is running. "
                "`meslab up` renews the ttl."
            )

    def _deadline(self) -> float | None:
        return self._driver.expires() if isinstance(self._driver, Billed) else None

    def _open(self) -> socket.socket:
        if not self.exists():
            raise MeslabError("The cluster has been removed, and its job queue with it.")
        return self.remote.connect() if self.remote else launcher.connect(str(self._folder))


def start_scheduler(cluster: str) -> None:
    """Starts the cluster's scheduler on this machine, unless it runs, and does not wait for it."""
    folder = home.queue_folder(cluster)
    for each in folder.parent, folder:
        each.mkdir(mode=0o700, exist_ok=True)
    launcher.start(str(folder))


def stop_scheduler(cluster: str) -> None:
    """Stops the cluster's scheduler if it runs on this machine, and waits until it has gone."""
    folder = str(home.queue_folder(cluster))
    if connection := launcher.connect_if_running(folder):
        with closing(connection), suppress(MeslabError):
            connection.settimeout(_MAX_STOP_WAIT)
            list(_exchange(connection, "stop", {}, launcher.LOG_FILE))
        poll(lambda: not launcher.is_running(folder), _MAX_STOP_WAIT, 0.002)


def _exchange(connection: socket.socket, kind: str, arguments: Json, log: str) -> Iterator[Json]:
    request = json.dumps({"kind": kind, "protocol": PROTOCOL} | arguments).encode() + b"\n"
    with suppress(OSError):  # the scheduler may have refused the request, and say why
        connection.sendall(request)
    with connection.makefile("rb") as reader:
        while (line := _read_line(reader)).endswith(b"\n"):
            message = json.loads(line)
            if "error" in message:
                raise (InputError if message["is_input"] else MeslabError)(*message["error"])
            if "done" in message:
                return
            yield message["reply"]
    raise ConnectionLostError(
        "The connection to the queue's scheduler was lost.",
        f"Try again. {log} may say why.",
    )


def _read_line(reader: BufferedReader) -> bytes:
    with suppress(OSError):
        return reader.readline()
    return b""
