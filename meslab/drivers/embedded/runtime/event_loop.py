"""The event loop of an executor. Other threads only queue calls, and one thread makes them."""

import os
import queue
import sched
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from meslab.base.recordio import Json
from meslab.drivers.embedded.runtime.agent_link import AgentLink


class EventLoop:
    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self.timers = sched.scheduler()

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        """Queues a call. Any thread may do this."""
        self._inbox.put(partial(function, *arguments))

    def run_until(self, is_done: Callable[[], bool]) -> None:
        while True:
            pause = self.timers.run(blocking=False)
            if is_done():
                return
            with suppress(queue.Empty):
                self._inbox.get(timeout=pause)()

    def listen(self, agent: AgentLink, on_event: Callable[[Json], None]) -> None:
        """Passes the agent's events to `on_event`, and exits the process if the agent is lost."""

        def receive() -> None:
            with suppress(OSError):
                while True:
                    for event in agent.receive():
                        self.call(on_event, event)
            os._exit(1)  # the launcher or the next agent then kills the tasks

        in_thread(receive)


def in_thread(function: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
