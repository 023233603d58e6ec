"""Stops, restarts, pauses and cuts off the nodes of a running cluster, and restores them."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from meslab.base.errors import InputError, MeslabError
from meslab.base.reporter import Reporter
from meslab.clients.leader import ELECTION_SECONDS, Leader
from meslab.clients.master import registered_agents
from meslab.drivers.interface import Driver, Fault
from meslab.drivers.loopback import can_listen
from meslab.drivers.registry import open_driver
from meslab.lifecycle.cards import cards_lock, check_cards_free
from meslab.lifecycle.jobs import remove_idle_dispatchers, resume_queue
from meslab.plan.flags import shortest_risky_absence
from meslab.plan.model import Plan, PlannedNode
from meslab.state.readiness import wait_until_recovered, wait_until_usable
from meslab.state.store import Record, Store


class Faults:
    """Injects and ends faults, idempotently. `start` and `resume` wait until nodes are usable."""

    def __init__(self, record: Record, driver: Driver) -> None:
        self.record, self.driver = record, driver

    def stop(self, node: PlannedNode, gently: bool) -> None:
        self.agent_id(node)  # stores the id while the master still lists it
        self.driver.stop([node], gently and node.name not in self.record.faults)
        self._store_fault(node, None)

    def start(self, nodes: Sequence[PlannedNode]) -> None:
        alive = self.driver.running()
        dead = [node for node in nodes if node.name not in alive]
        for node in nodes:
            if node.name in alive and (fault := self.record.faults.get(node.name)):
                raise MeslabError(f"{node.name} is {fault}, not stopped.", "Resume the node.")
        self.driver.stop(dead)
        for node in dead:
            self._store_fault(node, None)
        check_ports(dead, self.record.name)
        spec = self.record.parsed_spec()
        if dead:
            with cards_lock(any(node.hold for node in dead), self.driver.reporter):
                check_cards_free(dead, spec, self.driver)
                self.driver.start(spec, self.record.plan, dead)
        else:
            self.driver.reconnect(spec, self.record.plan)
        self.wait_for_working_part(dead, await_ping=True)

    def restart(self, node: PlannedNode) -> None:
        """Restarts a node's daemon. Only an agent has other processes, which are left running."""
        is_alive = node.name in self.driver.running()
        if is_alive and (fault := self.record.faults.get(node.name)):
            raise MeslabError(f"{node.name} is {fault}.", "Resume the node first.")
        if node.role != "agent" or not is_alive:
            self.stop(node, gently=False)
            self.start([node])
            return
        self.agent_id(node)
        began = time.monotonic()
        if not self.driver.restart_agent(node):
            raise MeslabError(
                f"{node.name} was started by an earlier meslab, whose agents cannot restart "
                "without ending their tasks.",
                f"Run `meslab node stop {node.name}` and `meslab node start {node.name}` once, "
                "which ends the running tasks.",
            )
        wait_until_recovered(node, self.driver)
        was_slow = time.monotonic() - began > shortest_risky_absence(self.record.plan.master.flags)
        self.wait_for_working_part([node], await_ping=was_slow)

    def inject(self, node: PlannedNode, fault: Fault) -> None:
        if fault == "cut" and node.role != "agent":
            raise InputError(f"{node.name} is not an agent.", "Pause the node instead.")
        if node.name not in self.driver.running():
            raise MeslabError(f"{node.name} is not running.", "Start the node first.")
        if (present := self.record.faults.get(node.name)) not in (None, fault):
            raise MeslabError(f"{node.name} is {present} already.", "Resume the node first.")
        self.agent_id(node)
        if node.role == "agent" and not present and self.working_part():
            remove_idle_dispatchers(self.record.plan, self.driver, node)
        self._store_fault(node, fault)  # first, so that the fault can be ended after a crash
        self.driver.set_fault(self.record.plan, node, fault, on=True)

    def end_faults(self, nodes: Sequence[PlannedNode], alive: Collection[str]) -> None:
        """Ends the fault of each of these nodes, and does not wait for them."""
        for node in nodes:
            if fault := self.record.faults.get(node.name):
                if node.name in alive:
                    self.driver.set_fault(self.record.plan, node, fault, on=False)
                self._store_fault(node, None)

    def resume(self, node: PlannedNode) -> None:
        if node.name not in self.driver.running():
            raise MeslabError(f"{node.name} is stopped.", "Start the node.")
        self.end_faults([node], alive=[node.name])
        self.wait_for_working_part([])

    def leader(self, max_wait: float = ELECTION_SECONDS) -> Leader:
        healthy = self.driver.running() - set(self.record.faults)
        if all(each.name in self.record.faults for each in self.record.plan.masters):
            raise MeslabError("The master is paused.", "Resume the master first.")
        return Leader(self.record.plan, healthy, self.driver.url, max_wait)

    def agent_id(self, node: PlannedNode) -> str | None:
        """Returns an agent's Mesos id, and stores it for when the master no longer lists it."""
        if node.role == "agent":
            with suppress(MeslabError), closing(self.leader(max_wait=0)) as master:
                if known := registered_agents(master).get(node.address):
                    ids = self.record.last_ids | {node.name: known.id}
                    self.save(replace(self.record, last_ids=ids))
        return self.record.last_ids.get(node.name)

    def _store_fault(self, node: PlannedNode, fault: Fault | None) -> None:
        others = {name: each for name, each in self.record.faults.items() if name != node.name}
        self.save(replace(self.record, faults=others | ({node.name: fault} if fault else {})))

    def save(self, record: Record) -> None:
        at_up = self.record.plan_at_up or self.record.plan
        record = replace(record, plan_at_up=None if record.plan == at_up else at_up)
        Store(record.name).write(record)
        self.record = record

    def wait_for_working_part(
        self, started: Sequence[PlannedNode], await_ping: bool = False
    ) -> None:
        """Waits for as much of the cluster as its remaining faults allow to work."""
        if rest := self.working_part(started):
            wait_until_usable(rest, started, self.driver, await_ping)
            if started:
                resume_queue(self.record.plan, self.driver)

    def working_part(self, started: Sequence[PlannedNode] = ()) -> Plan | None:
        """Returns the part of the plan that can work now, or None if no master can lead."""
        plan = self.record.plan
        healthy = (self.driver.running() - set(self.record.faults)) | {n.name for n in started}
        has_zookeeper = all(node.name in healthy for node in plan.nodes if node.role == "zookeeper")
        nodes = (node for node in plan.nodes if node.name in healthy)
        rest = Plan(tuple(node for node in nodes if has_zookeeper or node.role != "marathon"))
        has_quorum = len(rest.masters) > len(plan.masters) / 2
        return rest if has_quorum and (has_zookeeper or not plan.masters[1:]) else None


@contextmanager
def faults_of(cluster: str, reporter: Reporter) -> Iterator[Faults]:
    store = Store(cluster)
    with store.lock(reporter):
        if not (record := store.read()):
            raise MeslabError(f"There is no cluster named {cluster!r} any more.")
        yield Faults(record, open_driver(record.driver, cluster, reporter))


def check_ports(nodes: Sequence[PlannedNode], cluster: str) -> None:
    for node in nodes:
        # A remote node's local port is held by its own tunnel.
        if not node.host and not can_listen(node):
            port = node.address[1]
            raise MeslabError(
                f"{node.name} cannot restart, because another program has taken its port {port}.",
                f"End that program, or run `meslab stop --name {cluster}`. "
                "`meslab up` then moves the whole cluster to other ports.",
            )
