"""Launches, signals and waits for nested containers, on the agent's v1 operator API."""

import http.client
import os
import signal
import time
import uuid
from contextlib import closing, suppress

from meslab.base import recordio
from meslab.base.login import LOGIN_FILE, Login, headers_for
from meslab.base.recordio import Json
from meslab.drivers.embedded.runtime import NODE_VARIABLE

_RETRY_PAUSE = 0.2


class RefusedError(Exception):
    """The agent answered with an error. The message is the agent's."""


class AgentAwayError(Exception):
    """The agent is down, or still recovering."""


class Container:
    """A container below `parent`, which need not have been launched yet."""

    def __init__(self, endpoint: str, parent: Json, prefix: str = "") -> None:
        self._endpoint = endpoint
        self.id: Json = {"value": f"{prefix}{uuid.uuid4()}", "parent": parent}

    def launch(self, fields: Json) -> None:
        """Returns once the container's URIs are fetched and its command has been started."""
        self._call("LAUNCH_CONTAINER", fields)

    def wait(self) -> Json:
        """Returns the fields of the agent's WaitNestedContainer response."""
        ending: Json = recordio.decode(self._call("WAIT_NESTED_CONTAINER"))["wait_nested_container"]
        return ending

    def send(self, number: int) -> None:
        with suppress(RefusedError):  # as when the container has ended
            self._call("KILL_NESTED_CONTAINER", {"signal": number})

    def run_check(self, command: Json, timeout: float | None) -> int:
        """Runs a command in this container's folder, environment and namespaces.

        Returns its exit code. Raises TimeoutError if it takes too long.
        """
        session = Container(self._endpoint, self.id, prefix="check-")
        deadline = timeout and time.monotonic() + timeout
        try:
            # The agent destroys a session's container when its connection closes.
            with closing(http.client.HTTPConnection(self._endpoint, timeout=timeout)) as connection:
                kind = "LAUNCH_NESTED_CONTAINER_SESSION"
                output = session._post(connection, kind, {"command": command})
                while output.read1():
                    if deadline:
                        if (left := deadline - time.monotonic()) <= 0:
                            raise TimeoutError
                        connection.sock.settimeout(left)
            status = session.wait().get("exit_status")
        except (ConnectionError, http.client.HTTPException) as error:
            raise AgentAwayError from error
        except TimeoutError:  # the agent misses a connection that closes during the launch
            session.send(signal.SIGKILL)
            raise
        finally:
            with suppress(RefusedError):
                session.wait()
                session._call("REMOVE_NESTED_CONTAINER")
        if status is None:
            raise AgentAwayError
        return os.waitstatus_to_exitcode(status)

    def _call(self, kind: str, fields: Json | None = None) -> bytes:
        """Makes a call, and repeats it while the agent is away.

        No deadline is needed, since the executor exits if its agent does not come back.
        """
        while True:
            with (
                suppress(OSError, http.client.HTTPException, AgentAwayError),
                closing(http.client.HTTPConnection(self._endpoint)) as connection,
            ):
                return self._post(connection, kind, fields or {}).read()
            time.sleep(_RETRY_PAUSE)

    def _post(
        self, connection: http.client.HTTPConnection, kind: str, fields: Json
    ) -> http.client.HTTPResponse:
        call = {"type": kind, kind.lower(): {"container_id": self.id} | fields}
        connection.request("POST", "/api/v1", recordio.encode(call), recordio.HEADERS | _login())
        response = connection.getresponse()
        if response.status < 300:
            return response
        body = response.read()
        if response.status == 503 or body == recordio.NO_SUCH_ROUTE:  # it has no routes yet
            raise AgentAwayError
        reason = body.decode(errors="replace")
        raise RefusedError(reason or f"The agent answered {kind} with '{response.reason}'")


def _login() -> dict[str, str]:
    """Returns the headers that the agent of a cluster with `auth` asks for."""
    folder = os.environ.get(NODE_VARIABLE, "/opt/meslab")  # the latter in the tests' base image
    with suppress(FileNotFoundError), open(f"{folder}/flags/{LOGIN_FILE}") as file:
        return headers_for(Login.parse(file.read()))
    return {}
