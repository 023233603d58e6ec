"""Keeps launches off an agent where a task may still run that the master no longer counts.

That happens after a teardown, or after an agent was cut off. The master then offers the task's GPUs
while the task still has them. The stored variable `lingering` has such tasks' ids by agent name.
"""

import time
from collections.abc import Collection
from functools import partial

from meslab.jobs.agents import AgentView
from meslab.jobs.scheduler.agent_calls import end_lingering
from meslab.jobs.scheduler.loop import Loop
from meslab.jobs.scheduler.table import JobTable
from meslab.jobs.scheduler.tracker import TaskTracker

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_MAX_AGENT_SILENCE = 30.0


class LingeringTasks:
    def __init__(self, loop: Loop, table: JobTable, tracker: TaskTracker) -> None:
        self._loop, self._table, self._tracker = loop, table, tracker
        self._checking: set[str] = set()

    def blocked_agents(self, agents: Collection[AgentView], offered: Collection[str]) -> set[str]:
        """Returns the ids of the agents to avoid, and starts to check those that are `offered`."""
        lingering = self._table.variables.get("lingering", {})
        found = [agent for agent in agents if agent.name in lingering]
        for agent in found:
            if agent.id in offered and agent.name not in self._checking:
                self._checking.add(agent.name)
                self._check(agent, time.monotonic() + _MAX_AGENT_SILENCE, _FIRST_PAUSE)
        return {agent.id for agent in found} | self._tracker.agents_of_tasks_reported_lost()

    def _check(self, agent: AgentView, deadline: float, pause: float) -> None:
        """Asks the agent about its lingering tasks and kills them, until none is left."""
        variables = self._table.variables
        asked = set(variables["lingering"].get(agent.name, []))

        def on_answer(running: set[str] | None) -> None:
            for task_id in running or ():
                self._tracker.send_kill(task_id, agent.id)
            if running is None:
                running = asked if time.monotonic() < deadline else set()
            lingering = dict(variables["lingering"])
            ids = [each for each in lingering.pop(agent.name, []) if each not in asked - running]
            self._table.set_variable("lingering", lingering | ({agent.name: ids} if ids else {}))
            if ids:
                next_pause = min(pause * 1.3, _LONGEST_PAUSE)
                self._loop.later(pause, partial(self._check, agent, deadline, next_pause))
            else:
                self._checking.remove(agent.name)
                self._table.has_changed = True

        ask = partial(end_lingering, task_ids=asked, framework_id=variables["framework_id"])
        self._tracker.ask_agent(list(agent.address), ask, on_answer)
