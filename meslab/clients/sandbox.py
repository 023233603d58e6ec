"""Reads a task's files through its agent."""

from contextlib import suppress

from meslab.base import recordio
from meslab.clients.endpoint import Endpoint, RefusedError

DISPATCHER = "meslab-dispatcher"
"""The id prefix of an executor that runs many tasks of `run`, each in a folder of its own."""
CHUNK_SIZE = 1 << 16
"""An agent sends at least this much of a file at once, unless the file ends sooner."""


def sandbox_of(framework_id: str, executor_id: str | None, task_id: str) -> str:
    """Returns the path of a task's sandbox in the agent's file API."""
    path = f"/frameworks/{framework_id}/executors/{executor_id or task_id}/runs/latest"
    return f"{path}/tasks/{task_id}" if (executor_id or "").startswith(DISPATCHER) else path


class SandboxFile:
    def __init__(self, agent: Endpoint, path: str) -> None:
        self._agent, self._path = agent, path
        self.offset = 0
        self.exists = False  # as of the last read

    def tail(self, size: int) -> bytes:
        with suppress(RefusedError):
            end = self._agent.get("/files/read", path=self._path, offset="-1")["offset"]
            self.offset = max(end - size, 0)
        return b"".join(iter(self.read, b""))

    def read(self) -> bytes:
        """Returns the next chunk of the file, which is empty if there is no more just now."""
        try:
            # The operator API's READ_FILE would add two lines to the agent's log each time.
            answer = self._agent.get("/files/read", path=self._path, offset=str(self.offset))
        except RefusedError as error:
            if error.status != 404:
                raise
            self.exists = False
            return b""
        self.exists = True
        data = recordio.to_bytes(answer["data"])
        self.offset += len(data)
        return data
