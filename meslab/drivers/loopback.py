"""Finds free ports on this machine's loopback address."""

from __future__ import annotations

import errno
import itertools
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import IPv4Address
from typing import TYPE_CHECKING

from meslab.base.errors import MeslabError
from meslab.plan.facts import Ports
from meslab.plan.model import PlannedNode
from meslab.plan.ports import block_candidates, daemon_candidates, usual_marathon_port
from meslab.spec.values import Ranges

if TYPE_CHECKING:
    from meslab.spec.model import Spec

LOOPBACK = "127.0.0.1"
_AIRPLAY = Ranges(((5000, 5000), (7000, 7000)))
"""macOS listens on these whenever AirPlay Receiver is on, as it is by default."""


def is_free(port: int, address: str = LOOPBACK) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # as Mesos binds
        if not _binds(probe, port, address):
            return False
    return sys.platform != "darwin" or not _has_wildcard_listener(port)


def is_free_everywhere(port: int) -> bool:
    """Returns whether the port is also free on the other addresses, such as embedded agents'."""
    return is_free(port, "0.0.0.0" if sys.platform == "linux" else LOOPBACK)


def loopback_for(host: str) -> str:
    """Returns a node's host name if that is a loopback address, and otherwise 127.0.0.1."""
    with suppress(ValueError):
        if IPv4Address(host).is_loopback:
            return host
    return LOOPBACK


def can_listen(node: PlannedNode) -> bool:
    """Returns whether the port of a node's daemon is free on this machine."""
    return is_free(node.address[1], loopback_for(node.address[0]))


def held_by_macos(ports: Ranges) -> list[int]:
    """Returns those of the ports on which AirPlay Receiver is listening."""
    spans = (ports & _AIRPLAY).spans if sys.platform == "darwin" else ()
    return [port for port, _ in spans if _has_wildcard_listener(port)]


@contextmanager
def claim_ports(spec: Spec, reserved: Ranges, counts: tuple[int, int]) -> Iterator[Ports]:
    """Yields free ports that no other cluster, running or stopped, has reserved.

    `counts` says how many daemon ports and how many blocks of task ports are needed. Inside the
    `with`, the UDP port of the same number stays bound. That leaves the TCP port to the daemon,
    tells any other `up` on this machine to skip the port, and cannot outlive a crash.
    """
    if sys.platform == "darwin":
        reserved = Ranges.merged([*reserved.spans, *_AIRPLAY.spans])
    with ExitStack() as claims:

        def claim(ports: Ranges) -> bool:
            first, last = ports.spans[0]
            if ports & reserved:
                return False
            with ExitStack() as attempt:
                marker = attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                are_free = map(is_free_everywhere, range(first, last + 1))
                if not _binds(marker, first) or not all(are_free):
                    return False
                claims.push(attempt.pop_all())
            return True

        daemon_count, block_count = counts
        usual = usual_marathon_port(spec)
        marathon = usual if usual and claim(Ranges(((usual, usual),))) else None
        free = (port for port in daemon_candidates(spec) if claim(Ranges(((port, port),))))
        daemons = tuple(itertools.islice(free, daemon_count))
        blocks = tuple(itertools.islice(filter(claim, block_candidates(spec)), block_count))
        if len(daemons) < daemon_count or len(blocks) < block_count:
            raise MeslabError(
                f"This machine has too few free ports for {daemon_count} nodes and their tasks.",
                "Use fewer agents, or remove a cluster that `meslab ls` shows.",
            )
        yield Ports(daemons, blocks, marathon)


def _has_wildcard_listener(port: int) -> bool:
    # With SO_REUSEADDR, BSD refuses a bind only if exactly that address is in use.
    for family, address in (socket.AF_INET, "0.0.0.0"), (socket.AF_INET6, "::"):
        try:
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((address, port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return True
    return False


def _binds(probe: socket.socket, port: int, address: str = LOOPBACK) -> bool:
    try:
        probe.bind((address, port))
    except OSError:
        return False
    return True
