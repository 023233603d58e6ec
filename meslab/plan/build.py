"""Describes every node of a cluster."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from meslab.errors import InputError
from meslab.plan import flags, services
from meslab.plan.container import agent_container, plain_container
from meslab.plan.facts import EngineFacts, HostFacts, Nvidia, Ports
from meslab.plan.gpus import Grant, card_attributes, grant_gpus
from meslab.plan.isolation import isolation_flags
from meslab.plan.model import Node, Plan
from meslab.plan.ports import (
    block_candidates,
    check_groups_apart,
    daemon_candidates,
    named_ports,
    own_part,
    usual_marathon_port,
)
from meslab.plan.sizing import default_sizes
from meslab.spec.attributes import Attribute, format_attributes, parse_attributes
from meslab.spec.model import AgentGroup, Spec
from meslab.spec.resource import Resource
from meslab.spec.resources import format_resources, parse_resources
from meslab.spec.values import Quantity, Ranges, Warn


def ports_needed(spec: Spec) -> tuple[int, int]:
    """How many daemon ports and how many blocks build_plan takes."""
    daemons = spec.masters + sum(group.count or 0 for group in spec.agents)
    daemons += services.needs_zookeeper(spec) + bool(spec.marathon)
    return daemons, sum(group.count or 0 for group in spec.agents if not group.given("ports"))


def first_ports(spec: Spec) -> Ports:
    """Those of a host on which none is taken."""
    daemons, blocks = ports_needed(spec)
    return Ports(
        tuple(islice(daemon_candidates(spec), daemons)),
        tuple(islice(block_candidates(spec), blocks)),
        usual_marathon_port(spec),
    )


def build_plan(spec: Spec, host: HostFacts, ports: Ports, warn: Warn) -> Plan:
    """The spec must have been filled in."""
    check_groups_apart(spec)
    daemon_ports, blocks = iter(ports.daemons), iter(ports.blocks)
    engine = host.nodes if isinstance(host.nodes, EngineFacts) else None
    nvidia = engine.nvidia if engine else None
    grants = grant_gpus(spec.agents, nvidia)
    keeper = services.zookeeper(spec, ports.daemons[-1]) if services.needs_zookeeper(spec) else None
    nodes = _masters(spec, host, daemon_ports, keeper)
    leader = nodes[0].flags.get("zk") or "{}:{}".format(*nodes[0].address)
    gpus_of_all = [group.gpus or 0 for group in spec.agents for _ in range(group.count or 0)]
    for group in filter(lambda group: group.count, spec.agents):
        sizes = default_sizes(host, group.gpus or 0, gpus_of_all)
        if group.count != 1 and any(each.value for each in group.given("ports")):
            warn(
                f"the {group.count} agents of {group.name!r} share a host, so they divide its ports"
            )
        for index in range(group.count or 0):
            name, grant = f"{group.name}-{index + 1}", next(grants)
            fixed = flags.placement_flags(host, name, next(daemon_ports)) | {
                "master": leader,
                "resources": format_resources(_resources(group, index, sizes, blocks)),
                "attributes": _attributes(group, grant, nvidia),
                **flags.agent_host_flags(host, name),
                **isolation_flags(host, group, grant, warn if index == 0 else lambda again: None),
            }
            chosen = flags.combine("agent", fixed, flags.agent_defaults(host), group.flags)
            container = (
                agent_container(spec, name, grant, engine, host.privileged) if engine else None
            )
            nodes.append(Node(name, "agent", chosen, container))
    if keeper:
        nodes.append(keeper)
        if spec.marathon:
            nodes.append(
                services.marathon(spec, ports.marathon or next(daemon_ports), leader, keeper)
            )
    if len({node.name for node in nodes}) < len(nodes):
        raise InputError("A group cannot be named 'master' when there are several masters.")
    named = named_ports(spec)
    if clashes := [str(port) for port in ports.daemons if port in named]:
        warn(f"tasks are offered {', '.join(clashes)}, where Mesos itself listens")
    return Plan(tuple(nodes))


def _masters(spec: Spec, host: HostFacts, ports: Iterator[int], keeper: Node | None) -> list[Node]:
    """A lone master does without ZooKeeper, and so does not wait for it."""
    names, shared, defaults = ["master"], {}, {"cluster": spec.name} | flags.MASTER_DEFAULTS
    if keeper and spec.masters > 1:
        names = [f"master-{number + 1}" for number in range(spec.masters)]
        shared = {
            "zk": services.zookeeper_url(keeper, "mesos"),
            "quorum": str(spec.masters // 2 + 1),
        }
        defaults["zk_session_timeout"] = "6secs"
    elif "zk" in spec.master_flags and isinstance(host.nodes, EngineFacts):
        raise InputError("meslab sets the master's flag 'zk' itself.", "Use --masters 3.")
    nodes = []
    for name in names:
        fixed = flags.placement_flags(host, name, next(ports)) | shared
        in_container = isinstance(host.nodes, EngineFacts)
        container = plain_container(spec, name, {}, restarts=bool(shared)) if in_container else None
        nodes.append(
            Node(
                name,
                "master",
                flags.combine("master", fixed, defaults, spec.master_flags),
                container,
            )
        )
    return nodes


def _resources(
    group: AgentGroup, index: int, sizes: dict[str, float], blocks: Iterator[Ranges]
) -> list[Resource]:
    """The user's resources, then a default for each standard one that they do not name."""
    resources = [own_part(each, group, index) for each in parse_resources(group.resources)]
    named = {resource.name for resource in resources}
    defaults: dict[str, Quantity] = {**sizes, "gpus": float(group.gpus or 0)}
    if "ports" not in named:
        defaults["ports"] = next(blocks)
    resources += [Resource(name, value) for name, value in defaults.items() if name not in named]
    default_role = group.flags.get("default_role", "*")
    return [replace(each, role=None) if each.role == default_role else each for each in resources]


def _attributes(group: AgentGroup, grant: Grant, nvidia: Nvidia | None) -> str:
    users = parse_attributes(group.attributes)
    found = [each for each in card_attributes(grant, nvidia) if each.name not in dict(users)]
    return format_attributes([*users, *found, Attribute("gpu_mode", group.gpu_mode)])
