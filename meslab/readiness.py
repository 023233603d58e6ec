"""Waits until a cluster is usable, and explains it when a node does not get there."""

import re
import time
from collections import deque
from contextlib import closing

from meslab.clients.endpoint import Endpoint, RefusedError, UnreachableError
from meslab.clients.master import RegisteredAgent, registered_agents
from meslab.drivers.base import Driver
from meslab.errors import MeslabError
from meslab.plan.model import Node, Plan
from meslab.spec.resource import totals
from meslab.spec.values import Items, Quantity, format_value

PATIENCE = 60.0
"""Seconds without any progress."""
_POLL = 0.01
_EXCERPT_LINES = 8
_GLOG_PREFIX = re.compile(r"^([IWEF])\d{4} [\d:.]+ +\d+ [\w.]+:\d+\] ")
_NOISE = re.compile(r"^\s+@ |^\*\*\* |^WARNING: Logging before|^\s*$")


def wait_until_usable(plan: Plan, driver: Driver) -> None:
    with closing(Endpoint(plan.master.name, driver.url(plan.master.address), 2.0)) as master:
        fewest, deadline = len(plan.nodes) + 1, 0.0
        while True:
            late = _late_nodes(plan, master)
            alive = driver.running()
            for node in plan.nodes:
                if node.name not in alive:
                    raise _failure(f"{node.name} died as it started.", node, driver)
            if not late:
                return
            if len(late) < fewest:
                fewest, deadline = len(late), time.monotonic() + PATIENCE
            if time.monotonic() > deadline:
                what = f"{late[0].name} is running, but was not ready after {PATIENCE:g} s."
                raise _failure(what, late[0], driver)
            time.sleep(_POLL * (1 + len(plan.nodes) / 10))


def _late_nodes(plan: Plan, master: Endpoint) -> list[Node]:
    try:
        registered = registered_agents(master)
    except (UnreachableError, RefusedError):  # its routes appear a moment after its port
        return list(plan.nodes)
    late = []
    for node in plan.agents:
        agent = registered.get(node.address)
        if agent and agent.active:
            _check_resources(node, agent)
        else:
            late.append(node)
    return late


def _check_resources(node: Node, agent: RegisteredAgent) -> None:
    actual = totals(agent.total)
    for name, planned in totals(node.resources).items():
        found = actual.get(name, 0.0)
        if _comparable(planned) != _comparable(found):
            raise MeslabError(
                f"{node.name} registered with {name}:{format_value(found)}, "
                f"where {name}:{format_value(planned)} was planned.",
                "Its log shows the flags that it read.",
            )


def _comparable(quantity: Quantity) -> object:
    if isinstance(quantity, float):
        return int(quantity * 1000 + 0.5) or None  # Mesos's own rounding
    return (sorted(quantity.names) if isinstance(quantity, Items) else quantity) or None


def _failure(what: str, node: Node, driver: Driver) -> MeslabError:
    time.sleep(0.05)  # for the line on how it died
    tail = b"".join(deque(driver.log(node), maxlen=2)).decode(errors="replace")
    lines = "\n".join(f"  {line}" for line in relevant_lines(tail))
    return MeslabError(f"{what} From its log:\n{lines}")


def relevant_lines(log: str) -> list[str]:
    """The last lines that are more than routine, or else simply the last."""
    lines = [line for line in log.splitlines() if not _NOISE.search(line)]
    grave = [line for line in lines if not re.match(r"I\d{4} ", line)]
    return [_GLOG_PREFIX.sub("", line)[:500] for line in (grave or lines)[-_EXCERPT_LINES:]]
