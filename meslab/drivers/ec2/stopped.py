"""Finds out whether a cluster's instances have stopped, also when AWS cannot be asked."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from meslab.base.errors import HostsStoppedError, MeslabError
from meslab.base.parallel import parallel_map
from meslab.base.reporter import Reporter
from meslab.drivers.ec2.model import PAID_FOR
from meslab.drivers.engine.connection import Engine
from meslab.drivers.hosts.capabilities import check_installed
from meslab.drivers.hosts.engines import Engines
from meslab.drivers.hosts.hosts_file import HostsFile, HostsRecord, KnownHost
from meslab.drivers.hosts.survey import connect
from meslab.drivers.hosts.tunnel_process import TunnelProcess

_MAX_AGE = 10.0  # of an answer, which callers want again and again while they wait for a host


class StopDetector:
    def __init__(self, hosts_file: HostsFile) -> None:
        self._hosts_file = hosts_file
        self._lock = threading.Lock()
        self._last: tuple[HostsRecord, bool, float, str | None] | None = None
        self._failure: MeslabError | None = None

    def expected_reason(self) -> str | None:
        """Returns `reason` if `stop` or the ttl should have stopped the instances, or else None."""
        record = self._hosts_file.read()
        is_expected = record and (record.cloud.get("stopped") or _has_expired(record))
        return self.reason() if is_expected else None

    def check_expected(self) -> None:
        """Raises HostsStoppedError if there is an `expected_reason`. That saves an SSH timeout."""
        if reason := self.expected_reason():
            raise HostsStoppedError(reason)

    def reason(self) -> str | None:
        """Returns a sentence on why the instances have stopped, or None if any may be running."""
        if not (record := self._hosts_file.read()) or not record.cloud:
            return None
        if stopped := record.cloud.get("stopped"):
            return f"The instances have stopped: `meslab stop` stopped them at {_clock(stopped)}."
        with self._lock:
            last, expired = self._last, _has_expired(record)
            if not last or last[:2] != (record, expired) or time.monotonic() > last[2]:
                reason = self._find_reason(record, expired)
                last = self._last = record, expired, time.monotonic() + _MAX_AGE, reason
            return last[3]

    def doubt(self) -> str:
        """Returns why the last `reason` may have missed an idle stop, or "" if it has not."""
        idle = self._last and self._last[0].cloud.get("idle")
        if not (idle and self._failure):
            return ""
        return (
            f"The instances may have stopped after being idle for {idle}, and AWS cannot be "
            f"asked. {self._failure.cause} {self._failure.fix}"
        )

    def _find_reason(self, record: HostsRecord, expired: bool) -> str | None:
        idle, self._failure = record.cloud.get("idle"), None
        try:
            states = self._states(record)
        except MeslabError as error:
            self._failure = error
            if not expired:
                if not (idle and _are_silent_to_an_admitted_address(record)):
                    return None
                return (
                    "The instances seem to have stopped, as they do after being idle for "
                    f"{idle}: none answers. AWS cannot confirm that. {error.cause}"
                )
        else:
            if states.intersection(PAID_FOR):
                return None
            if not states:
                return "The instances have been terminated, with their disks."
        if expired:
            deadline = _clock(record.cloud["deadline"])
            return f"The instances have stopped: their ttl ran out at {deadline}."
        why = f", as they do when idle for {idle}" if idle else ""
        return f"The instances have stopped{why}."

    def _states(self, record: HostsRecord) -> set[str]:
        """Asks AWS in a new session, since the user may have logged in again meanwhile."""
        check_installed("ec2")
        from meslab.drivers.ec2.cloud import Cloud

        stored, cluster = record.cloud, self._hosts_file.cluster
        cloud = Cloud(cluster, stored["region"], Reporter(), stored["owner"], fail_fast=True)
        cloud.check_account(stored["account"])
        return {each.state for each in cloud.instances()}


class EnginesUnlessStopped(Engines):
    def __init__(self, tunnels: TunnelProcess, stops: StopDetector) -> None:
        super().__init__(tunnels)
        self._stops = stops

    @contextmanager
    def of(self, host: str) -> Iterator[Engine]:
        self._stops.check_expected()
        with super().of(host) as engine:
            yield engine


def _has_expired(record: HostsRecord) -> bool:
    deadline = record.cloud.get("deadline")
    return bool(deadline and time.time() >= deadline)


def _are_silent_to_an_admitted_address(record: HostsRecord) -> bool:
    """Returns whether no host answers, though this machine is online where it last reached them."""
    from meslab.drivers.ec2 import network

    with suppress(MeslabError):
        if record.hosts and network.public_address() == record.cloud.get("client"):
            return not any(parallel_map(record.hosts, _answers))
    return False


def _answers(host: KnownHost) -> bool:
    with suppress(MeslabError):
        connect(host.login).close()
        return True
    return False


def _clock(timestamp: float) -> str:
    return time.strftime("%a %H:%M", time.localtime(timestamp))
