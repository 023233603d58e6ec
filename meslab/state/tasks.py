"""Lists the tasks of all frameworks, as the master reports them."""

from contextlib import closing
from dataclasses import dataclass, field

from meslab.base.recordio import Json
from meslab.clients.endpoint import Endpoint
from meslab.clients.leader import Leader
from meslab.clients.master import QUEUE_FRAMEWORK, UNFINISHED, registered_agents
from meslab.clients.sandbox import sandbox_of
from meslab.drivers.interface import Driver
from meslab.plan.model import Plan

_LISTS = ("tasks", "unreachable_tasks", "completed_tasks")


@dataclass(frozen=True)
class Task:
    """A snapshot of a Mesos task."""

    id: str
    name: str
    state: str
    """The Mesos state, such as TASK_RUNNING."""
    framework: str
    """The framework's name."""
    agent: str | None
    """The agent's name, or None if the master no longer knows the agent."""
    gpus: float
    framework_id: str = field(repr=False)
    agent_id: str = field(repr=False)
    sandbox: str = field(repr=False)
    """The sandbox's path in the agent's file API."""


def current_tasks(plan: Plan, driver: Driver) -> list[Task]:
    """Returns the tasks of all frameworks that the master has now."""
    with closing(Leader(plan, driver.running(), driver.url)) as master:
        frameworks = master.get("/state")["frameworks"]
        return read_tasks(plan, master, list(map(_without_ended_jobs, frameworks)))


def _without_ended_jobs(framework: Json) -> Json:
    """Leaves out the tasks of the queue's ended jobs, which a test would take for its own."""
    if framework["name"] != QUEUE_FRAMEWORK:
        return framework

    def job_of(task: Json) -> str:
        return str(task["id"]).partition(".")[0]

    # An ended task stays in `tasks` until the scheduler has acknowledged its last update.
    running = {job_of(task) for task in framework["tasks"] if task["state"] in UNFINISHED}
    return framework | {
        key: [task for task in framework[key] if job_of(task) in running]
        for key in ("tasks", "completed_tasks")
    }


def read_tasks(plan: Plan, master: Endpoint, frameworks: list[Json]) -> list[Task]:
    """Returns the tasks of `frameworks`, which are entries of the master's /state."""
    planned = {node.address: node.name for node in plan.agents}
    agents = registered_agents(master).values()
    names = {agent.id: planned.get(agent.address, agent.id) for agent in agents}
    found = [(each, task) for each in frameworks for key in _LISTS for task in each.get(key, [])]
    return [
        Task(
            id=task["id"],
            name=task["name"],
            state=task["state"],
            framework=framework["name"],
            agent=names.get(task["slave_id"]),
            gpus=task["resources"].get("gpus", 0),
            framework_id=framework["id"],
            agent_id=task["slave_id"],
            sandbox=sandbox_of(framework["id"], task.get("executor_id"), task["id"]),
        )
        for framework, task in found
    ]
