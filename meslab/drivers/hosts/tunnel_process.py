"""Keeps a cluster's tunnels running. tunnels.py is the process that it starts."""

import hashlib
import json
import os
import socket
import threading
from contextlib import ExitStack, suppress

from meslab.base.background import start_in_background
from meslab.base.errors import DriverDownError
from meslab.base.files import locked
from meslab.base.reporter import Reporter
from meslab.base.waiting import poll
from meslab.drivers.hosts.hosts_file import HostsFile, HostsRecord

CONTROL = "control"
SESSION = "session-"
STOP = b"stop"
_MAX_WAIT = 30.0
# A process that a signal has ended is started again.
_SUPERVISOR = 'until "$@" || [ $? -le 128 ]; do sleep 1; done'


def signature(record: HostsRecord) -> dict[str, str]:
    """Returns the hosts' digest and SSH agent socket. The process is outdated if they change."""
    hosts = hashlib.sha256(repr(record.hosts).encode()).hexdigest()
    return {"hosts": hosts, "agent": os.environ.get("SSH_AUTH_SOCK", "")}


class TunnelProcess:
    def __init__(self, cluster: str) -> None:
        self.hosts_file = HostsFile(cluster)
        self.status_file = self.hosts_file.folder / "tunnels.json"
        self.lock_file = self.hosts_file.folder / "tunnels.lock"
        self._thread_lock = threading.Lock()

    def ensure(self) -> str | None:
        """Starts the process if needed. Returns its sockets' folder, or None without hosts."""
        record = self.hosts_file.read()
        if not record or not record.hosts:
            return None
        if folder := self._current_folder(record):
            return folder
        with (
            self._thread_lock,
            locked(self.hosts_file.folder / "start.lock", Reporter(), "tunnelling"),
        ):
            return self._current_folder(record) or self._start()

    def index_of(self, host: str) -> int:
        """Returns the host's number in the names of the process's sockets."""
        record = self.hosts_file.read()
        names = [each.login.name for each in record.hosts] if record else []
        if host not in names:
            raise DriverDownError(f"meslab has no record of the host {host}.", "Run `meslab up`.")
        return names.index(host)

    def open_session(self, host: str, words: list[str]) -> socket.socket:
        """Runs a command on a host. Returns a socket that is the command's stdin and stdout."""
        index = self.index_of(host)
        self.stop_if_outdated()
        with ExitStack() as on_failure:
            session = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            try:
                session.connect(f"{self.ensure()}/{SESSION}{index}")
                session.sendall(json.dumps(words).encode() + b"\n")
                with session.makefile("rb", buffering=0) as reader:
                    error = json.loads(reader.readline())
            except (OSError, ValueError):
                error = f"The connection to {host} was lost.", "Try again, or see `meslab status`."
            if error:
                raise DriverDownError(*error)
            on_failure.pop_all()
        return session

    def stop(self) -> None:
        """Stops the process, and returns once its ports are free."""
        folder = self._status().get("folder", "")
        if self._send(STOP):
            poll(lambda: not os.path.exists(folder), _MAX_WAIT)

    def stop_if_outdated(self) -> None:
        """Stops an earlier release's process, which has no sessions and no backoff."""
        if (folder := self._status().get("folder")) and not os.path.exists(f"{folder}/{SESSION}0"):
            self.stop()

    def _current_folder(self, record: HostsRecord) -> str | None:
        """Returns the folder of the running process, or None if there is none or it is outdated."""
        ours, theirs = signature(record), self._send(b"")
        if not theirs or theirs["hosts"] != ours["hosts"]:
            return None
        agent_is_gone = theirs["agent"] != ours["agent"] and not os.path.exists(theirs["agent"])
        return None if agent_is_gone and ours["agent"] else self._status().get("folder")

    def _start(self) -> str:
        self.stop()
        self.status_file.unlink(missing_ok=True)
        module, log = "meslab.drivers.hosts.tunnels", self.hosts_file.folder / "tunnels.log"
        with log.open("wb") as file:
            start_in_background(
                module, self.hosts_file.cluster, script=_SUPERVISOR, stdout=file, stderr=file
            )
        if not (status := poll(self._status, _MAX_WAIT)):
            raise DriverDownError("The tunnels to the hosts did not start.", f"See {log}")
        if "folder" not in status:
            raise DriverDownError(status["cause"], status["fix"])
        return status["folder"]

    def _status(self) -> dict[str, str]:
        with suppress(FileNotFoundError, ValueError):
            return dict(json.loads(self.status_file.read_bytes()))
        return {}

    def _send(self, command: bytes) -> dict[str, str] | None:
        """Sends a command to the process. Returns its signature, or None if it is not running."""
        with suppress(OSError, KeyError, ValueError), socket.socket(socket.AF_UNIX) as control:
            control.settimeout(_MAX_WAIT)
            control.connect(f"{self._status()['folder']}/{CONTROL}")
            with control.makefile("rb") as reader:
                greeting = dict(json.loads(reader.readline()))
            control.sendall(command)
            return greeting
        return None
