"""A framework that launches any TaskInfo, to test what `meslab run` never asks for."""

from collections import defaultdict
from pathlib import Path

from meslab.base import home
from meslab.clients.endpoint import Endpoint
from meslab.clients.master import UNFINISHED
from meslab.clients.scheduler import Scheduler

RESOURCES = [
    {"name": "cpus", "type": "SCALAR", "scalar": {"value": 0.1}},
    {"name": "mem", "type": "SCALAR", "scalar": {"value": 32}},
]
TASK_ID = {"value": "probe"}


def seconds(amount):
    return {"nanoseconds": int(amount * 1e9)}


class Framework:
    def __init__(self, cluster, *capabilities, **more):
        self.cluster = cluster
        self.refuse_seconds = 0
        """For how long what a launch leaves of an offer is not offered again."""
        self._events = defaultdict(list)
        info = {"name": "test", "user": "root", "capabilities": [{"type": c} for c in capabilities]}
        master = Endpoint("master", cluster.master_url, login=cluster._record.plan.login)
        self.scheduler = Scheduler(master, info | more)

    def accept(self, operation, before=()):
        """`operation` makes one from a task's required fields. Those in `before` come first."""
        offer = self.event("OFFERS")["offers"][0]
        task = {"name": "probe", "task_id": TASK_ID, "agent_id": offer["agent_id"]}
        operations = [*before, operation(task | {"resources": RESOURCES})]
        again = {"refuse_seconds": self.refuse_seconds}
        self.scheduler.call("ACCEPT", offer_ids=[offer["id"]], operations=operations, filters=again)

    def launch(self, command=None, **fields):
        if command:
            fields["command"] = {"value": command} if isinstance(command, str) else command
        self.accept(lambda task: {"type": "LAUNCH", "launch": {"task_infos": [task | fields]}})

    def launch_group(self, before=(), **tasks):
        """Each keyword is a task's id, with its command or the fields of its TaskInfo."""
        resources = [*RESOURCES, {"name": "disk", "type": "SCALAR", "scalar": {"value": 32}}]
        executor = {"type": "DEFAULT", "executor_id": {"value": "pod"}, "resources": resources}
        executor["framework_id"] = {"value": self.scheduler.framework_id}

        def operation(required):
            infos = [
                required
                | {"task_id": {"value": name}}
                | ({"command": {"value": fields}} if isinstance(fields, str) else fields)
                for name, fields in tasks.items()
            ]
            group = {"executor": executor, "task_group": {"tasks": infos}}
            return {"type": "LAUNCH_GROUP", "launch_group": group}

        self.accept(operation, before)

    def kill(self, task="probe", **fields):
        self.scheduler.call("KILL", task_id={"value": task}, **fields)

    def status(self):
        status = self.event("UPDATE")["status"]
        if "uuid" in status:
            receipt = {key: status[key] for key in ("agent_id", "task_id", "uuid")}
            self.scheduler.call("ACKNOWLEDGE", **receipt)
        return status

    def until(self, key, value):
        while (status := self.status()).get(key) != value:
            assert status["state"] in UNFINISHED, status
        return status

    def ending(self):
        while (status := self.status())["state"] in UNFINISHED:
            pass
        return status

    def endings(self, count):
        """The last status of each of the next tasks that end, by the task's id."""
        return {each["task_id"]["value"]: each for each in (self.ending() for _ in range(count))}

    def run(self, command=None, **fields):
        self.launch(command, **fields)
        return self.ending()

    @property
    def sandbox(self) -> Path:
        nodes = home.clusters_folder() / self.cluster.name / "nodes"
        runs = f"*/work/slaves/*/frameworks/{self.scheduler.framework_id}/executors/*/runs"
        return next(nodes.glob(runs)) / "latest"

    def read(self, name):
        return (self.sandbox / name).read_text()

    def event(self, kind):
        """The first event of this kind that has not been taken yet."""
        while not self._events[kind]:
            event = next(self.scheduler.events)
            self._events[event["type"]].append(event.get(event["type"].lower()))
        return self._events[kind].pop(0)
