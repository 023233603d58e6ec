"""Repeats a call that may hang, without making its caller wait long."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Poller(Generic[_T]):
    """Runs a function in the background, one call at a time.

    A call is overdue after `timeout` seconds. Until then, the previous call's outcome stands in
    for it once it has taken `brief_wait` seconds.
    """

    def __init__(self, function: Callable[[], _T], timeout: float, brief_wait: float = 1.0) -> None:
        self._function, self._timeout, self._brief_wait = function, timeout, brief_wait
        self._call: Future[_T] | None = None
        self._previous: Future[_T] | None = None
        self._started = 0.0

    def start(self) -> "Future[_T]":
        """Starts a call, unless the last call is still running."""
        if not self._call or self._call.done():
            self._previous, self._call, self._started = self._call, Future(), time.monotonic()
            # Unlike a pool's thread, a daemon thread that hangs lets the process exit.
            Thread(target=self._run, args=[self._call], daemon=True).start()
        return self._call

    def result(self) -> _T:
        """Returns or raises the newest outcome. Raises TimeoutError if the call is overdue."""
        call = self._call or self.start()
        deadline = self._started + (self._brief_wait if self._previous else self._timeout)
        if wait([call], max(deadline - time.monotonic(), 0)).done:
            return call.result()
        if self._previous and time.monotonic() < self._started + self._timeout:
            return self._previous.result()
        raise TimeoutError

    def _run(self, call: "Future[_T]") -> None:
        try:
            call.set_result(self._function())
        except Exception as error:
            call.set_exception(error)
