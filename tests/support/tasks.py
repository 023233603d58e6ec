"""Launches one task of any shape on a chosen agent, as a user's own framework would."""

from contextlib import closing, contextmanager

from meslab.clients.endpoint import Endpoint
from meslab.clients.sandbox import SandboxFile
from tests.support.framework import TASK_ID, Framework
from tests.support.observe import eventually


def scalar(name, value):
    return {"name": name, "type": "SCALAR", "scalar": {"value": value}}


def first_port(agent):
    return int(agent.resources["ports"].strip("[]").partition("-")[0])


def in_docker(image, script, volumes=(), networks=(), **docker):
    """The script is the task's own executor, since the lab's base has no Docker executor.

    The script never registers, so the task stays in TASK_STAGING until the script ends.
    """
    container = {
        "type": "DOCKER",
        "docker": {"image": image, **docker},
        "volumes": [{"host_path": v, "container_path": v, "mode": "RO"} for v in volumes],
        "network_infos": [{"name": name} for name in networks],
    }
    executor = {"executor_id": TASK_ID, "command": {"value": script}, "container": container}
    return {"executor": executor}


def on_networks(script, *names, **more):
    networks = [{"name": name, **more} for name in names]
    return {"command": {"value": script}, "container": {"type": "MESOS", "network_infos": networks}}


class Task:
    def __init__(self, framework, agent):
        self.framework, self._agent = framework, agent

    def read(self, name="stdout"):
        run = f"/frameworks/{self.framework.scheduler.framework_id}/executors/probe/runs/latest"
        with closing(Endpoint("agent", self._agent.url)) as agent:
            return SandboxFile(agent, f"{run}/{name}").tail(65_536).decode()

    def says(self, key):
        """Waits for a line KEY=VALUE on its stdout, and returns the value."""

        def values():
            lines = (line.partition("=") for line in self.read().split("\n")[:-1])
            return [value.strip() for name, _, value in lines if name == key]

        try:
            return eventually(values)[0]
        except AssertionError:
            raise AssertionError(f"no {key} in:\n{self.read()}{self.read('stderr')}") from None


@contextmanager
def launched(cluster, agent, fields, gpus=0, port=None, name="probe", mem=128):
    """`fields` are those of its TaskInfo. The task is killed when the block ends."""
    framework = Framework(cluster, "GPU_RESOURCES", name="My_Framework")
    scheduler = framework.scheduler
    resources = [scalar("cpus", 0.1), scalar("mem", mem), *[scalar("gpus", gpus)] * bool(gpus)]
    if port:
        span = {"range": [{"begin": port, "end": port}]}
        resources.append({"name": "ports", "type": "RANGES", "ranges": span})
    try:
        offer = _offer_for(framework, agent, resources)
        task = {"name": name, "task_id": TASK_ID, "agent_id": offer["agent_id"]}
        launch = {"task_infos": [task | {"resources": resources} | fields]}
        scheduler.call(
            "ACCEPT", offer_ids=[offer["id"]], operations=[{"type": "LAUNCH", "launch": launch}]
        )
        scheduler.call("SUPPRESS")
        yield Task(framework, agent)
    finally:
        scheduler.teardown()


def _offer_for(framework, agent, resources):
    """Declines the others, so that several of these frameworks can run side by side."""
    while True:
        offers = framework.event("OFFERS")["offers"]
        wanted = [o for o in offers if o["agent_id"]["value"] == agent.id and _has(o, resources)]
        for offer in (each for each in offers if each not in wanted[:1]):
            wait = 0.1 if offer["agent_id"]["value"] == agent.id else 600
            framework.scheduler.call(
                "DECLINE", offer_ids=[offer["id"]], filters={"refuse_seconds": wait}
            )
        if wanted:
            return wanted[0]


def _has(offer, resources):
    offered = {each["name"]: each for each in offer["resources"]}
    for wanted in resources:
        found = offered.get(wanted["name"], {})
        if wanted["type"] == "SCALAR":
            enough = found.get("scalar", {}).get("value", 0) >= wanted["scalar"]["value"]
        else:
            port, spans = wanted["ranges"]["range"][0]["begin"], found.get("ranges", {})
            enough = any(s["begin"] <= port <= s["end"] for s in spans.get("range", []))
        if not enough:
            return False
    return True
