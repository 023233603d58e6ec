"""An HTTP client that finds the leading master, and follows a failover."""

import itertools
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from meslab.base.errors import RESTART_HINT
from meslab.clients.endpoint import Endpoint, RedirectError, UnreachableError
from meslab.plan.model import Plan

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

ELECTION_SECONDS = 30.0
"""Seconds in which masters that have a quorum elect a leader, and agents find it."""
_PAUSE = 0.1


class Leader(Endpoint):
    def __init__(
        self,
        plan: Plan,
        alive: Collection[str],
        url: Callable[[tuple[str, int]], str],
        max_wait: float = ELECTION_SECONDS,
    ) -> None:
        # Only running masters are tried: another program may have a dead master's port.
        running = [node for node in plan.masters if node.name in alive]
        if not running:
            raise UnreachableError("The master is not running.", RESTART_HINT)
        super().__init__(running[0].name, url(running[0].address), login=plan.login)
        self.can_fail_over = len(plan.masters) > 1
        self._masters = {node.address: node for node in plan.masters}
        self._next_master, self._url_of = itertools.cycle(running), url
        has_quorum = len(running) > len(plan.masters) / 2
        self._max_wait = max_wait if self.can_fail_over and has_quorum else 0.0

    def _request(self, method: str, path: str, **options: Any) -> "BaseHTTPResponse":
        deadline = time.monotonic() + self._max_wait
        for attempt in itertools.count(1):
            try:
                return super()._request(method, path, **options)
            except UnreachableError as error:
                tried_enough = attempt >= 2 * len(self._masters) or not self.can_fail_over
                if tried_enough and time.monotonic() >= deadline:
                    raise
                self._switch_master(error)
            time.sleep(_PAUSE if tried_enough else 0)
        raise AssertionError

    def _switch_master(self, error: UnreachableError) -> None:
        """Switches to the master that a redirect names by its internal address, or to the next."""
        leader = None
        if isinstance(error, RedirectError):
            location = urlsplit(error.location)
            leader = self._masters.get((location.hostname or "", location.port or 0))
        node = leader or next(self._next_master)
        self.name, self.url = node.name, self._url_of(node.address)
