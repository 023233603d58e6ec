"""Follows launched tasks until each has exactly one outcome, and kills those that are to end."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from meslab.base.errors import MeslabError
from meslab.base.recordio import NO_OUTPUT, Json
from meslab.clients.endpoint import Endpoint
from meslab.clients.master import UNFINISHED
from meslab.clients.sandbox import SandboxFile
from meslab.jobs.ending import OUTPUT_REMOVED, ending_of
from meslab.jobs.scheduler import agent_calls
from meslab.jobs.scheduler.loop import Loop
from meslab.jobs.scheduler.model import Outcome, Settings, TaskRecord
from meslab.jobs.scheduler.outputs import OutputRemovedError, OutputStore
from meslab.jobs.scheduler.queued_job import QueuedJob
from meslab.jobs.scheduler.subscription import Subscription
from meslab.jobs.scheduler.table import JobTable

_T = TypeVar("_T")

_RECONCILE_INTERVAL = 2.0
_KILL_MARGIN = 5.0  # the seconds after a task's grace period in which Mesos must confirm a kill
_MAX_RELAUNCHING = 30.0  # the seconds after which a task that no agent starts counts as failed
_CARDS_PAUSES = (0.1, 0.5, 2.0, 10.0)
_UNKNOWN = "The task is lost: neither the master nor {} knows it, as after a reboot."
_SILENT = "The task is lost: the master does not know it, and {} does not answer."
_MAX_AGENT_SILENCE = 15.0
# Why an agent drops a task whose executor is ending, as a new dispatcher does if its only task is
# killed. The messages are those of Slave::__run.
_EXECUTOR_WAS_ENDING = (
    "Executor terminating",
    "Executor terminated",
    "Master wants to launch executor, but one already exists",
    "No executor is expected to launch and there is none running",
)
# The master's own reports of a final state lack the exit code. The agent resends that in full.
_MASTER_REPORTS = ("REASON_RECONCILIATION", "REASON_AGENT_REREGISTERED")


class TaskTracker:
    def __init__(self, loop: Loop, table: JobTable, outputs: OutputStore) -> None:
        self._loop, self._table, self._outputs = loop, table, outputs
        self._subscription: Subscription | None = None
        self._unconfirmed: set[str] = set()  # the tasks that the master has yet to report on
        self._reported_lost: dict[str, float] = {}  # since when the master has called a task lost
        self._not_launched: set[str] = set()  # tasks of gangs whose other tasks may have begun
        self._is_reconciling = False
        self._copying: set[str] = set()  # the tasks whose sandbox is being read
        self._killed: set[str] = set()
        self._unacknowledged: dict[str, Json] = {}
        self._relaunching_since = 0.0

    def use(self, subscription: Subscription | None) -> None:
        """Takes a new subscription, and asks the master what has happened meanwhile."""
        self._subscription, self._unacknowledged = subscription, {}
        if subscription:
            subscription.call("RECONCILE", tasks=[])  # this finds tasks that should not be running
            self._unconfirmed = set(self._table.live)
            if not self._is_reconciling:
                self._reconcile()

    def acknowledge(self) -> None:
        """Acknowledges the final updates, which agents resend until the outcomes are stored."""
        while self._subscription and self._unacknowledged:
            self._subscription.call("ACKNOWLEDGE", **self._unacknowledged.popitem()[1])

    def on_status(self, status: Json) -> None:
        task = self._table.live.get(status["task_id"]["value"])
        if status["state"] in UNFINISHED:
            self._on_unfinished(task, status)
        elif not task:
            self._acknowledge_later(status)
        elif task.id in self._copying:
            pass
        elif status.get("reason") in _MASTER_REPORTS:
            self._unconfirmed.add(task.id)
            self._reconcile_later()
            if status["state"] == "TASK_LOST":
                self._acknowledge_later(status)
                self._reported_lost.setdefault(task.id, time.monotonic())
                ask = partial(agent_calls.fate_of, task=replace(task))
                self.ask_agent(task.address, ask, partial(self._on_fate, task))
        elif self._was_not_launched(status):
            self._acknowledge_later(status)
            self._withdraw(task)
        else:
            self._on_final(task, status)

    def on_refused(self, tasks: Collection[TaskRecord], why: str) -> None:
        """Fails the tasks of an ACCEPT that the master cannot parse."""
        for task in tasks:
            if task.is_live:
                self._end(task, Outcome("failed", 1, f"The master refused the task: {why}."))

    def agents_of_tasks_reported_lost(self) -> set[str]:
        """Returns the ids of the agents that may run a task whose resources the master offers."""
        return {self._table.live[task_id].agent_id for task_id in self._reported_lost}

    def stop(self, job: QueuedJob, outcome: Outcome, unlaunched: Outcome | None = None) -> None:
        """Ends a job early. Its tasks get SIGTERM, and their resources are freed once they end."""
        if job.id in self._table.jobs:
            job.status.stop = job.status.stop or outcome
            self._table.give_up(job, unlaunched or outcome)
            self.kill_tasks(job)

    def kill_tasks(self, job: QueuedJob) -> None:
        """Kills those live tasks that a stop of the job, its failed gang or a pause is to end."""
        unkilled = (task for task in job.live.values() if task.id not in self._killed)
        tasks = [task for task in unkilled if self._kill_outcome(job, task)]
        if not tasks or not (outcome := self._kill_outcome(job, tasks[0])):
            return
        self._killed.update(task.id for task in tasks)
        for task in tasks:
            self.send_kill(task.id, task.agent_id)
        self._loop.later(
            job.job.grace + _KILL_MARGIN, partial(self.end_unconfirmed, tasks, outcome)
        )

    def _kill_outcome(self, job: QueuedJob, task: TaskRecord) -> Outcome | None:
        pause = self._table.pause
        return job.status.stop or (
            pause.outcome if pause and pause.ends(task) else job.kill_outcome
        )

    def send_kill(self, task_id: str, agent_id: str) -> None:
        if self._subscription:
            self._subscription.call(
                "KILL", task_id={"value": task_id}, agent_id={"value": agent_id}
            )

    def end_unconfirmed(self, tasks: Collection[TaskRecord], outcome: Outcome) -> None:
        """Gives tasks an outcome without word from the master, and kills them through agents."""
        live = self._table.live
        given_up = {each.id: each for each in tasks if each.id in live.keys() - self._copying}
        in_use = {
            (each.agent, each.executor_id) for each in live.values() if each.id not in given_up
        }
        executors = defaultdict(set)
        for task in given_up.values():
            if not task.is_live:  # it has ended with another task of its gang
                continue
            if (task.agent, task.executor_id) in in_use:
                notice = (
                    f"A task of the job may still be running on {task.agent}. "
                    "It is killed as soon as the master answers."
                )
                self._table.add_notice(self._table.jobs[task.job], notice)
            else:
                executors[tuple(task.address)].add(task.executor_id)
            self._end(task, outcome, is_confirmed=False)
        framework_id = self._table.variables.get("framework_id", "")
        for address, ids in executors.items():
            kill = partial(agent_calls.kill_executors, framework_id=framework_id, executor_ids=ids)
            self.ask_agent(list(address), kill, lambda _: None)

    def ask_agent(
        self,
        address: list[object],
        ask: Callable[[Endpoint], _T],
        then: Callable[[_T | None], object],
    ) -> None:
        """Calls `ask` in a thread, and `then` in the loop, with None if the agent is silent."""
        host, port = address
        settings = Settings(**self._table.variables["settings"])
        url = settings.url((str(host), int(str(port))))

        def work() -> _T:
            with closing(Endpoint("the agent", url, login=settings.plan.login)) as agent:
                return ask(agent)

        self._loop.in_thread(work, then)

    def _on_unfinished(self, task: TaskRecord | None, status: Json) -> None:
        if self._subscription and "uuid" in status:
            self._subscription.call("ACKNOWLEDGE", **_acknowledgement(status))
        should_end = not task or task.id in self._killed  # a kill may have come early, or been lost
        if should_end and "agent_id" in status:
            self.send_kill(status["task_id"]["value"], status["agent_id"]["value"])
        if not task:
            return
        self._unconfirmed.discard(task.id)
        if self._reported_lost.pop(task.id, None):
            self._table.has_changed = True
        if status["state"] == "TASK_RUNNING" and task.state == "starting":
            self._relaunching_since, task.state = 0.0, "running"
            task.container_id = status.get("container_status", {}).get("container_id")
            self._table.save_task(task)
            self._find_cards(task, _CARDS_PAUSES)
            self._settle_gang(self._table.jobs[task.job])

    def _was_not_launched(self, status: Json) -> bool:
        message = status.get("message", "")
        # Mesos offers a removed framework's GPUs at once, before its tasks have released them.
        are_gpus_busy = re.search(r"Requested \d+ gpus but only", message)
        if are_gpus_busy or (status["state"] == "TASK_LOST" and message in _EXECUTOR_WAS_ENDING):
            self._relaunching_since = self._relaunching_since or time.monotonic()
            return time.monotonic() - self._relaunching_since < _MAX_RELAUNCHING
        if status["state"] == "TASK_FINISHED":  # a short task never reports TASK_RUNNING
            self._relaunching_since = 0.0
        return status.get("reason") == "REASON_INVALID_OFFERS"

    def _withdraw(self, task: TaskRecord) -> None:
        if (job := self._table.jobs[task.job]).job.gang:
            self._not_launched.add(task.id)
            self._settle_gang(job)
        else:
            self._forget(task)
            self._table.withdraw_task(task)

    def _settle_gang(self, job: QueuedJob) -> None:
        """Puts a gang back in its place if no task was launched, and fails it if only some were."""
        if not (missing := [job.live[each] for each in self._not_launched if each in job.live]):
            return
        if len(missing) == job.count:
            for task in missing:
                self._forget(task)
                self._table.withdraw_task(task)
        elif len(job.live) < job.count or any(t.state == "running" for t in job.live.values()):
            self._not_launched -= job.live.keys()
            for task in missing:
                reason = f"Mesos did not launch task {task.index} of the gang on {task.agent}."
                self._end(task, Outcome("failed", 1, reason))

    def _on_fate(self, task: TaskRecord, fate: agent_calls.Fate | None) -> None:
        if task.id not in self._unconfirmed or task.id in self._copying or not task.is_live:
            return
        now = time.monotonic()
        if fate == "never launched":
            self._withdraw(task)
        elif fate == "lost":
            self._end(task, Outcome("lost", 1, _UNKNOWN.format(task.agent)), is_confirmed=False)
        elif not fate and now - self._reported_lost.get(task.id, now) > _MAX_AGENT_SILENCE:
            self._end(task, Outcome("lost", 1, _SILENT.format(task.agent)), is_confirmed=False)

    def _on_final(self, task: TaskRecord, status: Json) -> None:
        job = self._table.jobs[task.job]
        exit_code, reason = ending_of(status, task.agent, task.amounts["mem"])
        outcome = Outcome("failed" if exit_code else "finished", exit_code, reason)
        if status["state"] == "TASK_KILLED":
            outcome = self._kill_outcome(job, task) or outcome
        is_confirmed = status.get("source") != "SOURCE_MASTER"
        if status.get("labels") == NO_OUTPUT:
            task.output_size = 0
        must_copy = job.is_detached and task.output_size is None
        if not is_confirmed or not (must_copy or self._lacks_cards(task)):
            self._acknowledge_later(status)
            self._end(task, outcome, is_confirmed or status["state"] == "TASK_ERROR")
            return
        self._copying.add(task.id)
        self._table.has_changed = True  # the master has freed the resources
        command = job.submission.command
        cards_file = command.cards_file if self._lacks_cards(task) else None

        def read_sandbox(agent: Endpoint) -> Outcome:
            with suppress(OSError):  # on a full disk, the output is read from the sandbox instead
                task.cards = _read_cards(agent, task, cards_file) if cards_file else task.cards
                try:
                    if must_copy:
                        task.output_size = self._outputs.save(agent, task, command.stderr)
                except OutputRemovedError:
                    task.output_size = 0
                    return outcome if exit_code else Outcome("failed", 1, OUTPUT_REMOVED)
            return outcome

        def finish(final: Outcome | None) -> None:
            self._copying.remove(task.id)
            self._acknowledge_later(status)
            if job.is_detached and task.output_size is None:
                notice = f"Some output could not be copied, and is kept only on {task.agent}."
                self._table.add_notice(job, notice)
            self._end(task, final or outcome)

        self.ask_agent(task.address, read_sandbox, finish)

    def _end(self, task: TaskRecord, outcome: Outcome, is_confirmed: bool = True) -> None:
        job = self._table.jobs[task.job]
        self._forget(task)
        if not is_confirmed:
            lingering = self._table.variables.get("lingering", {})
            ids = [*lingering.get(task.agent, []), task.id]
            self._table.set_variable("lingering", lingering | {task.agent: ids})
        if hint := job.submission.command.hints.get(str(outcome.exit_code)):
            self._table.add_notice(job, hint)
        self._table.end_task(task, outcome)
        self._settle_gang(job)
        self.kill_tasks(job)

    def _forget(self, task: TaskRecord) -> None:
        self._killed.discard(task.id)
        self._not_launched.discard(task.id)
        self._reported_lost.pop(task.id, None)

    def _acknowledge_later(self, status: Json) -> None:
        if "uuid" in status:
            self._unacknowledged[status["uuid"]] = _acknowledgement(status)

    def _reconcile(self) -> None:
        self._is_reconciling = False
        self._unconfirmed &= self._table.live.keys()
        if self._subscription and self._unconfirmed:
            tasks = map(self._table.live.__getitem__, self._unconfirmed)
            ids = [{"task_id": {"value": t.id}, "agent_id": {"value": t.agent_id}} for t in tasks]
            self._subscription.call("RECONCILE", tasks=ids)
            self._reconcile_later()

    def _reconcile_later(self) -> None:
        if not self._is_reconciling:
            self._is_reconciling = True
            self._loop.later(_RECONCILE_INTERVAL, self._reconcile)

    def _lacks_cards(self, task: TaskRecord) -> bool:
        """Returns whether the task has GPUs whose names only a file in its sandbox has."""
        has_file = self._table.jobs[task.job].submission.command.cards_file
        return bool(has_file and task.amounts["gpus"] and not task.cards)

    def _find_cards(self, task: TaskRecord, pauses: tuple[float, ...]) -> None:
        """Reads the names of the task's GPUs, which it writes a moment after its start."""

        def read() -> None:
            if task.is_live and self._lacks_cards(task):
                name = str(self._table.jobs[task.job].submission.command.cards_file)
                self.ask_agent(task.address, partial(_read_cards, task=task, name=name), keep)

        def keep(cards: list[str] | None) -> None:
            if cards and task.is_live:
                task.cards = cards
                self._table.save_task(task)
            elif pauses[1:] and task.is_live:
                self._find_cards(task, pauses[1:])

        if self._lacks_cards(task):
            self._loop.later(pauses[0], read)


def _read_cards(agent: Endpoint, task: TaskRecord, name: str) -> list[str]:
    with suppress(MeslabError):
        return SandboxFile(agent, f"{task.sandbox}/{name}").read().decode(errors="replace").split()
    return []


def _acknowledgement(status: Json) -> Json:
    return {key: status[key] for key in ("agent_id", "task_id", "uuid")}
