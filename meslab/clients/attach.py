"""Types into a task's terminal, through the agent's ATTACH_CONTAINER_INPUT call."""

import queue
import select
import socket
import threading
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPException

import urllib3
from urllib3.connection import HTTPConnection

from meslab.base import recordio
from meslab.base.login import Login, headers_for
from meslab.base.recordio import Json
from meslab.clients.endpoint import TIMEOUT

_HEADERS = {
    "Content-Type": "application/recordio",
    "Message-Content-Type": "application/json",
    "Accept": "application/json",
}
_FAILURES = OSError, HTTPException, urllib3.exceptions.HTTPError
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_IDLE_LIMIT, _CALL_LIMIT = 0.5, 5.0  # seconds, after which a call is ended


class TerminalInput:
    """Streams keys and window sizes to a container's terminal, from a thread of its own.

    No method blocks, and each may be called from any thread or a signal handler.

    A call stays open only while input flows. If one breaks off, Mesos's switchboard takes it for
    open ever after and refuses all others, so an idle session must have none that could break.
    """

    def __init__(self, agent_url: str, container_id: Json, login: Login | None = None) -> None:
        self._headers = _HEADERS | headers_for(login)
        self._agent, self._container_id = urllib3.util.parse_url(agent_url), container_id
        # None ends the input. SimpleQueue.put is reentrant, which a signal handler needs.
        self._messages: queue.SimpleQueue[Json | None] = queue.SimpleQueue()
        self._is_closed = False
        threading.Thread(target=self._forward, name="terminal-input", daemon=True).start()

    def send(self, data: bytes) -> None:
        if data:
            encoded = b64encode(data).decode()
            self._messages.put({"type": "DATA", "data": {"type": "STDIN", "data": encoded}})

    def resize(self, rows: int, columns: int) -> None:
        size = {"window_size": {"rows": rows, "columns": columns}}
        self._messages.put({"type": "CONTROL", "control": {"type": "TTY_INFO", "tty_info": size}})

    def close(self) -> None:
        """Detaches once the queued input is sent. The task sees no end of file: that is Ctrl-D."""
        self._is_closed = True
        self._messages.put(None)

    def _forward(self) -> None:
        pause = _SHORTEST_PAUSE
        pending: list[Json] = []
        while message := pending.pop(0) if pending else self._messages.get():
            if pending := self._call([message, *pending]):
                if self._is_closed:
                    return
                time.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE) if pending else _SHORTEST_PAUSE

    def _call(self, messages: list[Json]) -> list[Json]:
        """Sends the messages and those that follow soon. Returns the ones to send again."""
        # urllib3 sets TCP_NODELAY, and a bare connection knows no proxy.
        connection = HTTPConnection(self._agent.host or "", self._agent.port, timeout=TIMEOUT)
        with closing(connection):
            try:
                connection.connect()
            except _FAILURES:
                return messages
            assert connection.sock
            connection.timeout = None  # a task may leave its input unread for any time
            with suppress(*_FAILURES):  # a refusal may still be there to read
                body = self._records(connection.sock, messages)
                connection.request("POST", "/api/v1", body, self._headers, chunked=True)
            with suppress(*_FAILURES):
                # While another call is open, the switchboard answers 409 and hangs up. An agent
                # that is still writing to it reports that as 500.
                return [] if connection.getresponse().status == 200 else messages
        # With no answer the keys may have arrived. Typing them twice is worse than losing them.
        return [message for message in messages if message["type"] == "CONTROL"][-1:]

    def _records(self, peer: socket.socket, messages: list[Json]) -> Iterator[bytes]:
        """Yields the body of a call, and adds the messages that it takes to the list."""
        yield _record("CONTAINER_ID", self._container_id)
        yield from (_record("PROCESS_IO", message) for message in messages)
        deadline = time.monotonic() + _CALL_LIMIT
        with suppress(queue.Empty):
            while time.monotonic() < deadline and not _has_answered(peer):
                if (message := self._messages.get(timeout=_IDLE_LIMIT)) is None:
                    self._messages.put(None)
                    return
                messages.append(message)
                yield _record("PROCESS_IO", message)


def _record(kind: str, content: Json) -> bytes:
    arguments = {"type": kind, kind.lower(): content}
    call = recordio.encode({"type": "ATTACH_CONTAINER_INPUT", "attach_container_input": arguments})
    return b"%d\n%b" % (len(call), call)


def _has_answered(peer: socket.socket) -> bool:
    """Returns whether the agent has responded or closed the connection."""
    poller = select.poll()
    poller.register(peer, select.POLLIN)
    return bool(poller.poll(0))
