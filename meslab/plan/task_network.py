"""The addresses of bridged tasks, where agents are on their hosts' networks.

On one engine, each agent takes a part of the engine's subnet when it first needs one, so the plan
has none. compose/scripts/start-task-network does that, and reads the environment that is set here.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from ipaddress import IPv4Interface, IPv4Network

from meslab.base.errors import MeslabError
from meslab.plan.facts import HostFacts, Hosts
from meslab.plan.model import PlannedNode

_GATEWAY, _RANGE, _ADDRESS = "MESLAB_TASK_GATEWAY", "MESLAB_TASK_RANGE", "MESLAB_AGENT_ADDRESS"
# Both are reserved, so no network that a host reaches through its default route uses them.
_POOLS = IPv4Network("198.18.0.0/15"), IPv4Network("240.0.0.0/15")
_SUBNET_LENGTH, _LARGEST_RANGE_LENGTH = 19, 24


def with_task_ranges(
    nodes: Sequence[PlannedNode], cluster: str, hosts: Hosts, staying: Sequence[PlannedNode] = ()
) -> Iterator[PlannedNode]:
    """Gives each agent a range of one subnet. The first range is left for Marathon's host.

    The agents of a host share a gateway, since a Docker engine takes any second one off its bridge.
    Each agent also has an address at the end of its range, for its name server.
    The agents in `staying` keep their ranges and gateways, unless the ranges must get smaller.
    """
    subnet = _choose_subnet(cluster, list(hosts.values()))
    agents = sum(node.role == "agent" for node in nodes)
    length = max(_LARGEST_RANGE_LENGTH, _SUBNET_LENGTH + agents.bit_length())
    blocks = list(subnet.subnets(new_prefix=length))[1:]
    kept: dict[str, IPv4Network] = {}
    gateways: dict[str | None, str] = {}
    for node in staying:
        for block in map(IPv4Network, _values_of(_RANGE, [node])):
            if block in blocks:
                kept[node.name], [gateways[node.host]] = block, _values_of(_GATEWAY, [node])
    # A host's gateway may lie in the range of an agent that has been removed.
    in_use = [each[0] for each in kept.values()] + [IPv4Interface(g).ip for g in gateways.values()]
    free = [block for block in blocks if not any(address in block for address in in_use)]
    if len(free) < agents - len(kept):
        kept, gateways, free = {}, {}, blocks
    ranges = iter(free)
    for node in nodes:
        if node.role == "agent" and node.container:
            block = kept.get(node.name) or next(ranges)
            gateway = gateways.setdefault(node.host, f"{block[1]}/{subnet.prefixlen}")
            variables = {_GATEWAY: gateway, _RANGE: str(block), _ADDRESS: str(block[-2])}
            environment = node.container.environment | variables
            node = replace(node, container=replace(node.container, environment=environment))
        yield node


def task_gateways(nodes: Iterable[PlannedNode]) -> list[IPv4Interface]:
    """Returns the gateway of each of these agents' tasks."""
    return [IPv4Interface(each) for each in _values_of(_GATEWAY, nodes)]


def agent_addresses(nodes: Iterable[PlannedNode]) -> list[str]:
    """Returns each agent's own IP address on the subnet of its bridged tasks."""
    return _values_of(_ADDRESS, nodes)


def _values_of(variable: str, nodes: Iterable[PlannedNode]) -> list[str]:
    environments = (node.container.environment for node in nodes if node.container)
    return [each[variable] for each in environments if variable in each]


def _choose_subnet(cluster: str, hosts: Sequence[HostFacts]) -> IPv4Network:
    """Returns the subnet that the cluster has already, or else one that no host has a route in."""
    if kept := next((each.task_subnet for each in hosts if each.task_subnet), None):
        return kept
    routes = [route for each in hosts for route in each.routes]
    for pool in _POOLS:
        subnets = list(pool.subnets(new_prefix=_SUBNET_LENGTH))
        # Clusters that are planned at the same moment see none of each other's routes.
        first = zlib.crc32(cluster.encode()) % len(subnets)
        taken = [route for route in routes if route.subnet_of(pool)]
        for subnet in subnets[first:] + subnets[:first]:
            if not any(subnet.overlaps(route) for route in taken):
                return subnet
    raise MeslabError(
        f"The hosts' routes leave no subnet for tasks in {_POOLS[0]} or {_POOLS[1]}.",
        "Remove another cluster from these hosts.",
    )
