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
        self._master, self._framework = master, framework
        self._torn_down = False
        self.framework_id = self._subscribe({})
        self.events = self._follow()
        """Ends when the master is lost for good. A new leader's begin with SUBSCRIBED."""

    def call(self, kind: str, **arguments: Any) -> None:
        call = {"type": kind, "framework_id": {"value": self.framework_id}}
        leader, stream = self._connection
        try:
            leader.post(_PATH, call | ({kind.lower(): arguments} if arguments else {}), stream)
        except MeslabError:
            if not self._master.can_fail_over:  # otherwise the events will tell
                raise

    def teardown(self) -> None:
        self._torn_down = True
        with suppress(MeslabError):
            self.call("TEARDOWN")

    def _subscribe(self, known_as: Json) -> str:
        info = self._framework | ({"id": known_as["framework_id"]} if known_as else {})
        response = self._master.post(
            _PATH,
            {"type": "SUBSCRIBE", "subscribe": {"framework_info": info}, **known_as},
            preload_content=False,
            timeout=urllib3.Timeout(connect=TIMEOUT, read=_SILENCE),
        )
        self._stream = _read(response)
        first = next(self._stream, {})
        if "subscribed" not in first:
            why = first.get("error", {}).get("message", "it closed the connection")
            raise MeslabError(f"The master refused the job: {why}.", "Check the master's flags.")
        stream_id = {"Mesos-Stream-Id": response.headers["Mesos-Stream-Id"]}
        self._connection = self._master.pinned(), stream_id
        return str(first["subscribed"]["framework_id"]["value"])

    def _follow(self) -> Iterator[Json]:
        while True:
            yield from self._stream
            if self._torn_down or not self._master.can_fail_over:
                return
            try:
                self._subscribe({"framework_id": {"value": self.framework_id}})
            except MeslabError:
                return
            yield {"type": "SUBSCRIBED"}


def _read(response: urllib3.BaseHTTPResponse) -> Iterator[Json]:
    with suppress(urllib3.exceptions.HTTPError, OSError, ValueError), response:
        yield from recordio.events(io.BufferedReader(_AsItArrives(response)))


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
