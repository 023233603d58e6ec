"""Tells the clusters on one machine which physical GPUs the others hold.

A running agent with cards has a process whose command line names the cards and the cluster. Every
user can read command lines, whatever the driver, and no crash or reboot leaves a stale record.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from meslab.plan.facts import Card, Nvidia

HOLD_FLAG = "--meslab_holds"
HOLD_PATTERN = f"{HOLD_FLAG}=[-A-Za-z0-9_.,/]*"
"""Matches the argument, for `grep` and for Python."""
_HOLD = re.compile(rf"{HOLD_FLAG}=([\w.-]+)/([\w.-]+)/([\w.-]+)/([\w.,-]+)", re.A)


def with_holders(
    nvidia: Nvidia, command_lines: str, cluster_id: str, cluster: str, user: str
) -> Nvidia:
    """Returns the host's cards as one cluster sees them, given the host's command lines."""
    held = {
        uuid: f"cluster {name!r} of the user {owner}"
        for other_id, name, owner, uuids in _HOLD.findall(command_lines)
        if other_id != cluster_id
        for uuid in uuids.split(",")
    }
    return replace(
        nvidia,
        held={card.uuid: held[card.uuid] for card in nvidia.cards if card.uuid in held},
        cluster_key="/".join(map(_plain, (cluster_id, cluster, user))),
    )


def hold_argument(nvidia: Nvidia | None, cards: Sequence[Card]) -> str | None:
    """Returns the argument that shows other clusters that an agent has these cards."""
    if not cards or not nvidia or not nvidia.cluster_key:
        return None
    return f"{HOLD_FLAG}={nvidia.cluster_key}/{','.join(card.uuid for card in cards)}"


def uuids_in(argument: str) -> list[str]:
    """Returns the cards that a result of `hold_argument` names."""
    return argument.rpartition("/")[2].split(",")


def describe_holders(nvidia: Nvidia | None, only: Collection[str] | None = None) -> str:
    """Returns a sentence for each cluster that holds cards, or any of the UUIDs in `only`."""
    indices: dict[str, list[str]] = {}
    for index, card in enumerate(nvidia.cards if nvidia else ()):
        if nvidia and card.uuid in nvidia.held and (only is None or card.uuid in only):
            indices.setdefault(nvidia.held[card.uuid], []).append(str(index))
    return " ".join(
        f"The {holder} holds the card{'s' * (len(each) > 1)} {', '.join(each)}."
        for holder, each in indices.items()
    )


def _plain(text: str) -> str:
    return re.sub(r"[^\w.-]", "_", text, flags=re.A)
