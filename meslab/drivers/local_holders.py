"""Finds the clusters that hold this machine's cards. meslab/plan/held_cards.py says how."""

import os
import pwd
from collections.abc import Iterable
from contextlib import suppress

import psutil

from meslab.drivers.engine.labels import Labels
from meslab.plan.facts import Nvidia
from meslab.plan.held_cards import with_holders


def with_local_holders(
    nvidia: Nvidia | None, cluster: str, container_commands: Iterable[str] = ()
) -> Nvidia | None:
    """Returns the cards with their holders. An engine's containers may be on another machine."""
    if not nvidia:
        return None
    lines = [*container_commands]
    for pid in psutil.pids():
        with suppress(psutil.Error):
            lines += psutil.Process(pid).cmdline()
    return with_holders(nvidia, "\n".join(lines), Labels(cluster).network, cluster, _user_name())


def _user_name() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())
