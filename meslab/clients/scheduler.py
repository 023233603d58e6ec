"""A framework's connection to the master, on the v1 scheduler API."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import urllib3

from meslab.base import recordio
from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.clients.endpoint import TIMEOUT, Endpoint, UnreachableError

_PATH = "/api/v1/scheduler"
_READ_TIMEOUT = 50.0  # three missed heartbeats


class Scheduler:
    """A subscribed framework. Without a failover_timeout, it ends when this process ends."""

    def __init__(self, master: Endpoint, framework: Json) -> None:
        """Subscribes. A FrameworkInfo that has an id takes over that framework."""
        identity = {"framework_id": framework["id"]} if "id" in framework else {}
        response = master.post(
            _PATH,
            {"type": "SUBSCRIBE", "subscribe": {"framework_info": framework}, **identity},
            preload_content=False,
            timeout=urllib3.Timeout(connect=TIMEOUT, read=_READ_TIMEOUT),
        )
        self.events = _read(response)
        """Yields events until the connection is lost."""
        first = next(self.events, {})
        if not first:
            raise UnreachableError("The master closed the connection.", "See `meslab status`.")
        if "subscribed" not in first:
            why = first.get("error", {}).get("message", "it gave no reason")
            raise MeslabError(f"The master refused the job: {why}.", "Check the master's flags.")
        self.framework_id = str(first["subscribed"]["framework_id"]["value"])
        self._master = master.pinned()
        self._stream_id = {"Mesos-Stream-Id": response.headers["Mesos-Stream-Id"]}

    def call(self, kind: str, **arguments: Any) -> None:
        call = {"type": kind, "framework_id": {"value": self.framework_id}}
        body = call | ({kind.lower(): arguments} if arguments else {})
        self._master.post(_PATH, body, self._stream_id)

    def teardown(self) -> None:
        """Removes the framework, if the master answers."""
        with suppress(MeslabError):
            self.call("TEARDOWN")


def _read(response: urllib3.BaseHTTPResponse) -> Iterator[Json]:
    with suppress(urllib3.exceptions.HTTPError, OSError, ValueError), response:
        yield from recordio.events(io.BufferedReader(_UnbufferedReader(response)))


class _UnbufferedReader(io.RawIOBase):
    """Reads data as it arrives. A response's read() waits for a full buffer, delaying events."""

    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._response = response

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._response.read1(len(buffer))
        buffer[: len(data)] = data
        return len(data)
