"""Finds out whether programs on this machine can resolve the host names in a cluster's offers."""

import socket
import threading
from contextlib import suppress
from functools import cache

from meslab.plan.model import Plan

HOSTNAME_FIX = (
    "If a scheduler looks such names up, as Toil does, start the cluster with --ip-hostnames "
    "(`ip_hostnames: true` in the spec)."
)
_MAX_WAIT = 0.5  # a resolver that knows NAME.localhost answers without asking a server


def hostname_problem(plan: Plan) -> str | None:
    """Returns a sentence that says why the host names in offers do not work here, or None."""
    names = (node.flags.get("hostname", "") for node in plan.agents)
    name = next((each for each in names if each.endswith(".localhost")), None)
    if name and not _resolves(name):
        return f"Offers have host names such as {name}, which this machine does not resolve."
    return None


@cache
def _resolves(name: str) -> bool:
    found = []

    def look_up() -> None:
        with suppress(OSError, UnicodeError):
            found.append(socket.gethostbyname(name))

    (thread := threading.Thread(target=look_up, daemon=True)).start()
    thread.join(_MAX_WAIT)
    return bool(found)
