"""Plans one agent, for a new cluster or to add to a running cluster."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from meslab.base.errors import InputError
from meslab.plan import flags
from meslab.plan.container import (
    agent_container,
    card_devices,
    name_server_environment,
    virtual_minors,
)
from meslab.plan.extensions import discovered_part, extension_flags
from meslab.plan.facts import Discovered, HostFacts, Ports
from meslab.plan.gpus import CARDS_RESOURCE, AgentGpus, assign_gpus, card_attributes, device_of
from meslab.plan.held_cards import describe_holders, hold_argument
from meslab.plan.isolation import check_whole, containerizer_flags, isolation_flags
from meslab.plan.model import NAME_ATTRIBUTE, Plan, PlannedNode, hostname
from meslab.plan.placement import cards_text, needs_exclusive_cards
from meslab.plan.ports import all_ports, check_no_port_twice, part_for_agent, task_ports
from meslab.plan.share_limits import limits_environment
from meslab.plan.sizing import default_sizes, with_minimum_for
from meslab.plan.web_guard import with_web_guard
from meslab.spec.attributes import Attribute, format_attributes, parse_attributes
from meslab.spec.model import MAX_AGENTS, AgentGroup, Spec
from meslab.spec.resource import Resource, amount
from meslab.spec.resources import format_resources, parse_resources
from meslab.spec.values import Items, Quantity, Ranges, Warn


@dataclass(frozen=True)
class HostShare:
    """The part of a host that one agent gets."""

    assigned: AgentGpus
    sizes: dict[str, float]  # the default for each standard resource
    discovered: list[Resource]


def host_share(
    host: HostFacts, group: AgentGroup, index: int, assigned: AgentGpus, gpu_counts: list[int]
) -> HostShare:
    """Returns one agent's part of a host. `group` counts only its agents on that host."""
    gpus = group.share or group.gpus or 0
    sizes = with_minimum_for(gpus, default_sizes(host, group.gpus or 0, gpu_counts))
    found = host.discovered.get(str(group.name), Discovered())
    discovered = discovered_part(found, index, group.count or 1)
    return HostShare(assigned, sizes | {"gpus": float(gpus)}, discovered)


def own_addresses(taken: Sequence[PlannedNode] = ()) -> Iterator[str]:
    """Yields loopback addresses for agents that are plain processes, except those of `taken`.

    Mesos knows a machine by its host name and address, so each agent needs its own. All of
    127.0.0.0/8 is loopback on Linux, and an address as a host name needs no resolver.
    """
    used = {node.flags.get("ip") for node in taken}
    addresses = (f"127.1.0.{number}" for number in range(1, MAX_AGENTS + 1))
    return (address for address in addresses if address not in used)


def agent_node(
    spec: Spec,
    group: AgentGroup,
    index: int,
    name: str,
    host: HostFacts,
    share: HostShare,
    masters: Plan,
    ports: Ports,
    warn: Warn,
) -> PlannedNode:
    """Returns the planned node for the agent at `index` in its group."""
    assigned = share.assigned
    resources = _resources(group, index, share, ports.blocks)
    if assigned.cards and not host.uses_containers and group.gpu_mode == "counted":
        resources += _named_cards(group, assigned)
    warn_once: Warn = warn if index == 0 else lambda again: None
    ip_hostname = spec.ip_hostnames and host.uses_containers
    attributes = _attributes(spec, group, share, host, hostname(name) if ip_hostname else None)
    limits = limits_environment(group, assigned, host, warn_once)
    isolation = isolation_flags(host, group, assigned, warn_once)
    fixed = flags.placement_flags(host, name, ports.daemons[0], ip_hostname) | {
        "master": masters.leader_address,
        "resources": format_resources(resources),
        "attributes": attributes,
        **flags.agent_host_flags(host, name),
        **isolation,
        **containerizer_flags(host, group, assigned, isolation, warn_once),
        **extension_flags(group, _open_devices(group, assigned, host, isolation)),
    }
    user_flags = dict(group.flags)
    if "isolation" in fixed:  # which includes the user's value already
        user_flags.pop("isolation", None)
    chosen = flags.combine("agent", fixed, flags.agent_defaults(host), user_flags)
    node = PlannedNode(name, "agent", chosen, hold=hold_argument(host.nvidia, assigned.cards))
    if not host.uses_containers:
        return _with_cards_of_process(node, group, assigned)
    container = agent_container(spec, group, name, assigned, host)
    environment = container.environment | name_server_environment(masters, resources) | limits
    return replace(node, container=replace(container, environment=environment))


def _with_cards_of_process(node: PlannedNode, group: AgentGroup, gpus: AgentGpus) -> PlannedNode:
    if group.gpu_mode == "nvidia":
        check_whole(group)
        return replace(node, landlock_devices={card.uuid: device_of(card) for card in gpus.cards})
    visible = None if gpus.visible is None else [card.uuid for card in gpus.visible]
    return replace(node, visible_cards=visible)


