"""Gives each agent its GPUs."""

from __future__ import annotations

import itertools
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from meslab.base.errors import InputError
from meslab.plan.facts import Card, HostFacts, Nvidia
from meslab.plan.held_cards import describe_holders
from meslab.spec.attributes import Attribute
from meslab.spec.values import format_value, parse_value

if TYPE_CHECKING:
    from meslab.spec.model import AgentGroup

# NVIDIA's driver owns the minors up to 255, so a virtual device can never be a real one.
_VIRTUAL_CONTROLS = {"nvidiactl": 998, "nvidia-uvm": 999}
_FIRST_VIRTUAL_MINOR = 1000
CARDS_RESOURCE = "gpu_cards"
"""The set resource that names each counted GPU by its card's UUID, and each slot as UUID.N."""


@dataclass(frozen=True)
class AgentGpus:
    """The GPUs of one agent."""

    cards: tuple[Card, ...] = ()
    virtual_devices: dict[str, int] = field(default_factory=dict)
    """The names and minors of the device nodes that the agent creates."""
    fenced: int = 0
    """The number of GPUs that Mesos's isolator hands out."""
    shared_device: str | None = None
    visible: tuple[Card, ...] | None = None
    """For a counted agent that is a plain process, the cards that CUDA is to show its tasks."""


def assign_gpus(
    groups: Sequence[AgentGroup], host: HostFacts, taken_minors: Container[int] = ()
) -> Iterator[AgentGpus]:
    """Yields the GPUs of each agent of each group, in order."""
    cards = host.nvidia.cards if host.nvidia else ()
    picked = [[_find_card(cards, each) for each in group.gpu_devices] for group in groups]
    _check_no_card_twice(cards, [card for chosen in picked for card in chosen])
    if holders := describe_holders(host.nvidia, [c.uuid for chosen in picked for c in chosen]):
        raise InputError(f"gpu_devices names a card that is not free. {holders}", "Pick others.")
    free = host.nvidia.free_cards if host.nvidia else []
    spare = [card for card in free if not any(card in chosen for chosen in picked)]
    sizes = [0 if g.gpu_devices or not g.cards else (g.count or 0) * (g.gpus or 0) for g in groups]
    # Processes see every card, so they are told which are theirs, if there are enough to go round.
    are_processes = not host.uses_containers
    have_enough = sum(sizes) <= len(spare)
    exclusive = (size for g, size in zip(groups, sizes, strict=True) if g.gpu_mode == "nvidia")
    if sum(exclusive) > len(spare):  # another cluster has started since the spec was filled in
        raise InputError(f"The host has too few free cards. {describe_holders(host.nvidia)}")
    for group, chosen, size in zip(groups, picked, sizes, strict=True):
        if group.gpu_mode == "nvidia" or (are_processes and have_enough):
            chosen += [spare.pop(0) for _ in range(size)]
    minors = (n for n in itertools.count(_FIRST_VIRTUAL_MINOR) if n not in taken_minors)
    for group, chosen in zip(groups, picked, strict=True):
        gpus = group.gpus or 0
        for index in range(group.count or 0):
            its_cards = tuple(chosen[index * gpus : (index + 1) * gpus])
            if not gpus:
                yield AgentGpus()
            elif group.gpu_mode == "counted":
                yield _counted(its_cards, tuple(spare) if group.cards else (), host)
            elif are_processes:
                yield AgentGpus(its_cards, shared_device=_shared_device(group, its_cards))
            else:
                yield _fenced(group, its_cards, minors)


def _counted(cards: tuple[Card, ...], spare: tuple[Card, ...], host: HostFacts) -> AgentGpus:
    """Assigns GPUs that nothing fences. An agent without cards of its own sees the spare ones."""
    if host.uses_containers:
        return AgentGpus(cards or spare)
    some_are_taken = host.nvidia and (host.nvidia.held or cards)
    return AgentGpus(cards, visible=(cards or spare) if some_are_taken else None)


def _shared_device(group: AgentGroup, cards: tuple[Card, ...]) -> str | None:
    return device_of(cards[0]) if group.share else None


def device_of(card: Card) -> str:
    return f"/dev/nvidia{card.minor}"


def _fenced(group: AgentGroup, cards: tuple[Card, ...], minors: Iterator[int]) -> AgentGpus:
    """Assigns GPUs that Mesos isolates. With `share`, every task may open the physical GPU."""
    gpus = group.gpus or 0
    virtual = {} if cards else {f"nvidia{minor}": minor for minor in itertools.islice(minors, gpus)}
    devices = (_VIRTUAL_CONTROLS if virtual else {}) | virtual
    if not group.share:
        return AgentGpus(cards, devices, fenced=gpus)
    slots = {f"nvidia-slot{minor}": minor for minor in itertools.islice(minors, group.share)}
    [name] = virtual or [f"nvidia{card.minor}" for card in cards]
    return AgentGpus(cards, devices | slots, fenced=group.share, shared_device=f"/dev/{name}")


def card_attributes(cards: Sequence[Card], nvidia: Nvidia | None) -> list[Attribute]:
    if not cards or not nvidia:
        return []
    models = dict.fromkeys(re.sub(r"[^\w.-]+", "_", card.model, flags=re.A) for card in cards)
    memory = min(card.memory or 0 for card in cards)
    version = nvidia.driver_version
    if format_value(parse_value(version)) != version:  # 570.10 would become 570.1
        version = f"v{version}"
    facts = {"gpu_model": "/".join(models), "gpu_memory": memory, "gpu_driver": version}
    return [Attribute(name, str(value)) for name, value in facts.items() if value]


def _find_card(cards: Sequence[Card], wanted: int | str) -> Card:
    for index, card in enumerate(cards):
        if str(wanted).lower() in (str(index), card.uuid.lower()):
            return card
    known = ", ".join(f"{index} ({card.uuid})" for index, card in enumerate(cards))
    raise InputError(
        f"gpu_devices names the GPU {wanted}, which the host does not have.",
        f"The host has {known}.",
    )


def _check_no_card_twice(cards: Sequence[Card], picked: Sequence[Card]) -> None:
    for card in picked:
        if picked.count(card) > 1:
            raise InputError(
                f"gpu_devices names the GPU {cards.index(card)} twice.",
                "A GPU belongs to one agent.",
            )
