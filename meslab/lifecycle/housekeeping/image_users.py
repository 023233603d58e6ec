"""Finds out what needs each image: running tasks, unfinished jobs, and Marathon's apps and pods."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from meslab.apps.marathon_context import marathon_context
from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.drivers.interface import Driver
from meslab.jobs.queue import JobQueue
from meslab.lifecycle.housekeeping.agents import AgentAccess, live_tasks
from meslab.spec.names import full_image_name
from meslab.state.store import Record

_Uses = Iterator[tuple[str, str | None]]
"""Pairs of a user and the image that it names, if any."""


class ImageUsers:
    """Whatever cannot be asked counts as a user of every image."""

    def __init__(
        self,
        record: Record,
        driver: Driver,
        agents: Sequence[AgentAccess],
        left_out: Mapping[str, str],
    ) -> None:
        self._users: dict[str, list[str]] = defaultdict(list)
        self._unknown = [f"{name} ({why})" for name, why in left_out.items() if why != "stopped"]
        # Jobs come first: one that starts meanwhile is then among the tasks.
        self._collect("the queue", _of_jobs(JobQueue(record.plan, driver, driver.reporter)))
        if record.plan.marathon:
            self._collect("Marathon", _of_marathon(record, driver))
        for agent in agents:
            self._collect(agent.node.name, _of_tasks(agent))

    def of(self, name: str) -> list[str]:
        return list(dict.fromkeys([*self._users[name], *self._unknown]))

    def _collect(self, source: str, uses: _Uses) -> None:
        try:
            for user, image in uses:
                if image:
                    self._users[full_image_name(image)].append(user)
        except MeslabError:
            self._unknown.append(f"{source} (cannot be asked)")


def _of_jobs(queue: JobQueue) -> _Uses:
    queue.jobs(["queued"], with_tasks=False)  # which migrates the jobs of earlier releases
    if queue.connection.exists():
        yield from queue.connection.ask("images")[0].items()


def _of_marathon(record: Record, driver: Driver) -> _Uses:
    with marathon_context(record.plan, driver) as context:
        for app in context.marathon.get("/v2/apps")["apps"]:
            yield app["id"], _image_of(app.get("container"))
        for pod in context.marathon.send("GET", "/v2/pods"):
            for container in pod["containers"]:
                yield pod["id"], container.get("image", {}).get("id")


def _of_tasks(agent: AgentAccess) -> _Uses:
    for executor in agent.live_executors():
        for task in live_tasks(executor):
            is_job = task["id"].startswith(("job-", "run-"))
            yield (
                task["id"].partition(".")[0] if is_job else task["id"],
                _image_of(task.get("container")),
            )
    # A framework's own executor has its container, which /state leaves out.
    with agent.endpoint() as endpoint:
        for each in endpoint.operator("GET_EXECUTORS").get("executors", []):
            info = each["executor_info"]
            if not info["executor_id"]["value"].startswith(("job-", "run-")):
                yield info["executor_id"]["value"], _image_of(info.get("container"))


def _image_of(container: Json | None) -> str | None:
    """Returns the image of a ContainerInfo of either type, or of a Marathon app's container."""
    container = container or {}
    in_mesos = container.get("mesos", {}).get("image", {}).get("docker", {}).get("name")
    image: str | None = in_mesos or (container.get("docker") or {}).get("image")
    return image
