"""Finds the tasks and executors that hold GPUs in an agent's /state."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone

from meslab.base.recordio import Json
from meslab.clients.master import QUEUE_FRAMEWORK
from meslab.plan.gpus import CARDS_RESOURCE


@dataclass(frozen=True)
class Holder:
    """A task, or an executor that has GPUs of its own."""

    framework: str
    kind: str
    """`task` or `executor`."""
    id: str
    name: str
    since: str | None
    """The time of the task's first status, or of the first among an executor's tasks."""
    job: str | None = None
    user: str | None = None
    label: str | None = None


@dataclass(frozen=True)
class Claim:
    """One GPU or slot that Mesos has given to a holder."""

    holder: Holder
    container: str
    item: str | None
    """The holder's item of the set resource that names the cards, if it took one."""
    task_key: str
    """The ids of the holder's framework and of the holder, with a space between them."""


def read_claims(state: Json) -> list[Claim]:
    """Returns a claim for each GPU that is held, in the order in which the holders started."""
    claims = []
    for framework in state["frameworks"]:
        for executor in framework["executors"]:
            for holder, gpus, items in _holders(framework["name"], executor):
                named = [*items, *[None] * gpus][:gpus]
                key = f"{framework['id']} {holder.id}"
                claims += [Claim(holder, executor["container"], item, key) for item in named]
    return sorted(claims, key=lambda c: (not c.holder.since, c.holder.since or "", c.holder.id))


def set_items(resources: Json) -> list[str]:
    """Returns the names of the cards among resources, which /state prints as `{a, b}`."""
    return sorted(str(resources.get(CARDS_RESOURCE, "")).strip("{}").replace(",", " ").split())


def _holders(framework: str, executor: Json) -> Iterator[tuple[Holder, int, list[str]]]:
    tasks = executor["tasks"] + executor["queued_tasks"]
    # An executor's resources include those of its tasks.
    own_gpus, own_items = _gpus(executor), set_items(executor["resources"])
    for task in tasks:
        gpus, items = _gpus(task), set_items(task["resources"])
        own_gpus, own_items = own_gpus - gpus, [each for each in own_items if each not in items]
        listed = task.get("labels", []) if framework == QUEUE_FRAMEWORK else []
        labels = {each["key"]: each.get("value") for each in listed}
        job = (labels.get(f"meslab.{key}") for key in ("job", "user", "label"))
        yield Holder(framework, "task", task["id"], task["name"], _since([task]), *job), gpus, items
    if own_gpus > 0:
        since = _since(tasks + executor["completed_tasks"])
        holder = Holder(framework, "executor", executor["id"], executor["name"], since)
        yield holder, own_gpus, own_items


def _gpus(entry: Json) -> int:
    return math.ceil(float(entry["resources"].get("gpus", 0)))


def _since(tasks: list[Json]) -> str | None:
    times = [status["timestamp"] for task in tasks for status in task.get("statuses", [])]
    if not times:
        return None
    return datetime.fromtimestamp(min(times), timezone.utc).isoformat(timespec="milliseconds")
