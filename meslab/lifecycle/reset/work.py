"""Removes jobs, apps, frameworks, volumes and reservations. Each of these uses the next."""

import json
from collections import defaultdict
from contextlib import closing

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.base.waiting import wait_until
from meslab.clients.endpoint import Endpoint, RefusedError
from meslab.clients.master import framework_names, registered_agents
from meslab.jobs.agents import ClusterAgents
from meslab.jobs.queue import JobQueue
from meslab.lifecycle.reset.progress import Reset
from meslab.lifecycle.reset.snapshots import (
    THOUSANDTHS,
    Entry,
    Snapshot,
    hidden_frameworks,
    read_jobs,
)
from meslab.spec.resource_json import quantity_from_json
from meslab.spec.values import format_value


class HiddenError(MeslabError):
    """The master has something to remove, which its ACLs keep meslab from seeing."""


def kill_jobs(reset: Reset) -> None:
    """Kills the queue's unfinished jobs. Its scheduler, and its record of all jobs, stay."""
    queue = _queue(reset)
    if jobs := [entry.name for entry in reset.unwanted(read_jobs(queue))]:
        queue.kill(jobs)
    for job in jobs:
        reset.record_change("job", job, f"Killed the job {job}.")


def remove_services_and_frameworks(reset: Reset) -> Snapshot:
    """Returns the leftovers as they were before the frameworks were torn down."""
    _queue(reset).release()  # so that the next test sees no framework
    left = reset.leftovers()
    if hidden := next((entry.name for entry in left if entry.kind == "hidden"), None):
        raise HiddenError(f"hide a {hidden}")
    if services := [each for each in left if each.kind in ("app", "pod", "group")]:
        _remove_services(reset, services)
        left = reset.leftovers()
    if ids := [entry.name for entry in left if entry.kind == "framework"]:
        with closing(reset.faults.leader()) as master:
            for framework_id, name in framework_names(master).items():
                if framework_id in ids and _tear_down(master, framework_id):
                    message = f"Tore down the framework {name!r} ({framework_id}), with its tasks."
                    reset.record_change("framework", framework_id, message)
    return left


def _queue(reset: Reset) -> JobQueue:
    return JobQueue(reset.faults.record.plan, reset.faults.driver, reset.faults.driver.reporter)


def _remove_services(reset: Reset, services: list[Entry]) -> None:
    from meslab.apps.deploy import undeploy
    from meslab.apps.marathon_context import marathon_context

    groups = tuple(f"{each.name}/" for each in services if each.kind == "group")
    with marathon_context(reset.faults.record.plan, reset.faults.driver) as context:
        for entry in services:
            if not entry.name.startswith(groups):
                undeploy(context, entry.name)
                reset.record_change(
                    entry.kind, entry.name, f"Removed the {entry.kind} {entry.name}."
                )


def _tear_down(master: Endpoint, framework_id: str) -> bool:
    """Returns False if the framework has just unregistered itself."""
    try:
        master.operator("TEARDOWN", {"framework_id": {"value": framework_id}})
    except RefusedError as error:
        if b"No framework found" not in error.body:
            raise
        return False
    return True


def await_agents(reset: Reset) -> None:
    """Waits for removed frameworks' tasks to end. The master offers their GPUs before that."""
    if not (plan := reset.faults.working_part()):
        return
    with closing(ClusterAgents(plan, reset.faults.driver)) as agents:
        names = {node.name for node in plan.agents}
        endpoints = [agent.endpoint for agent in agents.refresh() if agent.name in names]
        wait_until(
            lambda: (
                set().union(*map(framework_names, endpoints))
                - framework_names(agents.master).keys()
            ),
            lambda unknown: len(unknown) <= hidden_frameworks(plan, agents.master),
            what="the tasks of removed frameworks to end",
        )


def free_resources(reset: Reset, left: Snapshot) -> None:
    """Destroys volumes and removes reservations, if an earlier snapshot had any."""
    if not any(entry.kind in ("volume", "reservation") for entry in left):
        return
    amounts: defaultdict[tuple[str, str], Snapshot] = defaultdict(Snapshot)
    planned = {node.address: node.name for node in reset.faults.record.plan.agents}
    with closing(reset.faults.leader()) as master:
        names = {a.id: planned.get(a.address) for a in registered_agents(master).values()}
        for entry, count in reset.leftovers().items():
            if entry.kind == "volume":
                _destroy_volume(reset, master, entry, names.get(entry.name) or entry.name)
            elif entry.kind == "reservation":
                amounts[entry.name, entry.resource][entry] = count
        # Each call removes only the innermost reservation.
        for agent_id, text in sorted(amounts, key=lambda k: -len(json.loads(k[1])["reservations"])):
            resource, name = json.loads(text), names.get(agent_id) or agent_id
            resource |= _amount(resource["type"], amounts[agent_id, text])
            agent = {"agent_id": {"value": agent_id}}
            master.operator("UNRESERVE_RESOURCES", agent | {"resources": [resource]})
            role, value = resource["reservations"][-1]["role"], quantity_from_json(resource)
            what = f"{resource['name']}({role}):{format_value(value)}"
            reset.record_change("reservation", name, f"Unreserved {what} on {name}.")


def _destroy_volume(reset: Reset, master: Endpoint, entry: Entry, agent: str) -> None:
    volume = json.loads(entry.resource)
    master.operator("DESTROY_VOLUMES", {"agent_id": {"value": entry.name}, "volumes": [volume]})
    name = volume["disk"]["persistence"]["id"]
    reset.record_change("volume", name, f"Destroyed the volume {name!r} on {agent}.")


def _amount(kind: str, parts: Snapshot) -> Json:
    if kind == "RANGES":
        return {"ranges": {"range": [{"begin": each.item, "end": each.item} for each in parts]}}
    if kind == "SET":
        return {"set": {"item": [each.item for each in parts]}}
    return {"scalar": {"value": parts.total() / THOUSANDTHS}}
