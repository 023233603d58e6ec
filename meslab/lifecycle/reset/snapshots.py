"""Lists what may have changed on a cluster, as counters that can be subtracted."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.clients.endpoint import TIMEOUT, Endpoint
from meslab.clients.leader import Leader
from meslab.clients.marathon import Marathon
from meslab.clients.master import QUEUE_FRAMEWORK, framework_names, registered_agent
from meslab.drivers.interface import Driver
from meslab.jobs.queue import JobQueue
from meslab.jobs.scheduler.model import UNFINISHED_STATES
from meslab.plan.model import Plan
from meslab.spec.resource import first_difference
from meslab.spec.resource_json import from_json, quantity_from_json
from meslab.spec.values import Items, Ranges
from meslab.state.store import Record

THOUSANDTHS = 1000
"""Mesos stores scalar resources with three decimal places."""
_FRAMEWORK_METRICS = ("master/frameworks_connected", "master/frameworks_disconnected")
_TREE = "/v2/groups?embed=group.groups&embed=group.apps&embed=group.pods"


class Entry(NamedTuple):
    kind: str
    """stopped, fault, added, removed, deactivated, maintenance, down, job, framework, app, pod,
    group, volume, reservation or hidden."""
    name: str
    """The name or id of a node, job, framework or app, or a machine's id as JSON.

    For a resource, the id of its agent. For what ACLs hide, `framework` or `reservation`.
    """
    resource: str = ""
    """The resource as JSON. A reservation's amount is left out."""
    item: int | str | None = None
    """One port, or one member of a set. For a scalar, the entry's count is the amount."""


Snapshot = Counter[Entry]
HIDDEN_FRAMEWORK = Entry("hidden", "framework")


def read_nodes(record: Record, driver: Driver, original: Plan) -> Snapshot:
    names = {node.name for node in record.plan.nodes}
    kinds = {
        "stopped": names - driver.running(),
        "fault": set(record.faults),
        "added": {node.name for node in record.plan.nodes if node not in original.nodes},
        "removed": {node.name for node in original.nodes if node not in record.plan.nodes},
    }
    return Counter(Entry(kind, name) for kind, found in kinds.items() for name in found)


def read_jobs(queue: JobQueue) -> Snapshot:
    jobs = queue.jobs(UNFINISHED_STATES, with_runs=True, with_tasks=False)
    return Counter(Entry("job", job.id) for job in jobs)


def read_all(record: Record, driver: Driver, original: Plan) -> Snapshot:
    """Returns a snapshot of the cluster. Stopped, paused and cut-off nodes are not asked."""
    snapshot, plan = read_nodes(record, driver, original), record.plan
    out = {entry.name for entry in snapshot if entry.kind in ("stopped", "fault")}
    reachable = {node.name for node in plan.nodes} - out
    snapshot += read_jobs(JobQueue(plan, driver, driver.reporter))
    with suppress(*[MeslabError] * bool(out)):
        with closing(Leader(plan, reachable, driver.url)) as master:
            for framework_id, name in framework_names(master).items():
                if name != QUEUE_FRAMEWORK:  # whose jobs are entries of their own
                    snapshot[Entry("framework", framework_id)] = 1
            snapshot += Snapshot({HIDDEN_FRAMEWORK: hidden_frameworks(plan, master)})
            snapshot += _agents(plan, master) + read_maintenance(master)
        if plan.marathon and plan.marathon.name in reachable:
            url = driver.url(plan.marathon.address)
            with closing(Marathon(url, TIMEOUT, login=plan.login)) as marathon:
                snapshot.update(_services(marathon.send("GET", _TREE)))
    return snapshot


def hidden_frameworks(plan: Plan, master: Endpoint) -> int:
    """Returns how many frameworks the master's ACLs hide. No ACL applies to this call's metrics."""
    if not plan.has_acls:
        return 0
    shown = set(framework_names(master))
    metrics = master.post("/api/v1", {"type": "GET_METRICS", "get_metrics": {}}).json()
    shown.update(framework_names(master))  # a framework may come or go between the calls
    counts = (m for m in metrics["get_metrics"]["metrics"] if m["name"] in _FRAMEWORK_METRICS)
    return max(int(sum(each["value"] for each in counts)) - len(shown), 0)


def windows(master: Endpoint) -> list[Json]:
    return list(master.operator("GET_MAINTENANCE_SCHEDULE").get("schedule", {}).get("windows", []))


def machine_entry(kind: str, machine: Json) -> Entry:
    return Entry(kind, json.dumps(machine, sort_keys=True))


def read_maintenance(master: Endpoint) -> Snapshot:
    if not (scheduled := [each for window in windows(master) for each in window["machine_ids"]]):
        return Snapshot()
    down = master.operator("GET_MAINTENANCE_STATUS").get("status", {}).get("down_machines", [])
    kinds = {"maintenance": scheduled, "down": down}
    return Counter(machine_entry(kind, each) for kind, found in kinds.items() for each in found)


def _agents(plan: Plan, master: Endpoint) -> Snapshot:
    snapshot = Snapshot()
    for described in master.operator("GET_AGENTS").get("agents", []):
        agent = registered_agent(described)
        if agent.deactivated:
            snapshot[Entry("deactivated", agent.id)] = 1
        for resource in described.get("total_resources", []):
            snapshot.update(_reserved(agent.id, resource))
        if plan.has_acls:  # which take what is reserved for a hidden role out of the total
            own = map(from_json, described["agent_info"].get("resources", []))
            if first_difference(own, agent.total):
                snapshot[Entry("hidden", "reservation", agent.id)] = 1
    return snapshot


def _reserved(agent: str, resource: Json) -> Snapshot:
    snapshot: Snapshot = Counter()
    if "persistence" in (disk := resource.get("disk", {})):
        snapshot[Entry("volume", agent, json.dumps(resource, sort_keys=True))] = 1
        resource = {key: each for key, each in resource.items() if key not in ("disk", "shared")}
        resource |= {"disk": {"source": disk["source"]}} if "source" in disk else {}
    value, stack = quantity_from_json(resource), resource.get("reservations", [])
    # The other keys are the older format, which Mesos refuses beside 'reservations'.
    plain = {
        key: resource[key] for key in ("name", "type", "disk", "provider_id") if key in resource
    }
    for depth in (n for n, each in enumerate(stack, 1) if each["type"] == "DYNAMIC"):
        text = json.dumps(plain | {"reservations": stack[:depth]}, sort_keys=True)
        if isinstance(value, Ranges):
            ports = (port for first, last in value.spans for port in range(first, last + 1))
            snapshot.update(Entry("reservation", agent, text, port) for port in ports)
        elif isinstance(value, Items):
            snapshot.update(Entry("reservation", agent, text, item) for item in value.names)
        else:
            snapshot[Entry("reservation", agent, text)] = round(value * THOUSANDTHS)
    return snapshot


def _services(group: Json) -> Iterator[Entry]:
    for kind in "app", "pod", "group":
        yield from (Entry(kind, each["id"]) for each in group.get(f"{kind}s", []))
    for inner in group.get("groups", []):
        yield from _services(inner)
