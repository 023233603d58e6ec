"""Watches a job's executors on the master, and reports the problems that Spark does not."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.clients.master import UNFINISHED
from meslab.clients.sandbox import SandboxFile, sandbox_of
from meslab.jobs.agents import ClusterAgents

LABEL = "meslab-spark"
_PAUSE = 0.5
_REPORT_AFTER = 2.0
_GIVE_UP_AFTER = 15.0  # Spark tries an agent twice, and then waits for ever


class ExecutorWatcher:
    def __init__(self, job_id: str, gpus: int, agents: ClusterAgents, reporter: Reporter) -> None:
        self._label, self._gpus = {"key": LABEL, "value": job_id}, gpus
        self._agents, self._reporter = agents, reporter
        self._done = threading.Event()
        self.failure: str | None = None

    @contextmanager
    def during(self, cancel: Callable[[], None]) -> Iterator[None]:
        """Watches during the block. Then removes all executors, even if Spark's driver died."""
        thread = threading.Thread(target=self._follow, args=(cancel,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._done.set()
            thread.join()
            with suppress(MeslabError):
                for framework in {task["framework_id"] for task in self._executors()}:
                    self._agents.master.operator("TEARDOWN", {"framework_id": {"value": framework}})

    def _executors(self) -> list[Json]:
        return [
            task
            for framework in self._agents.master.get("/state")["frameworks"]
            for task in (*framework["tasks"], *framework["completed_tasks"])
            if self._label in task.get("labels", [])
        ]

    def _follow(self, cancel: Callable[[], None]) -> None:
        last: list[Json] = []
        since, has_reported = time.monotonic(), False
        while not self._done.wait(_PAUSE):
            with suppress(MeslabError):
                tasks = self._executors()
                alive = [task for task in tasks if task["state"] in UNFINISHED]
                failed = [task for task in tasks if task["state"] == "TASK_FAILED"]
                if tasks != last:
                    last, since = tasks, time.monotonic()
                elif alive and not has_reported and time.monotonic() - since > _REPORT_AFTER:
                    has_reported = True
                    self._report(alive)
                elif tasks and failed == tasks and time.monotonic() - since > _GIVE_UP_AFTER:
                    self.failure = self._explain(failed[-1])
                    cancel()
                    return

    def _report(self, executors: list[Json]) -> None:
        held = sorted(
            (self._agent_name(task), int(task["resources"]["gpus"])) for task in executors
        )
        self._reporter.note("Executors: " + ", ".join(f"{a} with gpus:{n}" for a, n in held) + ".")
        if (total := sum(count for _, count in held)) < self._gpus:
            self._reporter.warn(
                f"the job has {total} of its {self._gpus} GPUs. Another job took some, or "
                "spark.cores.max is reached before the executors have them all"
            )
        elif self._gpus and not all(count for _, count in held):
            self._reporter.warn(
                "Spark also runs tasks on executors that have no GPU. Limit Spark to agents with "
                "GPUs through spark.mesos.constraints, and leave out --executor-cores"
            )

    def _explain(self, task: Json) -> str:
        agent_name = self._agent_name(task)
        sandbox = sandbox_of(task["framework_id"], None, task["id"])
        stderr = b""
        if agent := self._agents.by_id(task["slave_id"]):
            with suppress(MeslabError):
                stderr = SandboxFile(agent.endpoint, f"{sandbox}/stderr").tail(1 << 14)
        lines = re.findall(r"(?m)^(?![IW]\d{4}).+", stderr.decode(errors="replace"))
        return "\n".join([f"Every executor failed. The last, on {agent_name}, said:", *lines[-10:]])

    def _agent_name(self, task: Json) -> str:
        agent = self._agents.by_id(task["slave_id"])
        return agent.name if agent else str(task["slave_id"])
