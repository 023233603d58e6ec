"""Makes sure that a cluster's ports answer on this machine's loopback."""

import itertools
import json
from collections.abc import Iterable

from meslab.drivers.docker.containers import TASK_PORTS
from meslab.drivers.docker.engine import Engine
from meslab.drivers.docker.relay import MOST_PORTS, start_relay
from meslab.drivers.loopback import is_free
from meslab.recordio import Json


def relay_what_is_missing(engine: Engine, containers: Iterable[Json], needed: int | None) -> None:
    """Waits only if a port is needed now, and does nothing if no container has that one."""
    wanted = {}
    for container in containers:
        spans = [range(a, b + 1) for a, b in json.loads(container["Labels"][TASK_PORTS])]
        published = [port["PrivatePort"] for port in container["Ports"] if "PublicPort" in port]
        # A Mac's forwarder may be late, but it does come.
        ports = [] if engine.is_on_this_mac else published
        if needed and any(needed in span for span in spans):
            ports.append(needed)
        ports += itertools.islice(itertools.chain(*spans), MOST_PORTS)
        if free := list(filter(is_free, dict.fromkeys(ports))):
            wanted[container["Id"]] = free
    if any(needed is None or needed in ports for ports in wanted.values()):
        start_relay(engine, wanted, wait=needed is not None)
