"""Checks and repairs a host's firewall, with the script that ansible/roles/firewall installs.

The script runs in a short-lived container, since sudo may need a password and the engine does not.
"""

import re
import zlib

from docker.types import Mount

from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.labels import Labels
from meslab.drivers.engine.nodes import NodeContainers
from meslab.drivers.engine.oneshot_container import run_once
from meslab.drivers.hosts.survey import HOST_FOLDER
from meslab.drivers.optional import FirewallStatus
from meslab.plan.model import PlannedNode

_FIRST_GROUP, _GROUPS = 1_900_000_000, 100_000_000  # above the ids of users and of containers
# An earlier release's script takes any other word than `on` for `off`.
_SCRIPT = """
grep -qs 'on|off|check' /host{path} ||
  {{ echo 'damaged: the rules are missing, or are those of an earlier meslab'; exit; }}
firewall() {{ PATH=/usr/sbin:/usr/bin:/sbin:/bin chroot /host sh {path} "$1"; }}
firewall check"""
_REPAIR = " || { firewall on && firewall check; }"


def agent_group(project: str) -> int:
    """Returns the id of the group by which the firewall knows the sockets of a cluster's agents."""
    return _FIRST_GROUP + zlib.crc32(project.encode()) % _GROUPS


class HostFirewall:
    def __init__(self, engine: Engine, labels: Labels, nodes: list[PlannedNode]) -> None:
        self._engine, self._labels, self._nodes = engine, labels, nodes
        self._containers = NodeContainers(engine, labels).containers(stopped_too=True)

    def status(self) -> FirewallStatus:
        output = self._run("")
        warning = re.search("^warning: (.*)", output, re.M)
        return FirewallStatus(_damage(output), warning and warning[1], self.agents_without_group())

    def repair(self) -> tuple[str | None, bool]:
        """Restores the rules. Returns what was wrong with them, and whether they are intact now."""
        output = self._run(_REPAIR)
        return _damage(output), "intact" in output.splitlines()

    def agents_without_group(self) -> list[str]:
        """Returns the agents that an earlier release started, whose executors are not covered."""
        group, inspect = str(agent_group(self._labels.network)), self._engine.api.inspect_container
        return [
            node.name
            for node in self._nodes
            if node.role == "agent"
            and (found := self._containers.get(node.name))
            and group not in (inspect(found["Id"])["HostConfig"]["GroupAdd"] or [])
        ]

    def _run(self, then: str) -> str:
        names = (node.name for node in self._nodes if node.role != "marathon")
        if not (found := next(filter(None, map(self._containers.get, names)), None)):
            return "the host has none of the cluster's containers"
        project = self._labels.network
        return run_once(
            self._engine,
            found["ImageID"],
            _SCRIPT.format(path=f"{HOST_FOLDER}/{project}/firewall") + then,
            self._labels.with_project,
            network_mode="host",
            cap_add=["NET_ADMIN"],
            mounts=[Mount("/host", "/", type="bind")],
        )


def _damage(output: str) -> str | None:
    if found := re.search("^damaged: (.*)", output, re.M):
        return found[1]
    if "intact" in output.splitlines():
        return None
    return f"the rules cannot be read: {' '.join(output.split())[-300:]}"
