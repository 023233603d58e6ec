"""Fills in what the spec left open, and refuses what the driver cannot give."""

import itertools
from collections.abc import Sequence

from meslab.errors import InputError
from meslab.plan.facts import Abilities
from meslab.spec.model import AgentGroup, Images, Spec
from meslab.spec.resource import amount

DEFAULT_AGENTS = 2
DEFAULT_GPUS = 2


def fill_in(spec: Spec, abilities: Abilities) -> Spec:
    """The spec with no `auto` left in it, and no None that the driver has a value for."""
    _check_driver(spec, abilities)
    taken = {group.name for group in spec.agents}
    candidates = itertools.chain(["agent"], (f"agent{number}" for number in itertools.count(2)))
    names = (name for name in candidates if name not in taken)
    groups = []
    for group in spec.agents:
        mode = _gpu_mode(group, abilities)
        on_cards = bool(abilities.cards) and mode != "virtual"
        count = _count(group, alone=len(spec.agents) == 1 and not on_cards)
        filled = {"name": group.name or next(names), "count": count, "gpu_mode": mode}
        gpus = _gpus(
            group, count, None if on_cards and mode == abilities.gpu_modes[0] else DEFAULT_GPUS
        )
        groups.append(group.model_copy(update=filled | {"gpus": gpus}))
    marathon = abilities.marathon if spec.marathon is None else spec.marathon
    return spec.model_copy(
        update={
            "driver": abilities.driver,
            "marathon": marathon,
            "images": Images(
                base=spec.images.base or abilities.base_image,
                marathon=spec.images.marathon or (abilities.marathon_image if marathon else None),
            ),
            "agents": _divide_cards(groups, abilities.cards),
        }
    )


def _check_driver(spec: Spec, abilities: Abilities) -> None:
    if spec.marathon and not abilities.marathon:
        raise _lacks(abilities, "Marathon", f"Leave out 'marathon: true'. {abilities.elsewhere}")
    if spec.masters > 1 and not abilities.many_masters:
        raise _lacks(
            abilities, f"ZooKeeper, which {spec.masters} masters need", "Use the docker driver."
        )
    if abilities.base_image:
        return
    if spec.images != Images():
        raise _lacks(abilities, "images", "Leave out 'images', or use the docker driver.")
    for mount in spec.mounts:
        if mount.target != mount.source or mount.read_only:
            raise InputError(
                f"On the {abilities.driver} driver, tasks see {mount.source} only as it is.",
                "Leave out its target and 'ro', or use the docker driver.",
            )


def _count(group: AgentGroup, alone: bool) -> int:
    if group.count is not None:
        return group.count
    # A second agent could not offer the same ports, and a named group describes one kind of agent.
    return DEFAULT_AGENTS if alone and not group.name and not group.given("ports") else 1


def _gpus(group: AgentGroup, count: int, default: int | None) -> int | None:
    given = group.given("gpus")
    gpus = int(amount(given, "gpus")) if given else group.gpus
    if picked := len(group.gpu_devices):
        gpus = picked // max(count, 1) if gpus is None else gpus
        if gpus * count != picked:
            raise InputError(
                f"gpu_devices names {_cards(picked)}, which does not give {count} agents "
                f"{gpus or 'as many'} each.",
                "Name every card of the group. Its agents take them in turn.",
            )
    return default if gpus is None else gpus


def _gpu_mode(group: AgentGroup, abilities: Abilities) -> str:
    best = abilities.gpu_modes[0]
    mode = best if group.gpu_mode == "auto" else group.gpu_mode
    why = abilities.gpu_limit or abilities.elsewhere
    if mode not in abilities.gpu_modes:
        raise InputError(
            f"The {abilities.driver} driver has no GPUs of the mode {mode} here. {why}",
            f"The best mode that it has is {best}.",
        )
    if group.gpu_devices and (not abilities.cards or mode == "virtual"):
        cause = f"gpu_devices picks real cards, and these {mode} GPUs have none behind them."
        raise InputError(cause, "Take it out of the spec." if abilities.cards else why)
    return mode


def _divide_cards(groups: Sequence[AgentGroup], cards: int) -> list[AgentGroup]:
    """Agents that were given no number of GPUs share out the cards that are left."""
    owners = [group for group in groups if group.gpu_mode == "nvidia" or group.gpu_devices]
    named = sum((group.count or 0) * (group.gpus or 0) for group in owners)
    open_agents = sum(group.count or 0 for group in groups if group.gpus is None)
    each = max((cards - named) // max(open_agents, 1), 1)
    wanted = named + sum((group.count or 0) * each for group in owners if group.gpus is None)
    if wanted > cards:
        raise InputError(
            f"The agents ask for {_cards(wanted)} in all, and the host has {cards}.",
            "--gpus is for each agent, and a card belongs to one agent. Ask for fewer, "
            "or use --gpu-mode virtual for GPUs without cards.",
        )
    return [
        group.model_copy(update={"gpus": each}) if group.gpus is None else group for group in groups
    ]


def _cards(number: int) -> str:
    return f"{number} card{'s' * (number != 1)}"


def _lacks(abilities: Abilities, what: str, fix: str) -> InputError:
    return InputError(f"The {abilities.driver} driver has no {what}.", fix)
