"""Applies a changed spec to an existing cluster, and undoes the change if a node does not start.

Nothing is deleted until the changed cluster is usable, except the apps of a removed Marathon.
"""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

from meslab.base.errors import MeslabError
from meslab.base.wording import listed
from meslab.clients.endpoint import RefusedError
from meslab.clients.master import agent_address, registered_agents
from meslab.drivers.interface import Driver
from meslab.drivers.optional import Billed, RemoteHosts, Resizable
from meslab.drivers.registry import open_driver
from meslab.lifecycle.draining import forget_tasks_on, reactivate_agents, stop_gently
from meslab.lifecycle.faults import Faults, check_ports
from meslab.lifecycle.jobs import Interruption, pause_queue, resume_queue, unpause_queue
from meslab.lifecycle.target import Target
from meslab.lifecycle.work import open_marathon, read_work
from meslab.plan.changes import NodeChanges, node_changes
from meslab.plan.model import PlannedNode
from meslab.state.readiness import wait_until_usable
from meslab.state.store import Record, Store


def apply_change(target: Target, record: Record) -> None:
    """Takes the cluster from its stored record to this one."""
    assert target.existing
    driver, changes = target.driver, target.node_changes(record.plan)
    old, alive = Faults(target.existing, driver), target.running()
    old.end_faults(old.record.plan.nodes, alive)
    work = read_work(old)
    jobs, undo = Interruption(), _Undo(old, record, changes, alive)
    try:
        if changes.ending:
            agents = [node.name for node in old.record.plan.agents if node.name in changes.ending]
            jobs = pause_queue(old.record.plan, driver, agents)
        if ending := [
            node for node in old.record.plan.nodes if node.name in changes.ending & alive
        ]:
            if any(node.role == "marathon" for node in changes.removed):
                undo.apps = work.apps
                _remove_apps(old, work.apps)
            _stop(old, ending)
        _discard(driver, changes.added)  # what a removed node of that name may have left
        staying = alive - changes.ending
        undo.started = [node for node in record.plan.nodes if node.name not in staying]
        new = _start(driver, replace(record, deactivated=old.record.deactivated), undo.started)
    except BaseException as error:
        outcome = " ".join([undo.run(), *jobs.sentences()])
        if not isinstance(error, MeslabError):
            driver.reporter.warn(outcome)
            raise
        raise MeslabError(error.cause, f"{error.fix.rstrip()}\n{outcome}".strip()) from error
    _clean_up(new, changes, old.record.last_ids | work.agent_ids)
    # A ZooKeeper that stays has the framework's id, which a later Marathon would need.
    if work.marathon_id and any(node.role == "zookeeper" for node in changes.removed):
        with suppress(MeslabError), closing(new.leader()) as master:
            master.operator("TEARDOWN", {"framework_id": {"value": work.marathon_id}})
    if isinstance(driver, Billed):
        driver.release_unused_hosts(target.asked)
    for sentence in jobs.sentences():
        driver.reporter.note(sentence)


def _stop(faults: Faults, nodes: Sequence[PlannedNode]) -> None:
    faults.driver.reporter.note(f"Stopping {listed([node.name for node in nodes])}.")
    stop_gently(faults, nodes, [node.name for node in nodes if node.role == "agent"])


def _start(driver: Driver, record: Record, nodes: Sequence[PlannedNode]) -> Faults:
    """Stores the record, starts these nodes of its plan, and waits until the cluster is usable."""
    spec, faults = record.parsed_spec(), Faults(record, driver)
    driver.stop(nodes)  # a node that keeps failing counts as dead while its engine restarts it
    check_ports(nodes, record.name)
    Store(record.name).write(record)
    if nodes:
        driver.reporter.note(f"Starting {listed([node.name for node in nodes])}.")
        driver.start(spec, record.plan, nodes)
    else:
        driver.reconnect(spec, record.plan)
    if working := faults.working_part(nodes):
        wait_until_usable(working, nodes, driver)
        reactivate_agents(faults)
        resume_queue(record.plan, driver)
    return faults


def _remove_apps(faults: Faults, apps: Sequence[str]) -> None:
    """Removes the apps and pods of a Marathon that is about to be removed."""
    from meslab.apps.deploy import undeploy
    from meslab.apps.marathon_context import marathon_context

    for app in apps:
        with marathon_context(faults.record.plan, faults.driver) as context:
            undeploy(context, app)


