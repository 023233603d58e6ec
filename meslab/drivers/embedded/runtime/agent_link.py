"""An executor's connection to its agent, on the v1 executor API.

It speaks HTTP on plain sockets, since importing http.client would double a container's start time.
"""

import os
import socket
import threading
import time
from binascii import b2a_base64
from contextlib import suppress

from meslab.base import recordio
from meslab.base.recordio import Json
from meslab.drivers.embedded.runtime import commands

_END_OF_HEAD = b"\r\n\r\n"
_RETRY_PAUSE = 0.1  # a restarted agent waits only 2 s for its executors
_AGENT_NOT_READY = (b"403", b"404", b"503")


class StatusSink:
    """Takes a task's status updates. `unacknowledged` holds those still under way, by uuid."""

    def __init__(self) -> None:
        self.unacknowledged: dict[str, Json] = {}

    def update(self, status: Json) -> None:
        raise NotImplementedError

    def acknowledge(self, acknowledged: Json) -> None:
        self.unacknowledged.pop(acknowledged["uuid"], None)


class _RefusedError(ConnectionError):
    """The agent is up, and has rejected a call for good."""


class AgentLink(StatusSink):
    """A subscribed executor. One thread may receive while another sends updates.

    If its framework checkpoints, it outlasts a restart of the agent: it subscribes again, and
    sends along the updates and tasks that the agent has not acknowledged.
    """

    def __init__(self, environment: dict[str, str]) -> None:
        super().__init__()
        self._endpoint = environment["MESOS_AGENT_ENDPOINT"]
        self._ids = {
            "framework_id": {"value": environment["MESOS_FRAMEWORK_ID"]},
            "executor_id": {"value": environment["MESOS_EXECUTOR_ID"]},
        }
        timeout = environment.get("MESOS_RECOVERY_TIMEOUT")  # set only with checkpointing
        self._recovery_timeout = commands.seconds(timeout) if timeout else 0.0
        self._unacknowledged_tasks: dict[str, Json] = {}
        self._lock = threading.Lock()
        self._calls = self._subscription = socket.socket()
        self._subscribe()

    def fileno(self) -> int:
        """Returns a descriptor that is readable when `receive` has work. That may replace it."""
        return self._subscription.fileno()

    def receive(self) -> list[Json]:
        """Waits for data, and returns the events it completes. Raises OSError at the end."""
        try:
            events = self._read_events()
        except OSError:
            if not self._recovery_timeout:
                raise
            self._subscribe()
            return []
        with self._lock:
            for event in events:
                for task in _launched_tasks(event):
                    self._unacknowledged_tasks[task["task_id"]["value"]] = task
        return events

    def update(self, status: Json) -> None:
        uuid = bytearray(os.urandom(16))
        uuid[6], uuid[8] = uuid[6] & 0x0F | 0x40, uuid[8] & 0x3F | 0x80  # Mesos checks the version
        status = status | {
            "uuid": b2a_base64(uuid, newline=False).decode(),
            "source": "SOURCE_EXECUTOR",
            "executor_id": self._ids["executor_id"],
            "timestamp": time.time(),
        }
        with self._lock:
            try:
                self._post(self._calls, {"type": "UPDATE", "update": {"status": status}})
            except OSError as error:
                if isinstance(error, _RefusedError) or not self._recovery_timeout:
                    raise
                # `receive` now subscribes again. A recovering agent takes updates only that way.
                with suppress(OSError):
                    self._subscription.shutdown(socket.SHUT_RDWR)
            self.unacknowledged[status["uuid"]] = status

    def acknowledge(self, acknowledged: Json) -> None:
        with self._lock:
            super().acknowledge(acknowledged)
            self._unacknowledged_tasks.pop(acknowledged["task_id"]["value"], None)

    def close(self) -> None:
        self._calls.close()
        self._subscription.close()

    def _subscribe(self) -> None:
        """Subscribes, and tries again until the recovery timeout while the agent is away."""
        deadline = time.monotonic() + self._recovery_timeout
        while True:
            try:
                with self._lock:
                    self._subscribe_once()
                return
            except OSError as error:
                if isinstance(error, _RefusedError) or time.monotonic() >= deadline:
                    raise
            time.sleep(_RETRY_PAUSE)

    def _subscribe_once(self) -> None:
        self.close()
        self._chunks, self._records = bytearray(), bytearray()
        self._calls = self._connect()
        self._subscription = self._connect()
        pending = {
            "unacknowledged_tasks": list(self._unacknowledged_tasks.values()),
            "unacknowledged_updates": [{"status": each} for each in self.unacknowledged.values()],
        }
        self._post(self._subscription, {"type": "SUBSCRIBE", "subscribe": pending})

    def _read_events(self) -> list[Json]:
        """Reads once. The end of the stream is raised by the next read, after the last events."""
        self._chunks += _read(self._subscription, 1 << 16)
        while (chunk := _take_counted(self._chunks, base=16, trailer=2)) is not None:
            if not chunk:
                self._subscription.shutdown(socket.SHUT_RDWR)
            self._records += chunk
        records = iter(lambda: _take_counted(self._records, base=10, trailer=0), None)
        return [recordio.decode(record) for record in records]

    def _connect(self) -> socket.socket:
        host, _, port = self._endpoint.rpartition(":")
        connection = socket.socket()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        try:
            connection.connect((host, int(port)))
        except OSError:
            connection.close()
            raise
        return connection

    def _post(self, connection: socket.socket, call: Json) -> None:
        """Sends a call and reads the head of the response. Only a subscription has a body."""
        body = recordio.encode(call | self._ids)
        headers = recordio.HEADERS | {"Host": self._endpoint, "Content-Length": str(len(body))}
        lines = ["POST /api/v1/executor HTTP/1.1", *map(": ".join, headers.items())]
        connection.sendall("\r\n".join(lines).encode() + _END_OF_HEAD + body)
        head = _read_head(connection).lower()
        if not (code := head.split()[1]).startswith(b"2"):
            length = int((head.partition(b"content-length:")[2] or b"0").split()[0])
            reason = connection.recv(length, socket.MSG_WAITALL)
            error = ConnectionError if code in _AGENT_NOT_READY else _RefusedError
            raise error(f"the agent refused {call['type']}: {reason!r}")


def _launched_tasks(event: Json) -> list[Json]:
    if event["type"] == "LAUNCH":
        return [event["launch"]["task"]]
    return event["launch_group"]["task_group"]["tasks"] if event["type"] == "LAUNCH_GROUP" else []


def _read(connection: socket.socket, size: int, flags: int = 0) -> bytes:
    if data := connection.recv(size, flags):
        return data
    raise ConnectionError("the agent closed the connection")


def _read_head(connection: socket.socket) -> bytes:
    """Reads a response's status line and headers, and leaves what follows in the socket."""
    head = b""
    while not head.endswith(_END_OF_HEAD):
        before, end, _ = (head + _read(connection, 4096, socket.MSG_PEEK)).partition(_END_OF_HEAD)
        head += _read(connection, len(before + end) - len(head))
    return head


def _take_counted(buffer: bytearray, base: int, trailer: int) -> bytes | None:
    """Removes and returns the first item, or None if that is incomplete.

    Both an HTTP chunk and a RecordIO record are a line with a length, then that many bytes.
    """
    if not (start := buffer.find(b"\n") + 1):
        return None
    end = start + int(buffer[:start], base)
    if len(buffer) < end + trailer:
        return None
    item = bytes(buffer[start:end])
    del buffer[: end + trailer]
    return item
