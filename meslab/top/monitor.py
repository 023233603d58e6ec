"""Takes snapshots of a cluster's GPUs and of what waits. No silent node can hold one up."""

from dataclasses import asdict, dataclass
from functools import partial

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.drivers.registry import open_driver
from meslab.state.clusters import read_record
from meslab.state.store import Record
from meslab.top.gpus import AgentReader, GpuRow, bare_row, gpu_count
from meslab.top.poller import Poller
from meslab.top.waiting import ListJobs, Waiter, waiting_apps, waiting_jobs

_SECONDS = 10.0
_DRIVER_SECONDS = 30.0  # it may have to open tunnels


@dataclass(frozen=True)
class Snapshot:
    gpus: list[GpuRow]
    waiting: list[Waiter]
    notices: list[str]
    """What could not be read, and why."""


class Monitor:
    def __init__(self, name: str, list_jobs: ListJobs, reporter: Reporter) -> None:
        self._reporter = reporter
        self._jobs = Poller(partial(waiting_jobs, list_jobs), _SECONDS)
        self._follow(read_record(name))

    def _follow(self, record: Record) -> None:
        self._record, plan = record, record.plan
        driver = open_driver(record.driver, record.name, self._reporter)
        self._running = Poller(driver.running, _DRIVER_SECONDS)
        self._apps = Poller(partial(waiting_apps, plan, driver), _SECONDS)
        self._agents = [
            (node, Poller(AgentReader(node, driver).rows, _SECONDS))
            for node in plan.agents
            if gpu_count(node)
        ]

    def report(self) -> Json:
        """Returns what `meslab top --json` prints, and warns of what could not be read."""
        snapshot = self.snapshot()
        for notice in snapshot.notices:
            self._reporter.warn(notice)
        return {key: value for key, value in asdict(snapshot).items() if key != "notices"}

    def snapshot(self) -> Snapshot:
        """Returns the present state. Raises MeslabError if the cluster has been removed."""
        if (record := read_record(self._record.name)) != self._record:
            self._follow(record)
        self._jobs.start()
        self._running.start()
        notices: list[str] = []
        try:
            states = self._node_states(self._running.result())
        except (TimeoutError, MeslabError) as error:
            states = {node.name: "unreachable" for node in record.plan.nodes}
            notices.append(_notice("The nodes cannot be listed.", error))
        sources = [("The waiting jobs are not shown.", self._jobs)]
        if marathon := record.plan.marathon:
            if states[marathon.name] == "running":
                self._apps.start()
                sources.append(("Marathon's waiting apps are not shown.", self._apps))
            else:
                notices.append(f"Marathon is {states[marathon.name]}, so its apps are not shown.")
        gpus, waiting = self._gpus(states), []
        for loss, poller in sources:
            try:
                waiting += poller.result()
            except (TimeoutError, MeslabError) as error:
                notices.append(_notice(loss, error))
        return Snapshot(gpus, waiting, notices)

    def _node_states(self, alive: set[str]) -> dict[str, str]:
        paused = {name for name, fault in self._record.faults.items() if fault == "paused"}
        return {
            name: "stopped" if name not in alive else "paused" if name in paused else "running"
            for name in (node.name for node in self._record.plan.nodes)
        }

    def _gpus(self, states: dict[str, str]) -> list[GpuRow]:
        for node, poller in self._agents:
            if states[node.name] == "running":
                poller.start()
        rows = []
        for node, poller in self._agents:
            state = states[node.name]
            try:
                rows += poller.result() if state == "running" else [bare_row(node, state)]
            except (TimeoutError, MeslabError):
                rows.append(bare_row(node, "unreachable"))
        return rows


def _notice(loss: str, error: Exception) -> str:
    cause = error.cause if isinstance(error, MeslabError) else "The request timed out."
    return f"{loss} {cause}"
