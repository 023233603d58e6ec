"""Stops a cluster's nodes gently, and keeps all that `up` needs to resume it."""

from typing import Any

from meslab.base.errors import RESUME_HINT, DriverDownError, MeslabError
from meslab.base.reporter import Reporter
from meslab.drivers.optional import Billed, RemoteHosts, VirtualMachine
from meslab.lifecycle.draining import stop_gently
from meslab.lifecycle.faults import Faults, faults_of
from meslab.lifecycle.jobs import Interruption, pause_queue, stop_queue, unpause_queue


def stop_cluster(name: str, reporter: Reporter) -> dict[str, Any]:
    """Stops the cluster. Returns what `meslab stop --json` prints."""
    with faults_of(name, reporter) as faults:
        driver, jobs = faults.driver, Interruption()
        try:
            jobs = _stop_nodes(faults)
        except MeslabError as error:
            if not isinstance(driver, Billed):
                raise
            reporter.warn(f"the nodes end with their instances, without SIGTERM: {error.cause}")
        stop_queue(name)
        for sentence in jobs.sentences():
            reporter.note(sentence)
        if isinstance(driver, Billed):
            reporter.note(driver.stop_hosts())
        if isinstance(driver, VirtualMachine):
            driver.stop_unused_machine()
    if jobs.waiting:
        waiting = "1 job keeps its" if jobs.waiting == 1 else f"{jobs.waiting} jobs keep their"
        reporter.note(f"{waiting} place in the queue.")
    reporter.note(f"The cluster {name!r} is stopped. {RESUME_HINT}")
    return {
        "name": name,
        "ended": [*jobs.interrupted, *jobs.never_started],
        "waiting": jobs.waiting,
    }


def _stop_nodes(faults: Faults) -> Interruption:
    plan, driver = faults.record.plan, faults.driver
    alive = driver.running()
    faults.end_faults(plan.nodes, alive)  # a paused task could not handle SIGTERM
    if not alive and driver.can_be_unreachable:  # its machine or its instances may be off
        return (
            Interruption() if isinstance(driver, RemoteHosts) else pause_queue(plan, driver, None)
        )
    try:
        jobs = pause_queue(plan, driver, None)
        stop_gently(faults, plan.nodes, {node.name for node in plan.agents} & alive)
    except BaseException:
        unpause_queue(plan, driver)
        raise
    if isinstance(driver, RemoteHosts):
        one_on_each = {str(node.host): node for node in plan.nodes}
        if silent := [host for host, node in one_on_each.items() if driver.is_out_of_reach(node)]:
            raise DriverDownError(
                " ".join([f"The nodes on {', '.join(silent)} may still run.", *jobs.sentences()]),
                "The other nodes have stopped. Run `meslab stop` again when every host answers.",
            )
    return jobs
