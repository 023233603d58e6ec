"""Spaces SSH connections out, so that a host's rate limit never locks the user out.

`ufw limit ssh` refuses an address from its sixth connection in 30 s. Refused attempts count too, so
a client that keeps trying stays locked out, and the user's own `ssh` with it.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field

from meslab.base import home
from meslab.base.files import locked, replacing
from meslab.base.reporter import Reporter

_WINDOW = 31.0  # with a second for the time that a packet takes
_MAX_IN_WINDOW = 4  # which leaves one connection for the user
_DELAYS = (2.0, 6.0, 12.0)  # by the number of attempts in the window, and so at most four in it


class Backoff:
    """The delays of a loop that connects again and again."""

    def __init__(self) -> None:
        self._attempts: list[float] = []

    def note_attempt(self) -> None:
        now = time.monotonic()
        self._attempts = [*(each for each in self._attempts if now - each < _WINDOW), now]

    def remaining(self) -> float:
        """Returns the seconds until the next attempt is due."""
        if not self._attempts:
            return 0.0
        delay = _DELAYS[min(len(self._attempts), len(_DELAYS)) - 1]
        return max(self._attempts[-1] + delay - time.monotonic(), 0.0)


@dataclass
class _History:
    attempts: list[float] = field(default_factory=list)
    last_login: float = 0.0
    is_limited: bool = False


class ConnectionLog:
    """The latest connections to one host name, by all of this user's meslab processes."""

    def __init__(self, hostname: str) -> None:
        self._hostname = hostname
        name = hashlib.sha256(os.fsencode(hostname)).hexdigest()[:16]
        self._file = home.state_folder() / "locks" / f".ssh-{name}"

    def take_turn(self, reporter: Reporter | None = None) -> None:
        """Records a connection that is about to be made. Waits first if the host has a limit."""
        while True:
            with self._history() as history:
                now = time.time()
                recent = [each for each in history.attempts if 0 <= now - each < _WINDOW]
                if not history.is_limited or len(recent) < _MAX_IN_WINDOW:
                    history.attempts = [*recent, now][-_MAX_IN_WINDOW:]
                    return
            seconds = recent[0] + _WINDOW - now
            if reporter and seconds > 1:
                reporter.note(
                    f"Waiting {seconds:.0f} s, as {self._hostname} limits SSH connections."
                )
            time.sleep(seconds)

    def note_login(self) -> None:
        with self._history() as history:
            history.last_login = time.time()

    def note_limit(self, is_limited: bool) -> None:
        with self._history() as history:
            history.is_limited = is_limited

    def has_login_since(self, moment: float) -> bool:
        return moment < self._read().last_login <= time.time()

    def _read(self) -> _History:
        with suppress(OSError, ValueError, TypeError):
            return _History(**json.loads(self._file.read_bytes()))
        return _History()

    @contextmanager
    def _history(self) -> Iterator[_History]:
        """Yields the history, and then stores it. A full disk must not keep `down` from a host."""
        with ExitStack() as stack:
            with suppress(OSError):
                stack.enter_context(locked(self._file.with_suffix(".lock"), Reporter(), ""))
            yield (history := self._read())
            with suppress(OSError), replacing(self._file) as partial:
                partial.write_text(json.dumps(asdict(history)))
