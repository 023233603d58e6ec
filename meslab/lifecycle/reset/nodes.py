"""Puts back the nodes that were stopped, paused, cut off, added or removed."""

from collections import Counter
from dataclasses import replace

from meslab.base.errors import MeslabError
from meslab.drivers.optional import Resizable
from meslab.lifecycle.agents import add_planned_agent, remove_agent
from meslab.lifecycle.reset.progress import WIPE, Reset
from meslab.lifecycle.reset.snapshots import Entry, Snapshot, read_nodes
from meslab.plan.model import Plan, PlannedNode


def end_faults(reset: Reset) -> None:
    """Resumes all nodes, and starts all but the agents, so that the master answers."""
    faults, left = reset.faults, _leftovers(reset)
    if resumed := _nodes("fault", left, faults.record.plan):
        faults.end_faults(resumed, faults.driver.running())
    for node in resumed:
        reset.record_change("node", node.name, f"Resumed {node.name}.")
    stopped = [n for n in _nodes("stopped", left, faults.record.plan) if n.role != "agent"]
    if stopped or any(node.role != "agent" for node in resumed):
        _start_masters(reset, stopped)
    for node in stopped:
        reset.record_change("node", node.name, f"Started {node.name}.")


def _start_masters(reset: Reset, nodes: list[PlannedNode]) -> None:
    """Starts nodes other than agents. An agent that exits meanwhile is left for a later step."""
    while True:
        before = reset.faults.driver.running()
        try:
            return reset.faults.start(nodes)
        except MeslabError:
            alive = reset.faults.driver.running()
            has_exited = any(n.name in before - alive for n in reset.faults.record.plan.agents)
            if not has_exited or any(node.name not in alive for node in nodes):
                raise


def restore_agents(reset: Reset) -> None:
    faults, left = reset.faults, _leftovers(reset)
    for node in _nodes("added", left, faults.record.plan):
        remove_agent(faults, node)
        reset.record_change("node", node.name, f"Removed {node.name}, which had been added.")
    start_stopped(reset)
    for node in _nodes("removed", left, reset.original):
        add_planned_agent(faults, node)
        reset.record_change("node", node.name, f"Put back {node.name}, which had been removed.")


def start_stopped(reset: Reset) -> None:
    """Starts the stopped nodes, and waits until the cluster is usable.

    An agent that the master has shut down may exit only during that wait, and is then started too.
    One that the master has marked as gone exits again, and comes back only without its state.
    """
    faults, tries = reset.faults, Counter[str]()
    stopped = _stopped(reset)
    while True:
        for node in stopped:
            if tries[node.name] and isinstance(faults.driver, Resizable):
                faults.driver.stop([node])
                faults.driver.discard(node)
            tries[node.name] += 1
            reset.record_change("node", node.name, f"Started {node.name}.")
        try:
            faults.start(stopped) if stopped else faults.wait_for_working_part([])
        except MeslabError:
            stopped = _stopped(reset)
            if not stopped or any(n.role != "agent" or tries[n.name] > 1 for n in stopped):
                raise
        else:
            if not (stopped := [node for node in _stopped(reset) if not tries[node.name]]):
                return


def wipe(reset: Reset, driver: Resizable, why: str) -> None:
    """Starts the original nodes again at the same addresses, without their state and logs."""
    faults = reset.faults
    faults.driver.stop(faults.record.plan.nodes)
    for node in faults.record.plan.nodes:
        driver.discard(node)
    faults.save(replace(faults.record, plan=reset.original, faults={}, last_ids={}))
    faults.start(reset.original.nodes)
    reset.record_change(
        WIPE, faults.record.name, f"Restarted all nodes without their state, since {why}."
    )


def _leftovers(reset: Reset) -> Snapshot:
    return reset.unwanted(read_nodes(reset.faults.record, reset.faults.driver, reset.original))


def _stopped(reset: Reset) -> list[PlannedNode]:
    return _nodes("stopped", _leftovers(reset), reset.faults.record.plan)


def _nodes(kind: str, leftovers: Snapshot, plan: Plan) -> list[PlannedNode]:
    return [node for node in plan.nodes if Entry(kind, node.name) in leftovers]
