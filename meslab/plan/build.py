"""Plans every node of a cluster."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from meslab.base.errors import InputError
from meslab.plan import flags, services
from meslab.plan.agent import HostShare, agent_node, host_share, own_addresses
from meslab.plan.container import on_host_networks, plain_container
from meslab.plan.earlier import Earlier
from meslab.plan.facts import HostFacts, Hosts, HostSlot, Ports
from meslab.plan.gpus import assign_gpus
from meslab.plan.model import Plan, PlannedNode
from meslab.plan.placement import groups_on
from meslab.plan.ports import check_ports_disjoint, named_ports
from meslab.plan.task_network import with_task_ranges
from meslab.plan.web_guard import with_web_guard
from meslab.spec.model import Spec
from meslab.spec.values import Ranges, Warn


def build_plan(
    spec: Spec, hosts: Hosts, ports: Ports, warn: Warn, earlier: Earlier | None = None
) -> Plan:
    """Returns the plan for a spec that has been through `fill_in`.

    With `earlier`, the agents of that cluster keep their addresses, GPUs and default sizes.
    """
    check_ports_disjoint(spec)

    daemon_ports, first = iter(ports.daemons), next(iter(hosts))
    needs_zookeeper = services.needs_zookeeper(spec)
    zookeeper = services.zookeeper(spec, ports.daemons[-1]) if needs_zookeeper else None
    nodes = _masters(spec, hosts, daemon_ports, zookeeper)
    masters = Plan(tuple(nodes))
    nodes += _agents(spec, hosts, masters, daemon_ports, iter(ports.blocks), warn, earlier)
    if zookeeper:
        nodes.append(replace(zookeeper, host=first))
        if spec.marathon:
            port = ports.marathon or next(daemon_ports)
            callback = next(daemon_ports) if first else None
            marathon = services.marathon(spec, port, callback, masters.leader_address, zookeeper)
            nodes.append(replace(marathon, host=first))
    if len({node.name for node in nodes}) < len(nodes):
        raise InputError("A group cannot be named 'master' when there are several masters.")
    named = named_ports(spec)
    if clashes := [str(port) for port in ports.daemons if port in named]:
        warn(f"tasks are offered {', '.join(clashes)}, where Mesos itself listens")
    nodes = with_web_guard(spec, nodes)
    if None in hosts:
        return Plan(tuple(nodes))
    staying = earlier.staying_agents(spec) if earlier else []
    return Plan(tuple(with_task_ranges(on_host_networks(nodes, hosts), spec.name, hosts, staying)))


def master_names(spec: Spec) -> list[str]:
    return [f"master-{n + 1}" for n in range(spec.masters)] if spec.masters > 1 else ["master"]


def _masters(
    spec: Spec, hosts: Hosts, ports: Iterator[int], zookeeper: PlannedNode | None
) -> list[PlannedNode]:
    """Plans the masters. A single master does not use ZooKeeper, and so does not wait for it."""
    shared, defaults = {}, flags.master_defaults(spec)
    in_container = any(host.uses_containers for host in hosts.values())
    if zookeeper and spec.masters > 1:
        shared = {
            "zk": services.zookeeper_url(zookeeper, "mesos"),
            "quorum": str(spec.masters // 2 + 1),
        }
        defaults["zk_session_timeout"] = "6secs"
    elif "zk" in spec.master_flags and in_container:
        raise InputError("meslab sets the master's flag 'zk' itself.", "Use --masters 3.")
    nodes = []
    for name, host_name in zip(master_names(spec), itertools.cycle(hosts)):
        fixed = flags.placement_flags(hosts[host_name], name, next(ports)) | shared
        chosen = flags.combine("master", fixed, defaults, spec.master_flags)
        container = plain_container(spec, name, {}, restarts=bool(shared)) if in_container else None
        nodes.append(PlannedNode(name, "master", chosen, container, host_name))
    return nodes


def _agents(
    spec: Spec,
    hosts: Hosts,
    masters: Plan,
    ports: Iterator[int],
    blocks: Iterator[Ranges],
    warn: Warn,
    earlier: Earlier | None,
) -> Iterator[PlannedNode]:
    shares = {host_name: _shares(spec, host_name, host) for host_name, host in hosts.items()}
    if earlier:
        shares = {
            host_name: earlier.shares(spec, host_name, hosts[host_name], list(fresh))
            for host_name, fresh in shares.items()
        }
    staying = earlier.staying_agents(spec) if earlier else []
    kept_addresses = {node.name: node.flags.get("ip") for node in staying}
    addresses = own_addresses(staying)
    for group in spec.agents:
        if (group.count or 0) > 1 and any(each.value for each in group.given("ports")):
            why = "each port leads to one agent" if group.hosts else "they share a host"
            warn(f"the {group.count} agents of {group.name!r} divide its ports, since {why}")
        for index in range(group.count or 0):
            host_name = None if None in hosts else group.hosts[index]
            name, share = f"{group.name}-{index + 1}", next(shares[host_name])
            taken = Ports((next(ports),), () if group.given("ports") else (next(blocks),))
            if not (host := hosts[host_name]).uses_containers:
                host = replace(host, address=kept_addresses.get(name) or next(addresses))
            node = agent_node(spec, group, index, name, host, share, masters, taken, warn)
            yield replace(node, host=host_name)


def _shares(spec: Spec, host_name: str | None, host: HostFacts) -> Iterator[HostShare]:
    """Yields each agent's part of one host, in the order of the groups."""
    groups = groups_on(HostSlot(host_name, host.cards), spec.agents) if host_name else spec.agents
    agents = [(group, index) for group in groups for index in range(group.count or 0)]
    gpu_counts = [group.gpus or 0 for group, _ in agents]
    for (group, index), assigned in zip(agents, assign_gpus(groups, host), strict=True):
        yield host_share(host, group, index, assigned, gpu_counts)