def plan_agent(
    spec: Spec, plan: Plan, group: AgentGroup, host: HostFacts, ports: Ports, warn: Warn
) -> PlannedNode:
    """Plans one more agent for a running cluster, with the defaults that the spec's agents got.

    `group` must be filled in, and describes this agent alone.
    """
    if len(plan.agents) >= MAX_AGENTS:
        raise InputError(f"Another agent would be past the limit of {MAX_AGENTS}.")
    check_no_port_twice(group)
    taken, gpus = {node.name for node in plan.nodes}, group.gpus or 0
    name = next(each for n in itertools.count(1) if (each := f"{group.name}-{n}") not in taken)
    held = _unavailable_cards(spec, plan, group)
    holders = describe_holders(host.nvidia)
    if nvidia := host.nvidia:
        nvidia = replace(nvidia, cards=tuple(c for c in nvidia.cards if c.handle not in held))
        host = replace(host, nvidia=nvidia)
    if needs_exclusive_cards(group) and gpus > (free := host.cards):
        raise InputError(
            f"{name} would need {cards_text(gpus)}, and the host has {free} that no agent holds.",
            f"{holders} Remove an agent first, or use --gpu-mode virtual.".lstrip(),
        )
    others = [each.gpus or 0 for each in spec.agents for _ in range(each.count or 0)]
    minors = {n for node in plan.agents if node.container for n in virtual_minors(node.container)}
    share = host_share(host, group, 0, next(assign_gpus([group], host, minors)), others or [gpus])
    if not host.uses_containers:
        host = replace(host, address=next(own_addresses(plan.agents)))
    node = agent_node(spec, group, 0, name, host, share, plan, ports, warn)
    offered, fix = task_ports(Plan((node,))), "Choose other ports with --resources."
    if both := offered & task_ports(plan):
        raise InputError(f"Another agent offers the ports {both}.", fix)
    if both := offered & all_ports(plan.nodes):
        raise InputError(f"The cluster's nodes listen on the ports {both}.", fix)
    return with_web_guard(spec, [*plan.nodes, node])[-1]


def _resources(
    group: AgentGroup, index: int, share: HostShare, blocks: Sequence[Ranges]
) -> list[Resource]:
    """Returns the user's resources, then for each other name what was discovered or a default."""
    resources = [part_for_agent(each, group, index) for each in parse_resources(group.resources)]
    if group.share and group.given("gpus") and (rest := group.share - amount(resources, "gpus")):
        resources.append(Resource("gpus", rest))
    named = {resource.name for resource in resources}
    resources += [each for each in share.discovered if each.name not in named]
    named |= {resource.name for resource in share.discovered}
    defaults: dict[str, Quantity] = dict(share.sizes)
    if "ports" not in named:
        defaults["ports"] = blocks[0]
    resources += [Resource(name, value) for name, value in defaults.items() if name not in named]
    default_role = group.flags.get("default_role", "*")
    return [replace(each, role=None) if each.role == default_role else each for each in resources]


def _open_devices(
    group: AgentGroup, assigned: AgentGpus, host: HostFacts, isolation: dict[str, str]
) -> list[str]:
    """Returns the devices that every task may open, where cgroups/devices would refuse them."""
    if not host.privileged:
        return []
    if "nvidia_gpu_devices" in isolation:
        gpus = [*filter(None, [assigned.shared_device])]
    elif "allowed_devices" in group.flags:  # the user's list replaces meslab's
        gpus = []
    else:  # no isolator hands out the GPUs
        gpus = card_devices(assigned, host) or [*filter(None, [assigned.shared_device])]
    return list(dict.fromkeys([*gpus, *group.devices]))


def _named_cards(group: AgentGroup, assigned: AgentGpus) -> list[Resource]:
    slots = [f".{number}" for number in range(group.share)] if group.share else [""]
    names = tuple(card.uuid + slot for card in assigned.cards for slot in slots)
    return [Resource(CARDS_RESOURCE, Items(names), "*" if "default_role" in group.flags else None)]


def _attributes(
    spec: Spec, group: AgentGroup, share: HostShare, host: HostFacts, name: str | None
) -> str:
    """Returns --attributes. The spec overrides the discovery script, which overrides meslab."""
    attributes = parse_attributes(group.attributes)
    for more in (
        parse_attributes(host.discovered.get(str(group.name), Discovered()).attributes),
        card_attributes(share.assigned.cards, host.nvidia),
        _sharing_attributes(spec, group, share.sizes["gpus"]),
    ):
        attributes += [each for each in more if each.name not in dict(attributes)]
    mode = "shared" if share.assigned.shared_device else group.gpu_mode
    attributes += [Attribute(NAME_ATTRIBUTE, name)] if name else []
    return format_attributes([*attributes, Attribute("gpu_mode", mode)])


def _unavailable_cards(spec: Spec, plan: Plan, group: AgentGroup) -> set[str]:
    """Returns the GPUs that a new agent cannot get. Counted agents in containers may share GPUs."""
    with_gpu_devices = {
        f"{g.name}-{n + 1}" for g in spec.agents if g.gpu_devices for n in range(g.count or 0)
    }
    return {
        card
        for node in plan.agents
        if needs_exclusive_cards(group) or node.has_exclusive_cards or node.name in with_gpu_devices
        for card in node.cards
    }


def _sharing_attributes(spec: Spec, group: AgentGroup, gpus: float) -> list[Attribute]:
    """Returns hasGpu and gpu_shared, which every agent has if the cluster shares any GPU."""
    if not any(each.share for each in (group, *spec.agents)):
        return []
    facts = {"hasGpu": gpus > 0, "gpu_shared": bool(group.share)}
    return [Attribute(name, str(value).lower()) for name, value in facts.items()]
