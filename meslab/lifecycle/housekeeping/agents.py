"""Looks into running agents: at their files through a shell, and at their executors over HTTP."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from tempfile import TemporaryFile

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.clients.endpoint import Endpoint
from meslab.drivers.interface import Driver, Streams
from meslab.plan.model import PlannedNode
from meslab.state.store import Record


class AgentAccess:
    def __init__(self, node: PlannedNode, driver: Driver) -> None:
        self.node, self._driver = node, driver

    def shell(self, script: str, *arguments: str, stdin: Sequence[str] = ()) -> list[str]:
        """Runs a bash script. The items of its input and of its output each end with a NUL."""
        words = ["bash", "-eo", "pipefail", "-c", f"export LC_ALL=C; {script}", "-", *arguments]
        with TemporaryFile() as items, TemporaryFile() as stdout, TemporaryFile() as stderr:
            items.writelines(os.fsencode(item) + b"\0" for item in stdin)
            items.seek(0)
            code = self._driver.execute(self.node, words, Streams(items, stdout, stderr))
            stdout.seek(0)
            stderr.seek(0)
            if code:
                printed = stderr.read().decode(errors="replace").strip()[-500:]
                raise MeslabError(f"A command failed on {self.node.name}: {printed or code}")
            return os.fsdecode(stdout.read()).split("\0")[:-1]

    def sizes(self, paths: Sequence[str]) -> dict[str, int]:
        """Returns the bytes that each path takes on the disk. A path that is gone is left out."""
        script = "du -0 -s -x -B1 --files0-from=- 2>/dev/null || true"
        pairs = (each.split("\t", 1) for each in (self.shell(script, stdin=paths) if paths else ()))
        return {path: int(size) for size, path in pairs}

    def endpoint(self, timeout: float = 30.0) -> closing[Endpoint]:
        node = self.node
        return closing(
            Endpoint(node.name, self._driver.url(node.address), timeout, login=node.login)
        )

    def live_executors(self) -> list[Json]:
        """Returns the executors that have not ended, as the agent's /state describes them."""
        if self.node.flags.keys() & {"acls", "authorizer"}:
            raise MeslabError(f"{self.node.name} has ACLs, which may hide running tasks.")
        with self.endpoint() as agent:
            frameworks = agent.get("/state")["frameworks"]
        return [executor for each in frameworks for executor in each["executors"]]


def live_tasks(executor: Json) -> Iterator[Json]:
    yield from executor["tasks"]
    yield from executor["queued_tasks"]


def agents_of(record: Record, driver: Driver) -> tuple[list[AgentAccess], dict[str, str]]:
    """Returns the agents that can be looked into, and by name why each of the others cannot."""
    alive = driver.running()
    why_not = {
        node.name: "stopped" if node.name not in alive else record.faults[node.name]
        for node in record.plan.agents
        if node.name not in alive or node.name in record.faults
    }
    usable = [AgentAccess(node, driver) for node in record.plan.agents if node.name not in why_not]
    return usable, why_not
