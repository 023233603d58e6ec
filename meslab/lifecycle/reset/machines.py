"""Ends maintenance, and reactivates the agents that were drained or deactivated."""

import json
from contextlib import closing
from http import HTTPStatus

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.base.waiting import poll
from meslab.clients.endpoint import Endpoint, RefusedError
from meslab.clients.master import registered_agents
from meslab.lifecycle.reset.progress import Reset
from meslab.lifecycle.reset.snapshots import Snapshot, machine_entry, read_maintenance, windows

_MAX_DRAIN = 5.0


def end_maintenance(reset: Reset) -> None:
    if not reset.faults.working_part():
        return
    with closing(reset.faults.leader()) as master:
        if not (left := reset.unwanted(read_maintenance(master))):
            return
        if down := [json.loads(entry.name) for entry in left if entry.kind == "down"]:
            master.operator("STOP_MAINTENANCE", {"machines": down})  # and so unschedules them
        if (schedule := windows(master)) != (kept := _without(schedule, left)):
            master.operator("UPDATE_MAINTENANCE_SCHEDULE", {"schedule": {"windows": kept}})
    for machine in (json.loads(entry.name) for entry in left):
        name = machine.get("hostname") or machine.get("ip")
        reset.record_change("maintenance", name, f"Ended the maintenance of the machine {name}.")


def _without(schedule: list[Json], left: Snapshot) -> list[Json]:
    kept = []
    for window in schedule:
        if ids := [m for m in window["machine_ids"] if machine_entry("maintenance", m) not in left]:
            kept.append(window | {"machine_ids": ids})
    return kept


def reactivate_agents(reset: Reset, left: Snapshot) -> bool:
    """Returns whether any agent was deactivated. The master may have removed it by now."""
    if not (ids := {entry.name for entry in left if entry.kind == "deactivated"}):
        return False
    names = {node.address: node.name for node in reset.faults.record.plan.agents}
    with closing(reset.faults.leader()) as master:
        for agent in (each for each in registered_agents(master).values() if each.id in ids):
            name = names.get(agent.address, agent.id)
            _reactivate(master, agent.id, name)
            reset.record_change("node", name, f"Reactivated {name}.")
    return True


def _reactivate(master: Endpoint, agent_id: str, name: str) -> None:
    def is_draining() -> bool:
        return any(
            each["agent_info"]["id"]["value"] == agent_id
            and each.get("drain_info", {}).get("state") == "DRAINING"
            for each in master.operator("GET_AGENTS").get("agents", [])
        )

    agent = {"agent_id": {"value": agent_id}}
    try:
        if is_draining():
            # The master does not notice that a teardown has emptied the agent, until asked again.
            master.operator("DRAIN_AGENT", agent | {"max_grace_period": {"nanoseconds": 0}})
            if not poll(lambda: not is_draining(), _MAX_DRAIN):
                raise MeslabError(
                    f"{name} is still draining, because a framework that is kept has not "
                    "acknowledged the end of its tasks there.",
                    "End that framework, or have it acknowledge status updates.",
                )
        master.operator("REACTIVATE_AGENT", agent)
    except RefusedError as error:
        if error.status == HTTPStatus.FORBIDDEN:  # otherwise the drain has marked it as gone
            raise
