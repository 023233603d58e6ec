"""An HTTP client for one daemon. It ignores HTTP_PROXY and the like, which are for the internet.

Importing urllib3 takes a fifth of a short command's time, so it waits until an Endpoint is made.
Some commands make none, and others only after they have started a node or a task.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from meslab.base import recordio
from meslab.base.errors import MeslabError
from meslab.base.login import Login, headers_for
from meslab.base.recordio import Json

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

TIMEOUT = 10.0
_CHUNK_SIZE = 1 << 18
_MESOS_APIS = ("/api/v1", "/state")


class UnreachableError(MeslabError):
    """The daemon did not answer, or is not ready yet."""


class RedirectError(UnreachableError):
    """A master that is not the leader redirected the request to `location`."""

    def __init__(self, cause: str, location: str) -> None:
        super().__init__(cause, "`meslab status` shows which masters are running.")
        self.location = location


class RefusedError(MeslabError):
    def __init__(self, cause: str, status: int, body: bytes) -> None:
        super().__init__(cause, "`meslab logs` may say more.")
        self.status, self.body = status, body


class Endpoint:
    can_fail_over = False

    def __init__(
        self, name: str, url: str, timeout: float = TIMEOUT, *, login: Login | None = None
    ) -> None:
        from urllib3 import PoolManager

        self.name = name
        self.url = url
        self.login = login
        self._pool = PoolManager(maxsize=64, retries=False, timeout=timeout)

    def close(self) -> None:
        self._pool.clear()

    def pinned(self) -> Endpoint:
        """Returns a client that stays with the current daemon. The connection pool is shared."""
        endpoint = Endpoint(self.name, self.url, login=self.login)
        endpoint._pool = self._pool
        return endpoint

    def get(self, path: str, /, **query: str) -> Json:
        return self._decoded(self._request("GET", path, fields=query).data)

    def download(self, path: str, /, **query: str) -> Iterator[bytes]:
        """Yields a response's body in chunks."""
        from urllib3.exceptions import HTTPError

        try:
            with self._request("GET", path, fields=query, preload_content=False) as response:
                yield from response.stream(_CHUNK_SIZE)
        except HTTPError as error:
            raise UnreachableError(f"{self.name} broke off a download.") from error

    def serves(self, path: str) -> bool:
        try:
            return bool(self._request("GET", path).data)
        except RefusedError:
            return False

    def refuses_host(self, host: str) -> bool:
        """Returns whether the daemon forbids a request with this Host header."""
        try:
            self._request("GET", "/ping", headers={"Host": host})
        except RefusedError as error:
            return error.status == 403
        return False

    def post(
        self, path: str, call: Json, headers: dict[str, str] | None = None, **options: Any
    ) -> BaseHTTPResponse:
        body, headers = recordio.encode(call), recordio.HEADERS | (headers or {})
        return self._request("POST", path, body=body, headers=headers, **options)

    def send(self, method: str, path: str, body: object = None) -> Any:
        """Sends a JSON request. Returns the decoded response, or None if that has no body."""
        content = {} if body is None else {"body": json.dumps(body).encode()}
        data = self._request(method, path, headers=recordio.HEADERS, **content).data
        return json.loads(data) if data else None

    def operator(self, kind: str, arguments: Json | None = None) -> Json:
        """Calls the v1 operator API, and returns the payload of the response."""
        call = {"type": kind} | ({kind.lower(): arguments} if arguments else {})
        data = self.post("/api/v1", call).data
        answer: Json = self._decoded(data).get(kind.lower(), {}) if data else {}
        return answer

    def _decoded(self, data: bytes) -> Json:
        with suppress(ValueError):
            if isinstance(message := recordio.decode(data), dict):
                return message
        raise UnreachableError(
            f"The program that answers at {self.url} is not {self.name}.",
            "End the program that is using that port.",
        )

    def _request(self, method: str, path: str, **options: Any) -> BaseHTTPResponse:
        from urllib3.exceptions import HTTPError

        fix = f"`meslab status` shows what is running, and `meslab logs {self.name}` why not."
        options["headers"] = options.get("headers", {}) | headers_for(self.login)
        try:
            response = self._pool.request(method, self.url + path, **options)
        except HTTPError as error:
            raise UnreachableError(f"{self.name} does not answer at {self.url}.", fix) from error
        if response.status < 300:
            return response
        reason = response.data.decode(errors="replace").strip().rstrip(".") or response.reason
        if response.status == 307:
            raise RedirectError(
                f"{self.name} is not the leading master.", response.headers["Location"]
            )
        # A daemon listens before it has its routes, and meanwhile finds none of them.
        lacks_routes = path.startswith(_MESOS_APIS) and response.data == recordio.NO_SUCH_ROUTE
        if response.status in (502, 503) or lacks_routes:
            raise UnreachableError(f"{self.name} is not ready: {reason}.", fix)
        raise RefusedError(
            f"{self.name} refused a request: {reason}.", response.status, response.data
        )
