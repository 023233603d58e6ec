"""Lists the ports that a cluster may take, and divides the spec's ports among agents."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from meslab.base.errors import InputError
from meslab.plan.facts import Ports
from meslab.plan.model import Plan, PlannedNode
from meslab.plan.services import CALLBACK_PORT, needs_zookeeper
from meslab.spec.names import DEFAULT_NAME
from meslab.spec.resource import Resource
from meslab.spec.values import Ranges

if TYPE_CHECKING:
    from meslab.spec.model import AgentGroup, Spec

MESOS_PORT = 5050
MARATHON_PORT = 8080
BLOCK_SIZE = 100
# All lie below 32768, where Linux starts to hand out ports to outgoing connections.
_DAEMON_PORTS = range(5100, 10_000)
_BLOCK_STARTS = (range(31_000, 32_700, BLOCK_SIZE), range(30_900, 9_999, -BLOCK_SIZE))


def ports_needed(spec: Spec) -> tuple[int, int]:
    """Returns how many daemon ports and how many blocks of task ports a plan takes."""
    daemons = spec.masters + sum(group.count or 0 for group in spec.agents)
    daemons += needs_zookeeper(spec) + bool(spec.marathon) * (1 + spec.has_remote_hosts)
    return daemons, sum(group.count or 0 for group in spec.agents if not group.given("ports"))


def first_ports(spec: Spec) -> Ports:
    """Returns the ports that the spec gets on a host where none is taken."""
    daemons, blocks = ports_needed(spec)
    return Ports(
        tuple(itertools.islice(daemon_candidates(spec), daemons)),
        tuple(itertools.islice(block_candidates(spec), blocks)),
        usual_marathon_port(spec),
    )


def daemon_ports(node: PlannedNode) -> list[int]:
    callback = node.container and node.container.environment.get(CALLBACK_PORT)
    return [node.address[1], *([int(callback)] if callback else [])]


def all_ports(nodes: Iterable[PlannedNode]) -> Ranges:
    plan = Plan(tuple(nodes))
    daemons = [(port, port) for node in plan.nodes for port in daemon_ports(node)]
    return Ranges.merged([*daemons, *task_ports(plan).spans])


def daemon_candidates(spec: Spec) -> Iterator[int]:
    """Yields ports for daemons, best first. Only the default cluster starts at 5050."""
    usual = range(MESOS_PORT, _DAEMON_PORTS.start) if spec.name == DEFAULT_NAME else ()
    named = named_ports(spec)
    for are_named in False, True:
        ports = itertools.chain(usual, _DAEMON_PORTS)
        yield from (port for port in ports if (port in named) == are_named)


def usual_marathon_port(spec: Spec) -> int | None:
    wanted = spec.marathon and spec.name == DEFAULT_NAME and MARATHON_PORT not in named_ports(spec)
    return MARATHON_PORT if wanted else None


def block_candidates(spec: Spec) -> Iterator[Ranges]:
    named = named_ports(spec)
    blocks = (
        Ranges(((first, first + BLOCK_SIZE - 1),)) for first in itertools.chain(*_BLOCK_STARTS)
    )
    return (block for block in blocks if not block & named)


def named_ports(spec: Spec) -> Ranges:
    """Returns the ports that the spec itself gives to tasks."""
    return _union([each for group in spec.agents for each in group.given("ports")])


def task_ports(plan: Plan) -> Ranges:
    return _union([each for node in plan.agents for each in node.resources])


def check_no_port_twice(group: AgentGroup) -> None:
    """Raises InputError if a group offers a port twice. Mesos merges only per agent and role."""
    entries, default_role = group.given("ports"), group.flags.get("default_role", "*")
    parts: dict[str | int, list[Resource]] = {}
    for index, entry in enumerate(entries):
        is_divided = (group.count or 0) > 1
        parts.setdefault(index if is_divided else entry.role or default_role, []).append(entry)
    spans = sorted(span for part in parts.values() for span in _union(part).spans)
    for (_, last), (first, _) in itertools.pairwise(spans):
        if first <= last:
            raise InputError(
                f"The group {group.name!r} has the port {first} twice, so two tasks could get it.",
                "Name each port once in the group's resources.",
            )


def check_ports_disjoint(spec: Spec) -> None:
    for group in spec.agents:
        check_no_port_twice(group)
    groups = [(group.name, _union(group.given("ports"))) for group in spec.agents if group.count]
    for (one, ports), (other, other_ports) in itertools.combinations(groups, 2):
        if both := ports & other_ports:
            raise InputError(
                f"The groups {one!r} and {other!r} both offer the ports {both}, on one host.",
                "Give each group its own ports, or leave ports out.",
            )


def part_for_agent(resource: Resource, group: AgentGroup, index: int) -> Resource:
    """Returns one agent's part of a resource of its group. Only ports are divided."""
    count, ports = group.count or 1, resource.value
    if resource.name != "ports" or not isinstance(ports, Ranges) or not ports:
        return resource
    if ports.size < count:
        raise InputError(
            f"{count} agents on one host cannot share ports:{ports}.",
            "Give at least one port for each agent, or use --agents 1.",
        )
    return replace(resource, value=ports.part(index, count))


def _union(resources: list[Resource]) -> Ranges:
    values = (each.value for each in resources if each.name == "ports")
    return Ranges.merged(
        span for value in values if isinstance(value, Ranges) for span in value.spans
    )
