"""Finds out what runs on a cluster, so that a command can say beforehand what it would end."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from meslab.base import home
from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.base.wording import named
from meslab.clients.endpoint import TIMEOUT, Endpoint
from meslab.clients.marathon import Marathon
from meslab.clients.master import QUEUE_FRAMEWORK, registered_agent
from meslab.drivers.optional import RemoteHosts
from meslab.lifecycle.faults import Faults
from meslab.plan.model import Plan

if TYPE_CHECKING:
    from meslab.jobs.queue import UnfinishedJob


class ForeignTask(NamedTuple):
    """A running task that is not the queue's."""

    name: str
    framework: str
    agent: str | None
    is_marathons: bool


@dataclass
class Work:
    """A cluster's work. What could not be asked is left out."""

    jobs: "list[UnfinishedJob]" = field(default_factory=list)
    apps: list[str] = field(default_factory=list)
    """The ids of Marathon's apps and pods."""
    marathon_id: str | None = None
    tasks: list[ForeignTask] = field(default_factory=list)
    agent_ids: dict[str, str] = field(default_factory=dict)
    """The id of each agent that the master lists, by the agent's name."""
    reserved: dict[str, list[Json]] = field(default_factory=dict)
    """The dynamic reservations and persistent volumes of each of those agents."""

    def volumes_on(self, agent: str) -> list[str]:
        disks = (each.get("disk", {}) for each in self.reserved.get(agent, []))
        return [disk["persistence"]["id"] for disk in disks if "persistence" in disk]


def read_work(faults: Faults, new_plan: Plan | None = None) -> Work:
    """Asks the queue, Marathon and the master. Waiting jobs are checked against `new_plan`."""
    plan, driver, work = faults.record.plan, faults.driver, Work()
    alive: set[str] = set()
    with suppress(MeslabError):
        alive = driver.running()
    if home.jobs_folder(driver.cluster).exists() and (alive or not isinstance(driver, RemoteHosts)):
        from meslab.jobs.queue import JobQueue

        with suppress(MeslabError, OSError):
            work.jobs = JobQueue(plan, driver, driver.reporter).unfinished(new_plan)
    if not alive:
        return work
    with suppress(MeslabError):
        if marathon := open_marathon(faults):
            with closing(marathon):
                work.marathon_id = marathon.framework_id()
                work.apps = [each["id"] for each in (*marathon.apps(), *marathon.pods())]
    with suppress(MeslabError), closing(faults.leader(max_wait=0)) as master:
        _read_master(master, plan, work)
    return work


def open_marathon(faults: Faults) -> Marathon | None:
    """Returns a client for the cluster's Marathon, or None if that is absent, stopped or paused."""
    node, driver = faults.record.plan.marathon, faults.driver
    if not node or node.name in faults.record.faults or node.name not in driver.running():
        return None
    return Marathon(driver.url(node.address), TIMEOUT, login=node.login)


def _read_master(master: Endpoint, plan: Plan, work: Work) -> None:
    state = master.operator("GET_STATE")
    planned = {node.address: node.name for node in plan.agents}
    for entry in sorted(state.get("get_agents", {}).get("agents", []), key=lambda e: e["active"]):
        agent = registered_agent(entry)
        if name := planned.get(agent.address):
            work.agent_ids[name] = agent.id
            work.reserved[name] = list(filter(_is_checkpointed, entry.get("total_resources", [])))
    names = {agent_id: name for name, agent_id in work.agent_ids.items()}
    infos = (e["framework_info"] for e in state.get("get_frameworks", {}).get("frameworks", []))
    frameworks = {info["id"]["value"]: info["name"] for info in infos}
    for task in state.get("get_tasks", {}).get("tasks", []):
        owner, where = task["framework_id"]["value"], names.get(task["agent_id"]["value"])
        if (framework := frameworks.get(owner, owner)) != QUEUE_FRAMEWORK:
            is_marathons = owner == work.marathon_id
            work.tasks.append(ForeignTask(task["name"], framework, where, is_marathons))


def _is_checkpointed(resource: Json) -> bool:
    """Returns whether an agent keeps the resource on disk, and needs it to fit when it starts."""
    is_dynamic = any(each["type"] == "DYNAMIC" for each in resource.get("reservations", []))
    return is_dynamic or "persistence" in resource.get("disk", {})


def tasks_by_framework(tasks: Sequence[ForeignTask]) -> list[str]:
    """Returns a phrase for each framework, such as `the tasks web, db of 'marathon'`."""
    names: dict[str, dict[str, None]] = {}
    for task in tasks:
        names.setdefault(task.framework, {})[task.name] = None
    return [f"{named('the task', each)} of {framework!r}" for framework, each in names.items()]
