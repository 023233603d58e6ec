"""Decides which host each agent runs on, and how many of that host's physical GPUs it gets."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from meslab.base.errors import InputError
from meslab.plan.facts import HostSlot
from meslab.spec.model import MAX_AGENTS, AgentGroup

_Placements = dict[tuple[str | None, int], str]
"""The host of each agent, by the name of its group and its index there."""


def needs_exclusive_cards(group: AgentGroup) -> bool:
    return group.gpu_mode == "nvidia" or bool(group.gpu_devices)


def divide_cards(
    groups: Sequence[AgentGroup], cards: int, host: str = "the host", holders: str = ""
) -> list[AgentGroup]:
    """Returns the groups with `gpus` set. Agents without a number divide the remaining cards."""
    exclusive = list(filter(needs_exclusive_cards, groups))
    named = sum((group.count or 0) * (group.gpus or 0) for group in exclusive)
    unsized_agents = sum(group.count or 0 for group in groups if group.gpus is None)
    counted = [g for g in groups if g.gpu_mode == "counted" and g.cards and not g.gpu_devices]
    claimed = named
    if any(group.gpus is None for group in counted):  # counted is this host's best mode
        claimed += sum((group.count or 0) * (group.gpus or 0) for group in counted)
    each = max((cards - claimed) // max(unsized_agents, 1), 1)
    wanted = named + sum((group.count or 0) * each for group in exclusive if group.gpus is None)
    if wanted > cards:
        has = f"{cards} free. {holders}" if holders else f"{cards}."
        raise InputError(
            f"The agents ask for {cards_text(wanted)} in all, and {host} has {has}",
            "--gpus is for each agent, and a card belongs to one agent. Ask for fewer, "
            "or use --gpu-mode virtual for GPUs without cards.",
        )
    return [
        group.model_copy(update={"gpus": each}) if group.gpus is None else group for group in groups
    ]


def cards_text(cards: int) -> str:
    return f"{cards} card{'s' * (cards != 1)}"


def candidate_hosts(group: AgentGroup, host_slots: Sequence[HostSlot]) -> list[HostSlot]:
    """Returns the hosts that the group's agents may run on. GPU agents prefer hosts with cards."""
    if any(slot.group is not None for slot in host_slots):
        return [slot for slot in host_slots if slot.group == group.name]
    by_name = {slot.name: slot for slot in host_slots}
    if unknown := [name for name in group.hosts if name not in by_name]:
        raise InputError(
            f"The group {group.name!r} names the host {unknown[0]!r}, which 'hosts' does not list.",
            f"'hosts' lists {', '.join(by_name)}.",
        )
    if group.hosts:
        return [by_name[name] for name in group.hosts]
    wants_cards = group.cards and group.gpu_mode != "virtual" and group.gpus != 0
    return [slot for slot in host_slots if slot.cards and wants_cards] or list(host_slots)


def assign_hosts(
    groups: Sequence[AgentGroup], host_slots: Sequence[HostSlot], earlier: Sequence[AgentGroup] = ()
) -> list[AgentGroup]:
    """Returns the groups with a host for each agent, and with `gpus` if all agents get the same.

    The agents of `earlier`, an existing cluster's groups, stay on their hosts if they all fit.
    """
    if kept := _kept_hosts(groups, host_slots, earlier):
        with suppress(InputError):
            return _place(groups, host_slots, kept)
    return _place(groups, host_slots, {})


def _kept_hosts(
    groups: Sequence[AgentGroup], host_slots: Sequence[HostSlot], earlier: Sequence[AgentGroup]
) -> _Placements:
    """Returns the present host of each agent whose host the spec leaves open."""
    # A filled-in group with `share` lists a host once for each of its GPUs.
    before = {g.name: list(dict.fromkeys(g.hosts)) if g.share else g.hosts for g in earlier}
    return {
        (group.name, index): host
        for group in groups
        if not group.hosts and not group.gpu_devices
        for index, host in enumerate(before.get(group.name, [])[: group.count])
        if any(slot.name == host and not slot.group for slot in candidate_hosts(group, host_slots))
    }


