"""An executor's connection to its agent, on the v1 executor API.

It speaks HTTP on plain sockets, since importing http.client would double a container's start time.
"""

import os
import socket
import time
from binascii import b2a_base64

from meslab.base import recordio
from meslab.base.recordio import Json

_END_OF_HEAD = b"\r\n\r\n"


class StatusSink:
    """Takes a task's status updates. `unacknowledged` holds the uuids that are still under way."""

    def __init__(self) -> None:
        self.unacknowledged: set[str] = set()

    def update(self, status: Json) -> None:
        raise NotImplementedError


class AgentLink(StatusSink):
    """A subscribed executor. Tasks die with their agent, so it never subscribes again."""

    def __init__(self, environment: dict[str, str]) -> None:
        super().__init__()
        self._endpoint = environment["MESOS_AGENT_ENDPOINT"]
        self._ids = {
            "framework_id": {"value": environment["MESOS_FRAMEWORK_ID"]},
            "executor_id": {"value": environment["MESOS_EXECUTOR_ID"]},
        }
        self._chunks, self._records = bytearray(), bytearray()
        self._calls, self._subscription = self._connect(), self._connect()
        self._post(self._subscription, {"type": "SUBSCRIBE", "subscribe": {}})

    def fileno(self) -> int:
        """Returns a descriptor that is readable when `receive` would not block."""
        return self._subscription.fileno()

    def receive(self) -> list[Json]:
        """Waits for data, and returns the events it completes. Raises OSError at the end."""
        self._chunks += _read(self._subscription, 1 << 16)
        while (chunk := _take_counted(self._chunks, base=16, trailer=2)) is not None:
            if not chunk:
                raise ConnectionError("the agent ended the subscription")
            self._records += chunk
        records = iter(lambda: _take_counted(self._records, base=10, trailer=0), None)
        return [recordio.decode(record) for record in records]

    def update(self, status: Json) -> None:
        uuid = bytearray(os.urandom(16))
        uuid[6], uuid[8] = uuid[6] & 0x0F | 0x40, uuid[8] & 0x3F | 0x80  # Mesos checks the version
        status = status | {
            "uuid": b2a_base64(uuid, newline=False).decode(),
            "source": "SOURCE_EXECUTOR",
            "executor_id": self._ids["executor_id"],
            "timestamp": time.time(),
        }
        self._post(self._calls, {"type": "UPDATE", "update": {"status": status}})
        self.unacknowledged.add(status["uuid"])

    def close(self) -> None:
        self._calls.close()
        self._subscription.close()

    def _connect(self) -> socket.socket:
        host, _, port = self._endpoint.rpartition(":")
        connection = socket.socket()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection.connect((host, int(port)))
        return connection

    def _post(self, connection: socket.socket, call: Json) -> None:
        """Sends a call and reads the head of the response. Only a subscription has a body."""
        body = recordio.encode(call | self._ids)
        headers = recordio.HEADERS | {"Host": self._endpoint, "Content-Length": str(len(body))}
        lines = ["POST /api/v1/executor HTTP/1.1", *map(": ".join, headers.items())]
        connection.sendall("\r\n".join(lines).encode() + _END_OF_HEAD + body)
        head = _read_head(connection).lower()
        if not head.split()[1].startswith(b"2"):
            length = int((head.partition(b"content-length:")[2] or b"0").split()[0])
            reason = connection.recv(length, socket.MSG_WAITALL)
            raise ConnectionError(f"the agent refused {call['type']}: {reason!r}")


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
