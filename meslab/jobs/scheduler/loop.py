"""The scheduler's event loop. Only its thread touches the jobs, and it never waits for Mesos."""

import heapq
import itertools
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from meslab.base.errors import MeslabError

_T = TypeVar("_T")
Callback = Callable[[], object]

_MAX_BATCH = 100


class Loop:
    def __init__(self) -> None:
        self._callbacks: queue.SimpleQueue[Callback] = queue.SimpleQueue()
        self._timers: list[tuple[float, int, Callback]] = []
        self._serial = itertools.count()

    def post(self, callback: Callback) -> None:
        """Runs the callback in the loop. Any thread may call this."""
        self._callbacks.put(callback)

    def call(self, function: Callable[[], _T]) -> _T:
        """Runs the function in the loop, and returns its result. This is for other threads."""
        outcomes: queue.SimpleQueue[tuple[_T] | MeslabError] = queue.SimpleQueue()

        def run() -> None:
            try:
                outcomes.put((function(),))
            except MeslabError as error:
                outcomes.put(error)

        self.post(run)
        if isinstance(outcome := outcomes.get(), MeslabError):
            raise outcome
        return outcome[0]

    def later(self, seconds: float, callback: Callback) -> None:
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._serial), callback))

    def in_thread(self, work: Callable[[], _T], then: Callable[[_T | None], object]) -> None:
        """Does slow work in a thread. `then` gets its result in the loop, or None if it failed."""

        def run() -> None:
            result = None
            try:
                with suppress(MeslabError):
                    result = work()
            finally:
                self.post(partial(then, result))

        threading.Thread(target=run, daemon=True).start()

    def run_batch(self, max_wait: float) -> None:
        """Waits for a callback or a timer, and runs all that are due."""
        if self._timers:
            max_wait = min(max_wait, self._timers[0][0] - time.monotonic())
        with suppress(queue.Empty):
            self._callbacks.get(timeout=max(max_wait, 0))()
            for _ in range(_MAX_BATCH):
                self._callbacks.get_nowait()()
        while self._timers and self._timers[0][0] <= time.monotonic():
            heapq.heappop(self._timers)[2]()
