"""Keeps a cluster that is starting from taking the physical GPUs of another cluster."""

from __future__ import annotations

import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from meslab.base.errors import MeslabError
from meslab.base.reporter import Reporter
from meslab.base.waiting import poll
from meslab.drivers.interface import Driver
from meslab.plan.facts import Hosts
from meslab.plan.held_cards import describe_holders, uuids_in
from meslab.plan.model import Plan, PlannedNode
from meslab.spec.values import Warn

if TYPE_CHECKING:
    from meslab.spec.model import Spec

# An abstract socket is a lock that all users share, and that ends with its process.
_LOCK_ADDRESS = "\0meslab-cards"
_MAX_WAIT = 600.0
_FREE_THEM = "`meslab stop` or `meslab down` of that cluster frees its cards."


@contextmanager
def cards_lock(is_needed: bool, reporter: Reporter) -> Iterator[None]:
    """Keeps other commands on this machine from choosing cards until these agents have started."""
    if not is_needed or sys.platform != "linux":
        yield
        return
    with socket.socket(socket.AF_UNIX) as lock:

        def acquire() -> bool:
            with suppress(OSError):
                lock.bind(_LOCK_ADDRESS)
                return True
            return False

        if not poll(acquire, 1.0):
            reporter.note("Waiting for another meslab command that is starting agents with cards.")
            if not poll(acquire, _MAX_WAIT):
                raise MeslabError(
                    f"Another meslab command has been starting agents for over {_MAX_WAIT:g} s.",
                    f"`ss -xap` shows its process, beside @{_LOCK_ADDRESS[1:]}.",
                )
        yield


def warn_of_held_cards(asked: Spec, plan: Plan, holders: str, warn: Warn) -> None:
    """Says who holds the cards that the plan went without, if the spec leaves room for cards."""
    if any(g.cards and g.gpus != 0 and g.gpu_mode != "virtual" for g in asked.agents):
        has_cards = any(node.cards for node in plan.agents)
        outcome = "takes only free cards" if has_cards else "gets GPUs without cards"
        warn(f"this cluster {outcome}. {holders}")


def with_earlier_cards(hosts: Hosts, stored: Plan) -> Hosts:
    """Returns the hosts, on which a new plan then gives agents the cards that they had."""
    changed = dict(hosts)
    for name, host in hosts.items():
        if host.nvidia:
            earlier = tuple(card for n in stored.agents if n.host == name for card in n.cards)
            changed[name] = replace(host, nvidia=replace(host.nvidia, earlier=earlier))
    return changed


def check_cards_free(nodes: Sequence[PlannedNode], spec: Spec, driver: Driver) -> None:
    """Raises MeslabError if another cluster has taken a card while its agent here was stopped."""
    if not (holding := [node for node in nodes if node.hold]):
        return
    hosts = driver.facts(spec)
    for node in holding:
        if holders := describe_holders(hosts[node.host].nvidia, uuids_in(str(node.hold))):
            raise MeslabError(f"{node.name} cannot start without its cards. {holders}", _FREE_THEM)
