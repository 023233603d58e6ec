"""A framework's connection to the master, on the v1 scheduler API."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import urllib3

from meslab import recordio
from meslab.clients.endpoint import TIMEOUT, Endpoint
from meslab.errors import MeslabError
from meslab.recordio import Json

_PATH = "/api/v1/scheduler"
_SILENCE = 50.0  # three missed heartbeats


class Scheduler:
    """Mesos removes the framework, and kills its tasks, as soon as this process is gone."""

    def __init__(self, master: Endpoint, framework: Json) -> None:
        self._master = master
        self._response = master.post(
            _PATH,
            {"type": "SUBSCRIBE", "subscribe": {"framework_info": framework}},
            preload_content=False,
            timeout=urllib3.Timeout(connect=TIMEOUT, read=_SILENCE),
        )
        self.events = self._read()
        """Ends when the master is lost."""
        first = next(self.events, {})
        if "subscribed" not in first:
            why = first.get("error", {}).get("message", "it closed the connection")
            raise MeslabError(f"The master refused the job: {why}.", "Check the master's flags.")
        self.framework_id: str = first["subscribed"]["framework_id"]["value"]

    def call(self, kind: str, **arguments: Any) -> None:
        call = {"type": kind, "framework_id": {"value": self.framework_id}}
        stream = {"Mesos-Stream-Id": self._response.headers["Mesos-Stream-Id"]}
        self._master.post(_PATH, call | ({kind.lower(): arguments} if arguments else {}), stream)

    def teardown(self) -> None:
        with suppress(MeslabError):
            self.call("TEARDOWN")

    def _read(self) -> Iterator[Json]:
        with suppress(urllib3.exceptions.HTTPError, OSError, ValueError), self._response:
            yield from recordio.events(io.BufferedReader(_AsItArrives(self._response)))


class _AsItArrives(io.RawIOBase):
    """A response's own read() waits for a full buffer, which would hold events back."""

    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._response = response

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._response.read1(len(buffer))
        buffer[: len(data)] = data
        return len(data)
