"""Lets the nodes of an existing cluster keep what they have when the cluster is planned again.

Ports, GPUs and default sizes are handed out in order, so without this one more agent would change
all the others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from meslab.base.errors import InputError
from meslab.plan.agent import HostShare, host_share
from meslab.plan.container import virtual_minors
from meslab.plan.facts import HostFacts, HostSlot, Ports
from meslab.plan.gpus import AgentGpus, assign_gpus
from meslab.plan.model import Plan, PlannedNode
from meslab.plan.placement import groups_on
from meslab.plan.ports import BLOCK_SIZE, daemon_ports, named_ports, task_ports
from meslab.plan.services import needs_zookeeper
from meslab.spec.resource import amount
from meslab.spec.values import Ranges

if TYPE_CHECKING:
    from meslab.spec.model import AgentGroup, Spec

_T = TypeVar("_T")

_SIZES = ("cpus", "mem", "disk")


@dataclass(frozen=True)
class _Agent:
    """An agent that a spec describes."""

    name: str
    host: str | None
    group: AgentGroup
    """The agent's group, with `gpus` set."""
    index: int


@dataclass(frozen=True)
class Earlier:
    """An existing cluster's filled-in spec, and its plan, which may have further agents."""

    spec: Spec
    plan: Plan

    def ports_needed(self, spec: Spec) -> tuple[int, int]:
        """Returns how many further daemon ports and blocks of task ports the spec takes."""
        return self._daemon_ports(spec).count(None), self._blocks(spec).count(None)

    def ports(self, spec: Spec, further: Ports) -> Ports:
        """Returns the ports with which `build_plan` gives each node the ports that it has."""
        daemons = _filled(self._daemon_ports(spec), further.daemons)
        if spec.marathon and not self.plan.marathon and further.marathon:
            daemons[-2 - spec.has_remote_hosts] = further.marathon
        return Ports(tuple(daemons), tuple(_filled(self._blocks(spec), further.blocks)))

    def shares(
        self, spec: Spec, host_name: str | None, host: HostFacts, fresh: Sequence[HostShare]
    ) -> Iterator[HostShare]:
        """Yields each agent's part of one host, given the parts that a new cluster would get."""
        agents = _agents_on(spec, host_name, host.cards)
        assigned = [share.assigned for share in fresh]
        with suppress(InputError, IndexError):  # the spec gives a kept card to another agent
            assigned = self._gpus(agents, host)
        for agent, share, gpus in zip(agents, fresh, assigned, strict=True):
            sizes = share.sizes | self._sizes(agent, host, gpus)
            yield replace(share, assigned=gpus, sizes=sizes)

    def staying_agents(self, spec: Spec) -> list[PlannedNode]:
        """Returns the existing agents that the spec has too."""
        return list(filter(None, map(self._node, _agents(spec))))

    @cached_property
    def _nodes(self) -> dict[str, PlannedNode]:
        return {node.name: node for node in self.plan.nodes}

    @cached_property
    def _groups(self) -> dict[str, AgentGroup]:
        """The group of each agent, except those that `node add` has added."""
        return {agent.name: agent.group for agent in _agents(self.spec)}

    def _node(self, agent: _Agent) -> PlannedNode | None:
        node = self._nodes.get(agent.name)
        return node if node and node.host == agent.host else None

    def _daemon_ports(self, spec: Spec) -> list[int | None]:
        """Returns the ports in the order of `build_plan`, with None for each of a new node."""
        nodes = [*self.plan.masters, *map(self._node, _agents(spec))]
        ports = [node.address[1] if node else None for node in nodes]
        if spec.marathon:
            old = self.plan.marathon
            ports += daemon_ports(old) if old else [None] * (1 + spec.has_remote_hosts)
        if needs_zookeeper(spec):
            old = self._nodes.get("zookeeper")
            ports.append(old.address[1] if old else None)
        return ports

    def _blocks(self, spec: Spec) -> list[Ranges | None]:
        named = named_ports(spec)

        def block(agent: _Agent) -> Ranges | None:
            if not (node := self._node(agent)):
                return None
            ports = task_ports(Plan((node,)))
            was_named = self._groups.get(agent.name, agent.group).given("ports")
            return None if was_named or ports.size != BLOCK_SIZE or ports & named else ports

        return [block(agent) for agent in _agents(spec) if not agent.group.given("ports")]

    def _with_same_gpus(self, agent: _Agent) -> PlannedNode | None:
        """Returns the agent's earlier node, if that has as many GPUs as the agent is to have."""
        node, wanted = self._node(agent), agent.group.share or agent.group.gpus
        return node if node and amount(node.resources, "gpus") == wanted else None

    def _gpus(self, agents: Sequence[_Agent], host: HostFacts) -> list[AgentGpus]:
        """Assigns the GPUs as for a new cluster, except that each agent keeps those that it has."""
        alone = [self._alone_with_its_cards(agent, host) for agent in agents]
        nodes = list(map(self._with_same_gpus, agents))
        minors = [set(virtual_minors(n.container) if n and n.container else ()) for n in nodes]
        assigned = list(assign_gpus(alone, host, set().union(*minors)))
        for index, own in enumerate(minors):
            if own and len(own) == len(assigned[index].virtual_devices):
                others = set(range(max(own))) - own
                assigned[index] = next(assign_gpus([alone[index]], host, others))
        return assigned

    def _alone_with_its_cards(self, agent: _Agent, host: HostFacts) -> AgentGroup:
        group, node = agent.group, self._with_same_gpus(agent)
        gpus = group.gpus or 0
        cards = group.gpu_devices[agent.index * gpus : (agent.index + 1) * gpus]
        takes_cards = group.gpu_mode == "nvidia" or (group.cards and not host.uses_containers)
        if takes_cards and not cards and node and host.nvidia:
            uuids = {n: card.uuid for card in host.nvidia.cards for n in (card.handle, card.uuid)}
            kept: list[int | str] = [uuids[name] for name in node.cards if name in uuids]
            cards = kept if len(kept) == gpus else []
        return group.model_copy(update={"count": 1, "gpu_devices": cards})

    def _sizes(self, agent: _Agent, host: HostFacts, gpus: AgentGpus) -> dict[str, float]:
        """Returns the default sizes that the agent has, unless its number of GPUs changes."""
        if not (node := self._with_same_gpus(agent)):
            return {}
        if not (group := self._groups.get(agent.name)):  # as `plan_agent` has sized it
            counts = [each.gpus or 0 for each in self._groups.values()] or [agent.group.gpus or 0]
            return host_share(host, agent.group, agent.index, gpus, counts).sizes
        sizes = {name: amount(node.resources, name) for name in _SIZES if not group.given(name)}
        return {name: size for name, size in sizes.items() if size}


def _agents(spec: Spec) -> list[_Agent]:
    return [
        _Agent(f"{group.name}-{n + 1}", group.hosts[n] if spec.has_remote_hosts else None, group, n)
        for group in spec.agents
        for n in range(group.count or 0)
    ]


def _agents_on(spec: Spec, host: str | None, cards: int) -> list[_Agent]:
    """Returns the agents of one host. Their groups and indices count only the agents there."""
    if not host:
        return _agents(spec)
    names = (agent.name for agent in _agents(spec) if agent.host == host)
    groups = groups_on(HostSlot(host, cards), spec.agents)
    return [_Agent(next(names), host, g, n) for g in groups for n in range(g.count or 0)]


def _filled(kept: Sequence[_T | None], further: Sequence[_T]) -> list[_T]:
    rest = iter(further)
    return [next(rest) if each is None else each for each in kept]
