"""Removes what a test has left on a cluster, and restores the nodes that it changed."""

import json
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing

from meslab.apps.deploy import undeploy
from meslab.apps.marathon_context import marathon_context
from meslab.base.recordio import Json
from meslab.base.waiting import wait_until
from meslab.clients.endpoint import Endpoint, RefusedError
from meslab.drivers.interface import Driver
from meslab.jobs.agents import ClusterAgents
from meslab.jobs.queue import JobQueue
from meslab.lifecycle.agents import add_planned_agent, remove_agent
from meslab.lifecycle.faults import Faults
from meslab.plan.model import Plan, PlannedNode
from meslab.testing.snapshots import THOUSANDTHS, Entry, Snapshot


def restore_nodes(faults: Faults, original: Plan, leftovers: Snapshot) -> None:
    def nodes(kind: str, plan: Plan) -> list[PlannedNode]:
        return [node for node in plan.nodes if Entry(kind, node.name) in leftovers]

    plan = faults.record.plan
    added = nodes("added", plan)
    faults.end_faults(nodes("fault", plan), faults.driver.running())
    faults.start([node for node in nodes("stopped", plan) if node not in added])
    if jobs := [entry.name for entry in leftovers if entry.kind == "job"]:
        JobQueue(plan, faults.driver, faults.driver.reporter).kill(jobs)
    for node in added:
        remove_agent(faults, node)
    for node in nodes("removed", original):
        add_planned_agent(faults, node)


def remove_work(plan: Plan, driver: Driver, leftovers: Callable[[], Snapshot]) -> None:
    """Removes apps, frameworks, volumes and reservations, in that order, as each uses the next."""
    JobQueue(plan, driver, driver.reporter).release()  # so that the next test sees no framework
    left = leftovers()
    if services := [each for each in left if each.kind in ("app", "pod", "group")]:
        _remove_services(plan, driver, services)
        left = leftovers()
    with closing(ClusterAgents(plan, driver)) as agents:
        for entry in (each for each in left if each.kind == "framework"):
            _tear_down(agents.master, entry.name)
        _await_agents(agents, {node.name for node in plan.agents})
        if any(entry.kind in ("volume", "reservation") for entry in left):
            _free_resources(agents.master, leftovers())


def _remove_services(plan: Plan, driver: Driver, services: list[Entry]) -> None:
    groups = tuple(f"{each.name}/" for each in services if each.kind == "group")
    with marathon_context(plan, driver) as context:
        for entry in services:
            if not entry.name.startswith(groups):
                undeploy(context, entry.name)


def _tear_down(master: Endpoint, framework_id: str) -> None:
    try:
        master.operator("TEARDOWN", {"framework_id": {"value": framework_id}})
    except RefusedError as error:
        if b"No framework found" not in error.body:  # the framework has just unregistered itself
            raise


def _await_agents(agents: ClusterAgents, names: set[str]) -> None:
    """Waits for removed frameworks' tasks to end. The master offers their GPUs before that."""

    def ids(daemon: Endpoint) -> set[str]:
        frameworks = daemon.operator("GET_FRAMEWORKS").get("frameworks", [])
        return {each["framework_info"]["id"]["value"] for each in frameworks}

    endpoints = [agent.endpoint for agent in agents.refresh() if agent.name in names]
    wait_until(
        lambda: set().union(*map(ids, endpoints)) - ids(agents.master),
        lambda lingering: not lingering,
        what="the tasks of removed frameworks to end",
    )


def _free_resources(master: Endpoint, leftovers: Snapshot) -> None:
    amounts: defaultdict[tuple[str, str], Snapshot] = defaultdict(Snapshot)
    for entry, count in leftovers.items():
        agent = {"agent_id": {"value": entry.name}}
        if entry.kind == "volume":
            master.operator("DESTROY_VOLUMES", agent | {"volumes": [json.loads(entry.resource)]})
        elif entry.kind == "reservation":
            amounts[entry.name, entry.resource][entry] = count
    # Each call removes only the innermost reservation.
    for agent_id, text in sorted(amounts, key=lambda key: -len(json.loads(key[1])["reservations"])):
        resource = json.loads(text)
        resource |= _amount(resource["type"], amounts[agent_id, text])
        agent = {"agent_id": {"value": agent_id}}
        master.operator("UNRESERVE_RESOURCES", agent | {"resources": [resource]})


def _amount(kind: str, parts: Snapshot) -> Json:
    if kind == "RANGES":
        return {"ranges": {"range": [{"begin": each.item, "end": each.item} for each in parts]}}
    if kind == "SET":
        return {"set": {"item": [each.item for each in parts]}}
    return {"scalar": {"value": parts.total() / THOUSANDTHS}}
