"""Describes every node of a cluster."""

from collections.abc import Iterator
from dataclasses import replace

from meslab.plan import flags
from meslab.plan.model import HostFacts, Node, Plan, Ports
from meslab.plan.ports import check_groups_apart, named_ports, own_part
from meslab.plan.sizing import default_sizes
from meslab.spec.attributes import Attribute, format_attributes, parse_attributes
from meslab.spec.model import AgentGroup, Spec
from meslab.spec.resource import Resource
from meslab.spec.resources import format_resources, parse_resources
from meslab.spec.values import Quantity, Ranges, Warn


def ports_needed(spec: Spec) -> tuple[int, int]:
    """How many daemon ports and how many blocks build_plan takes."""
    daemons = spec.masters + sum(group.count or 0 for group in spec.agents)
    return daemons, sum(group.count or 0 for group in spec.agents if not group.given("ports"))


def build_plan(spec: Spec, host: HostFacts, ports: Ports, warn: Warn) -> Plan:
    """The spec must have been filled in."""
    check_groups_apart(spec)
    daemon_ports, blocks = iter(ports.daemons), iter(ports.blocks)
    master = _master(spec, host, next(daemon_ports))
    nodes = [master]
    gpus_of_all = [group.gpus or 0 for group in spec.agents for _ in range(group.count or 0)]
    for group in filter(lambda group: group.count, spec.agents):
        sizes = default_sizes(host, group.gpus or 0, gpus_of_all)
        if group.count != 1 and any(each.value for each in group.given("ports")):
            warn(
                f"the {group.count} agents of {group.name!r} share a host, so they divide its ports"
            )
        for index in range(group.count or 0):
            name = f"{group.name}-{index + 1}"
            fixed = flags.placement_flags(host, name, next(daemon_ports)) | {
                "master": "{}:{}".format(*master.address),
                "resources": format_resources(_resources(group, index, sizes, blocks)),
                "attributes": _attributes(group),
                **flags.agent_host_flags(host, name),
            }
            nodes.append(
                Node(
                    name, "agent", flags.combine("agent", fixed, flags.AGENT_DEFAULTS, group.flags)
                )
            )
    named = named_ports(spec)
    if clashes := [str(port) for port in ports.daemons if port in named]:
        warn(f"tasks are offered {', '.join(clashes)}, where Mesos itself listens")
    return Plan(tuple(nodes))


def _master(spec: Spec, host: HostFacts, port: int) -> Node:
    fixed = flags.placement_flags(host, "master", port)
    defaults = {"cluster": spec.name} | flags.MASTER_DEFAULTS
    return Node("master", "master", flags.combine("master", fixed, defaults, spec.master_flags))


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


def _attributes(group: AgentGroup) -> str:
    mode = Attribute("gpu_mode", group.gpu_mode)
    return format_attributes([*parse_attributes(group.attributes), mode])