def _clean_up(faults: Faults, changes: NodeChanges, old_ids: dict[str, str]) -> None:
    """Removes what the replaced and removed nodes have left. The cluster works without that."""
    driver = faults.driver
    try:
        if changes.removed or changes.with_new_id:
            _retire_agents(faults, changes, old_ids)
    except MeslabError as error:
        driver.reporter.warn(f"Mesos may list the earlier agents for some time: {error.cause}")
    _discard(driver, changes.removed)
    if isinstance(driver, RemoteHosts):
        driver.leave_unused_hosts(faults.record.plan)


def _retire_agents(faults: Faults, changes: NodeChanges, old_ids: dict[str, str]) -> None:
    """Tells the master and Marathon that the agents' earlier ids are gone for good."""
    with_volumes = set(filter(read_work(faults).volumes_on, (n.name for n in changes.with_new_id)))
    removed = [node for node in changes.removed if node.role == "agent"]
    # Marathon deletes a volume whose task is reported as gone.
    replaced = [node for node in changes.with_new_id if node.name not in with_volumes]
    with closing(faults.leader()) as master:
        answer = master.operator("GET_AGENTS")
        recovered = answer.get("recovered_agents", [])
        infos = [*(each["agent_info"] for each in answer.get("agents", [])), *recovered]
        staying = {node.address for node in faults.record.plan.agents}
        current = {
            each.id for each in registered_agents(master).values() if each.address in staying
        }

        def ids_of(nodes: Sequence[PlannedNode]) -> set[str]:
            addresses = {node.address for node in nodes}
            found = {info["id"]["value"] for info in infos if agent_address(info) in addresses}
            return (found | {old_ids[n.name] for n in nodes if n.name in old_ids}) - current

        # A restarted master gives up on a missing agent after agent_reregister_timeout, but never
        # if that agent is marked as gone, and it answers no reconciliation for its tasks till then.
        awaited = {info["id"]["value"] for info in recovered}
        for agent_id in ids_of([*removed, *replaced]) - awaited:
            with suppress(RefusedError):  # the master may have forgotten the agent already
                master.operator("MARK_AGENT_GONE", {"agent_id": {"value": agent_id}})
    if marathon := open_marathon(faults):
        with closing(marathon):
            forget_tasks_on(marathon, ids_of(removed) | (ids_of(replaced) & awaited))


def _discard(driver: Driver, nodes: Sequence[PlannedNode]) -> None:
    if isinstance(driver, Resizable | RemoteHosts):
        for node in nodes:
            driver.discard(node)


class _Undo:
    """Puts the earlier plan back, with the nodes running that were running before."""

    def __init__(self, old: Faults, new: Record, changes: NodeChanges, alive: set[str]) -> None:
        self._old, self._new, self._changes, self._alive = old, new, changes, alive
        self.started: Sequence[PlannedNode] = ()
        self.apps: Sequence[str] = ()

    def run(self) -> str:
        """Undoes the change, and returns sentences on the state that the cluster is left in."""
        record, reporter = self._old.record, self._old.driver.reporter
        lost = f" Marathon no longer has {listed(self.apps)}." if self.apps else ""
        reporter.note("The change has failed. Undoing it.")
        try:
            self._restore()
        except MeslabError as error:
            Store(record.name).write(record)
            unpause_queue(record.plan, self._old.driver)
            return (
                f"The cluster has its earlier spec, but not all of its nodes run: {error.cause}\n"
                f"`meslab up` with that spec starts them.{lost}"
            )
        if not self._alive:
            return "The change was undone. The cluster is stopped, and has its earlier spec."
        agents = [
            n.name for n in record.plan.agents if n.name in self._changes.ending & self._alive
        ]
        ended = f" The tasks on {listed(agents)} were ended." if agents else ""
        return f"The change was undone, and the cluster runs with its earlier spec.{ended}{lost}"

    def _restore(self) -> None:
        record, failed = self._old.record, self._old.driver
        failed.stop(self.started)
        # The first driver has kept what it found out for the new spec.
        driver = open_driver(record.driver, record.name, failed.reporter)
        if not self._alive:
            Store(record.name).write(record)
            pause_queue(record.plan, driver, None)
            _discard(driver, self._changes.added)
            if isinstance(driver, RemoteHosts):
                driver.leave_unused_hosts(record.plan)
        else:
            stopped = self._alive - driver.running()
            faults = _start(driver, record, [n for n in record.plan.nodes if n.name in stopped])
            unpause_queue(record.plan, driver)
            _clean_up(faults, node_changes(self._new.plan, record.plan), {})
        if isinstance(driver, Billed):
            driver.release_unused_hosts(record.asked_spec() or record.parsed_spec())
