"""Returns a running cluster to an earlier state, and lists what that took."""

from collections.abc import Callable
from contextlib import closing
from http import HTTPStatus

from meslab.base.errors import MeslabError
from meslab.clients.endpoint import TIMEOUT, RefusedError
from meslab.clients.marathon import Marathon
from meslab.drivers.optional import Resizable
from meslab.lifecycle.faults import Faults
from meslab.lifecycle.reset import machines, nodes, work
from meslab.lifecycle.reset.progress import Change, Reset
from meslab.lifecycle.reset.snapshots import HIDDEN_FRAMEWORK, Entry, Snapshot
from meslab.plan.model import Plan


def reset_cluster(faults: Faults) -> list[Change]:
    """Undoes all that has happened since the last `up`."""
    original = faults.record.plan_at_up or faults.record.plan
    return undo(faults, original, lambda now: _without_marathon(now, faults), may_wipe=True)


def undo(
    faults: Faults, original: Plan, unwanted: Callable[[Snapshot], Snapshot], may_wipe: bool
) -> list[Change]:
    """Undoes the entries that `unwanted` picks from a snapshot, or from a part of a snapshot.

    If the master's ACLs prevent that and `may_wipe` is set, all nodes start again without state.
    """
    reset = Reset(faults, original, unwanted)
    try:
        _undo_each(reset)
        return reset.changes
    except RefusedError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        obstacle = "forbid a request that cleaning needs"
    except work.HiddenError as error:
        obstacle = error.cause
    if not may_wipe or not isinstance(faults.driver, Resizable):
        raise MeslabError(
            f"The master's ACLs {obstacle}.",
            "meslab's requests have the principal 'meslab' with `auth`, and otherwise none. "
            "Allow them for the principals of type ANY, "
            "or run `meslab down` and `meslab up`.",
        )
    nodes.wipe(reset, faults.driver, f"the master's ACLs {obstacle}")
    return reset.changes


def _undo_each(reset: Reset) -> None:
    nodes.end_faults(reset)
    work.kill_jobs(reset)  # before agents return, or queued jobs would start on them
    machines.end_maintenance(reset)  # before agents start, or the master would turn them away
    nodes.restore_agents(reset)
    if not reset.faults.working_part():
        return
    left = work.remove_services_and_frameworks(reset)
    if machines.reactivate_agents(reset, left):  # which Mesos refuses while they have tasks
        nodes.start_stopped(reset)
    work.await_agents(reset)
    work.free_resources(reset, left)


def _without_marathon(now: Snapshot, faults: Faults) -> Snapshot:
    """Returns the snapshot without the framework of the cluster's own Marathon."""
    node = faults.record.plan.marathon
    if not node or not any(each.kind == "framework" or each == HIDDEN_FRAMEWORK for each in now):
        return now
    with closing(Marathon(faults.driver.url(node.address), TIMEOUT, login=node.login)) as marathon:
        if not (framework_id := marathon.framework_id()):
            raise MeslabError("Marathon has lost its subscription.", "Run `meslab reset` again.")
    entry = Entry("framework", framework_id)
    return now - Snapshot([entry if entry in now else HIDDEN_FRAMEWORK])