def _place(
    groups: Sequence[AgentGroup], host_slots: Sequence[HostSlot], kept: _Placements
) -> list[AgentGroup]:
    needs = {group.name: _cards_needed(group) for group in groups}
    free = {slot.name: slot.cards for slot in host_slots}
    load = Counter(kept.values())
    for (group_name, _), host in kept.items():
        free[host] -= needs[group_name]
    placed = {}
    # Groups that name their hosts are placed first, then those with the most GPUs.
    for group in sorted(groups, key=lambda each: (not each.hosts, -(each.gpus or 0))):
        candidates, hosts, need = candidate_hosts(group, host_slots), [], needs[group.name]
        in_turn = bool(group.hosts) or any(slot.group for slot in candidates)
        if group.gpu_devices and in_turn and len(set(candidates)) > 1:
            raise InputError(
                f"gpu_devices picks the GPUs of one host, and {group.name!r} is on several.",
                "Make a group for each host.",
            )
        for index in range(group.count or 0):
            if (group.name, index) in kept:
                hosts.append(kept[group.name, index])
                continue
            if in_turn or group.gpu_devices:
                name = candidates[0 if group.gpu_devices else index % len(candidates)].name
            else:
                names = [slot.name for slot in candidates]
                name = min(names, key=lambda each: (free[each] < need, load[each], -free[each]))
            free[name] -= need
            load[name] += 1
            hosts.append(name)
        placed[group.name] = group.model_copy(update={"hosts": hosts})
    return _with_common_gpus([placed[group.name] for group in groups], host_slots)


def _cards_needed(group: AgentGroup) -> int:
    """Returns the least number of cards that each of the group's agents must have to itself."""
    return (1 if group.gpus is None else group.gpus) if needs_exclusive_cards(group) else 0


def groups_on(slot: HostSlot, groups: Sequence[AgentGroup]) -> list[AgentGroup]:
    """Returns the groups reduced to their agents on one host, with `gpus` set."""
    here = [g.model_copy(update={"count": n}) for g in groups if (n := g.hosts.count(slot.name))]
    return divide_cards(here, slot.cards, slot.name, slot.holders)


def _with_common_gpus(groups: list[AgentGroup], host_slots: Sequence[HostSlot]) -> list[AgentGroup]:
    parts = [part for slot in host_slots for part in groups_on(slot, groups)]
    filled = []
    for group in groups:
        sizes = {part.gpus for part in parts if part.name == group.name}
        filled.append(group.model_copy(update={"gpus": sizes.pop()}) if len(sizes) == 1 else group)
    return filled


def one_agent_per_gpu(
    groups: Sequence[AgentGroup], host_slots: Sequence[HostSlot]
) -> list[AgentGroup]:
    """Splits each group with `share` into an agent per GPU, which offers that GPU as `gpus:SHARE`.

    The groups must be filled in, except for `gpus` where that differs between hosts.
    """
    on_hosts = {
        (slot.name, part.name): part.gpus or 0
        for slot in host_slots
        for part in groups_on(slot, groups)
    }
    split = []
    for group in groups:
        if group.share and group.gpus == 0:
            raise InputError(f"The group {group.name!r} has no GPU to share.", "Set its key gpus.")
        if group.share and host_slots:
            hosts = [host for host in group.hosts for _ in range(on_hosts[host, group.name])]
            group = group.model_copy(update={"count": len(hosts), "gpus": 1, "hosts": hosts})
        elif group.share:
            count = (group.count or 0) * (group.gpus or 0)
            group = group.model_copy(update={"count": count, "gpus": 1})
        split.append(group)
    if (total := sum(group.count or 0 for group in split)) > MAX_AGENTS:
        raise InputError(
            f"An agent for each shared GPU makes {total} agents, past the limit of {MAX_AGENTS}."
        )
    return split
