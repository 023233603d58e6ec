"""Lists what a test may have changed on a cluster, as counters that can be subtracted."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.clients.endpoint import TIMEOUT
from meslab.clients.leader import Leader
from meslab.clients.marathon import Marathon
from meslab.clients.master import QUEUE_FRAMEWORK
from meslab.drivers.interface import Driver
from meslab.jobs.queue import JobQueue
from meslab.jobs.scheduler.model import UNFINISHED_STATES
from meslab.plan.model import Plan
from meslab.spec.resource_json import quantity_from_json
from meslab.spec.values import Items, Ranges
from meslab.state.store import Record

THOUSANDTHS = 1000
"""Mesos stores scalar resources with three decimal places."""
_TREE = "/v2/groups?embed=group.groups&embed=group.apps&embed=group.pods"


class Entry(NamedTuple):
    kind: str
    """stopped, fault, added, removed, job, framework, app, pod, group, volume or reservation."""
    name: str
    """The name or id of a node, job, framework or app. For a resource, the id of its agent."""
    resource: str = ""
    """The resource as JSON. A reservation's amount is left out."""
    item: int | str | None = None
    """One port, or one member of a set. For a scalar, the entry's count is the amount."""


Snapshot = Counter[Entry]


def read_nodes(record: Record, driver: Driver, original: Plan) -> Snapshot:
    names = {node.name for node in record.plan.nodes}
    kinds = {
        "stopped": names - driver.running(),
        "fault": set(record.faults),
        "added": {node.name for node in record.plan.nodes if node not in original.nodes},
        "removed": {node.name for node in original.nodes if node not in record.plan.nodes},
    }
    queue = JobQueue(record.plan, driver, driver.reporter)
    kinds["job"] = {job.id for job in queue.jobs(UNFINISHED_STATES, True, with_tasks=False)}
    return Counter(Entry(kind, name) for kind, found in kinds.items() for name in found)


def read_all(record: Record, driver: Driver, original: Plan) -> Snapshot:
    """Returns a snapshot of the cluster. Stopped, paused and cut-off nodes are not asked."""
    snapshot, plan = read_nodes(record, driver, original), record.plan
    out = {entry.name for entry in snapshot if entry.kind in ("stopped", "fault")}
    reachable = {node.name for node in plan.nodes} - out
    with suppress(*[MeslabError] * bool(out)):
        with closing(Leader(plan, reachable, driver.url)) as master:
            for framework in master.operator("GET_FRAMEWORKS").get("frameworks", []):
                info = framework["framework_info"]
                if info["name"] != QUEUE_FRAMEWORK:  # whose jobs are entries of their own
                    snapshot[Entry("framework", info["id"]["value"])] = 1
            for agent in master.operator("GET_AGENTS").get("agents", []):
                for resource in agent.get("total_resources", []):
                    snapshot.update(_reserved(agent["agent_info"]["id"]["value"], resource))
        if plan.marathon and plan.marathon.name in reachable:
            with closing(Marathon(driver.url(plan.marathon.address), TIMEOUT)) as marathon:
                snapshot.update(_services(marathon.send("GET", _TREE)))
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
