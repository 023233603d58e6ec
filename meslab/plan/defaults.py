"""Fills in the spec's defaults, and refuses what the driver cannot provide."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from meslab.base.errors import InputError
from meslab.plan import placement
from meslab.plan.facts import Capabilities, HostSlot
from meslab.spec.model import AgentGroup, Images, Spec
from meslab.spec.resource import amount

DEFAULT_AGENTS = 2
DEFAULT_GPUS = 2


def fill_in(spec: Spec, capabilities: Capabilities, earlier: Spec | None = None) -> Spec:
    """Returns the spec with no `auto` left in it, and no None that the driver has a value for.

    Agents keep the hosts that they have in `earlier`, an existing cluster's filled-in spec.
    """
    _check_driver(spec, capabilities)
    groups = [
        _fill_group(group, capabilities, alone=len(spec.agents) == 1 and not given.name)
        for given, group in zip(spec.agents, named_groups(spec), strict=True)
    ]
    if host_slots := capabilities.host_slots:
        groups = placement.assign_hosts(groups, host_slots, earlier.agents if earlier else ())
    else:
        groups = placement.divide_cards(groups, capabilities.cards, holders=capabilities.holders)
    marathon = capabilities.marathon if spec.marathon is None else spec.marathon
    images = Images(
        base=spec.images.base or capabilities.base_image,
        marathon=spec.images.marathon or (capabilities.marathon_image if marathon else None),
        spark=spec.images.spark,
    )
    groups = placement.one_agent_per_gpu(groups, host_slots)
    filled = {"driver": capabilities.driver, "marathon": marathon, "images": images}
    return spec.model_copy(update=filled | {"agents": groups})


def named_groups(spec: Spec) -> list[AgentGroup]:
    taken = {group.name for group in spec.agents}
    candidates = itertools.chain(["agent"], (f"agent{number}" for number in itertools.count(2)))
    names = (name for name in candidates if name not in taken)
    return [group.model_copy(update={"name": group.name or next(names)}) for group in spec.agents]


def given_gpus(group: AgentGroup) -> int | None:
    given = group.given("gpus")
    return int(amount(given, "gpus")) if given and not group.share else group.gpus


def _fill_group(group: AgentGroup, capabilities: Capabilities, alone: bool) -> AgentGroup:
    """Fills in a group. `alone` means the only group and unnamed, so it may get several agents."""
    host_slots = placement.candidate_hosts(group, capabilities.host_slots)
    if capabilities.cards and host_slots and not all(slot.cards for slot in host_slots):
        names = ", ".join(dict.fromkeys(slot.name for slot in host_slots if not slot.cards))
        lack = f"no free card. {capabilities.holders}" if capabilities.holders else "no card."
        capabilities = _without_cards(capabilities, f"{names} has {lack}")
    if capabilities.holders and not capabilities.cards:
        capabilities = _without_cards(capabilities, capabilities.holders)
    if not group.cards:
        capabilities = _without_cards(capabilities, "The group has 'cards: false'.")
    mode = _gpu_mode(group, capabilities)
    on_cards = bool(capabilities.cards) and mode != "virtual"
    count = _count(group, host_slots, alone, on_cards)
    default = None if on_cards and mode in ("nvidia", capabilities.gpu_modes[0]) else DEFAULT_GPUS
    gpus = _gpus(group, count, default)
    return group.model_copy(update={"count": count, "gpu_mode": mode, "gpus": gpus})


def _without_cards(capabilities: Capabilities, why: str) -> Capabilities:
    modes = tuple(mode for mode in capabilities.gpu_modes if mode != "nvidia")
    return replace(capabilities, gpu_modes=modes, cards=0, gpu_limit=why)


def _check_driver(spec: Spec, capabilities: Capabilities) -> None:
    if spec.marathon and not capabilities.marathon:
        raise _unsupported(
            capabilities, "Marathon", f"Leave out 'marathon: true'. {capabilities.alternative}"
        )
    if spec.masters > 1 and not capabilities.many_masters:
        raise _unsupported(
            capabilities, f"ZooKeeper, which {spec.masters} masters need", "Use the docker driver."
        )
    if capabilities.base_image:
        return
    if spec.images != Images():
        raise _unsupported(capabilities, "images", "Leave out 'images', or use the docker driver.")
    if any(group.modules for group in spec.agents):
        raise _unsupported(capabilities, "modules", "Use the docker driver.")
    for mount in spec.mounts:
        if mount.target != mount.source or mount.read_only:
            raise InputError(
                f"The {capabilities.driver} driver mounts {mount.source} in place, and writable.",
                "Leave out the mount's target and 'ro', or use the docker driver.",
            )


def _count(group: AgentGroup, host_slots: Sequence[HostSlot], alone: bool, on_cards: bool) -> int:
    if group.count is not None:
        return group.count
    if host_slots and (group.hosts or host_slots[0].group):
        return len(host_slots)
    if alone and (group.discover or group.devices) and not group.given("ports"):
        return max(len(host_slots), 1)  # one agent for each host, whose devices exist only once
    if not alone or group.gpu_devices or group.given("ports"):  # agents cannot share these
        return 1
    return max(len(host_slots), 1 if on_cards else DEFAULT_AGENTS)


def _gpus(group: AgentGroup, count: int, default: int | None) -> int | None:
    gpus = given_gpus(group)
    if picked := len(group.gpu_devices):
        gpus = picked // max(count, 1) if gpus is None else gpus
        if gpus * count != picked:
            raise InputError(
                f"gpu_devices names {placement.cards_text(picked)}, which does not give "
                f"{count} agents {gpus or 'as many'} each.",
                "List the GPUs of all agents of the group, which take them in turn.",
            )
    return default if gpus is None else gpus


def _gpu_mode(group: AgentGroup, capabilities: Capabilities) -> str:
    best = capabilities.gpu_modes[0]
    if group.gpu_mode == "shared" and not group.share:
        raise InputError("The GPU mode shared needs a number of slots.", "Give --share N.")
    mode = best if group.gpu_mode in ("auto", "shared") else group.gpu_mode
    why = capabilities.gpu_limit or capabilities.alternative
    if mode not in capabilities.gpu_modes:
        if mode == "virtual" and not capabilities.base_image:  # which no card would change
            why = capabilities.alternative
        raise InputError(
            f"The {capabilities.driver} driver has no GPUs of the mode {mode} here. {why}",
            f"The best GPU mode here is {best}.",
        )
    if group.gpu_devices and (not capabilities.cards or mode == "virtual"):
        cause = f"gpu_devices picks physical GPUs, and the {mode} GPUs of this group have no card."
        raise InputError(cause, "Take gpu_devices out of the spec." if capabilities.cards else why)
    return mode


def _unsupported(capabilities: Capabilities, what: str, fix: str) -> InputError:
    return InputError(f"The {capabilities.driver} driver has no {what}.", fix)
