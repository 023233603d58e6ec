"""Plans the web guard, which makes Mesos and Marathon refuse the requests of foreign web pages.

The guard runs inside each daemon: compose/src/web-guard.c in containers, and the embedded driver's
runtime/web_guard.py. It refuses a request if

- its Host is a name with dots that is not in NAMES, or
- its Origin, or the Referer that JSONP must have, is a foreign page.

A page is not foreign if it has the request's own Host, if NAMES lists it with its port, or if it
has the port of one of NODES, with that node's name or address or with a name in NAMES.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from meslab.plan.model import PlannedNode

if TYPE_CHECKING:
    from meslab.spec.model import Spec

NAMES, NODES = "MESLAB_GUARD_NAMES", "MESLAB_GUARD_NODES"
GUARD_VOLUME = "guard"
"""The volume that takes the guard to Marathon's image."""
GUARD_SOURCE = "zookeeper"
"""The node from whose image the engine fills that volume, when it creates the node's container."""

_FOLDER = "/opt/meslab/guard"
# No one can register these names in the public DNS.
_OWN_NAMES = (
    *("localhost", "127.0.0.1", "*.localhost", "*.mesos"),
    *("host.docker.internal", "host.lima.internal"),
)


def guard_environment(spec: Spec, nodes: Sequence[PlannedNode]) -> dict[str, str]:
    """Returns the variables that configure the guard of each of a cluster's nodes."""
    logins = [each.host for each in spec.hosts if spec.driver == "ssh" and ":" not in each.host]
    addresses = (node.address for node in nodes if node.role != "zookeeper")
    return {
        NAMES: " ".join([*_OWN_NAMES, *logins, *spec.allowed_hosts]),
        NODES: " ".join(f"{name}:{port}" for name, port in addresses),
    }


def with_web_guard(spec: Spec, nodes: Sequence[PlannedNode]) -> list[PlannedNode]:
    """Returns the nodes with the guard in their containers. The embedded driver adds its own."""
    environment, has_marathon = guard_environment(spec, nodes), bool(spec.marathon)
    return [_guarded(node, environment, has_marathon) for node in nodes]


def _guarded(node: PlannedNode, environment: dict[str, str], has_marathon: bool) -> PlannedNode:
    if not (container := node.container):
        return node
    if node.role == "marathon":
        # The architecture of another image than the published one is unknown. The loader skips a
        # library that does not fit.
        libraries = ["amd64.so"] if container.platform else ["native.so", "amd64.so"]
        preload = ":".join(f"{_FOLDER}/{name}" for name in libraries)
        environment = environment | {"LD_PRELOAD": preload}
    if node.role != "zookeeper":
        container = replace(container, environment=container.environment | environment)
    if has_marathon and node.role in ("marathon", "zookeeper"):
        container = replace(container, volumes=container.volumes | {GUARD_VOLUME: _FOLDER})
    return replace(node, container=container)
