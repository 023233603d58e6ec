"""Fills in what the spec left open, and refuses what the driver cannot give."""

import itertools

from meslab.errors import InputError
from meslab.plan.model import Abilities
from meslab.spec.model import AgentGroup, Spec
from meslab.spec.resource import amount

DEFAULT_AGENTS = 2
DEFAULT_GPUS = 2


def fill_in(spec: Spec, abilities: Abilities) -> Spec:
    """The spec with no None and no `auto` left in it."""
    if spec.marathon and not abilities.marathon:
        raise _lacks(abilities, "Marathon", "Leave out 'marathon: true'.")
    if spec.masters > 1 and not abilities.many_masters:
        raise _lacks(abilities, f"ZooKeeper, which {spec.masters} masters need", "Use one master.")
    taken = {group.name for group in spec.agents}
    candidates = itertools.chain(["agent"], (f"agent{number}" for number in itertools.count(2)))
    names = (name for name in candidates if name not in taken)
    groups = [
        group.model_copy(
            update={
                "name": group.name or next(names),
                "count": _count(group, alone=len(spec.agents) == 1),
                "gpus": _gpus(group),
                "gpu_mode": _gpu_mode(group, abilities),
            }
        )
        for group in spec.agents
    ]
    marathon = abilities.marathon if spec.marathon is None else spec.marathon
    return spec.model_copy(
        update={"driver": abilities.driver, "marathon": marathon, "agents": groups}
    )


def _count(group: AgentGroup, alone: bool) -> int:
    if group.count is not None:
        return group.count
    # A second agent could not offer the same ports, and a named group describes one kind of agent.
    return DEFAULT_AGENTS if alone and not group.name and not group.given("ports") else 1


def _gpus(group: AgentGroup) -> int:
    if given := group.given("gpus"):
        return int(amount(given, "gpus"))
    return DEFAULT_GPUS if group.gpus is None else group.gpus


def _gpu_mode(group: AgentGroup, abilities: Abilities) -> str:
    best = abilities.gpu_modes[0]
    if group.gpu_mode not in ("auto", *abilities.gpu_modes):
        raise _lacks(abilities, f"GPUs of the mode {group.gpu_mode}", f"Use the mode {best}.")
    return best if group.gpu_mode == "auto" else group.gpu_mode


def _lacks(abilities: Abilities, what: str, fix: str) -> InputError:
    return InputError(
        f"The {abilities.driver} driver has no {what}.", f"{fix} {abilities.elsewhere}"
    )
