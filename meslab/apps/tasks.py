"""Lists the Mesos tasks of an app or a pod, and reads their output."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from meslab.apps.marathon_context import MarathonContext
from meslab.clients.endpoint import UnreachableError
from meslab.clients.master import UNFINISHED
from meslab.clients.sandbox import SandboxFile

_MAX_TASKS = 1000
_TAIL_BYTES, _TAIL_LINES = 16_384, 10
_POLL = 0.3
# The lines that Mesos itself writes to the stderr of every task.
_MESOS_LINES = re.compile(
    rb"^(I\d{4,8} [\d:.]+ +\d+ \w+\.cpp:\d+\]|WARNING: Logging before Init|Marked '/' as rslave"
    rb"|Preparing rootfs at|Changing root to|Overwriting environment var|Executing pre-exec"
    rb"|\[? ?-[-+]- \d+ | +[|\\]-[-+]- \d+ |[][] ?$).*\n",
    re.M,
)


@dataclass(frozen=True)
class AppTask:
    id: str
    state: str
    agent_id: str
    sandbox: str

    def belongs_to(self, service_id: str) -> bool:
        return self.id.startswith(service_id.strip("/").replace("/", "_") + ".instance-")

    @property
    def attempt(self) -> tuple[str, str]:
        """The instance's id and launch number, which all tasks of a pod share."""
        instance, *_, number = self.id.partition(".instance-")[2].split(".")
        return instance, number

    @property
    def has_ended(self) -> bool:
        return self.state not in UNFINISHED

    def file(self, context: MarathonContext, name: str) -> SandboxFile | None:
        agent = context.agents.by_id(self.agent_id)
        return SandboxFile(agent.endpoint, f"{self.sandbox}/{name}") if agent else None


def marathon_tasks(context: MarathonContext, framework_id: str) -> list[AppTask]:
    """Returns Marathon's tasks, the newest first."""
    found = context.agents.master.get("/tasks", framework_id=framework_id, limit=str(_MAX_TASKS))
    tasks = []
    for task in found["tasks"]:
        name, pod = task["id"], task.get("executor_id")
        run = f"{pod}/runs/latest/tasks/{name}" if pod else f"{name}/runs/latest"
        sandbox = f"/frameworks/{framework_id}/executors/{run}"
        tasks.append(AppTask(name, task["state"], task["slave_id"], sandbox))
    return tasks


def tail_of_stderr(context: MarathonContext, task: AppTask) -> list[str]:
    with suppress(UnreachableError):
        if file := task.file(context, "stderr"):
            text = _MESOS_LINES.sub(b"", file.tail(_TAIL_BYTES)).decode(errors="replace")
            return text.strip().splitlines()[-_TAIL_LINES:]
    return []


def output(context: MarathonContext, service_id: str, follow: bool) -> Iterator[bytes]:
    """Yields the stdout and stderr of an app's or a pod's tasks, each under a heading."""
    framework_id, files, last = context.marathon.framework_id() or "", {}, ""
    old: set[str] | None = None
    while True:
        everything = marathon_tasks(context, framework_id)
        tasks = [each for each in everything if each.belongs_to(service_id)]
        if old is None:
            shown = _attempts_to_show(tasks)
            old = {each.id for each in tasks if each.attempt not in shown}
        for task in (each for each in reversed(tasks) if each.id not in old):
            for name in "stdout", "stderr":
                heading = f"{task.id} {name}"
                if heading not in files:
                    files[heading] = task.file(context, name)
                for data in _read_new(files[heading], is_stderr=name == "stderr"):
                    yield (b"" if heading == last else f"==> {heading} <==\n".encode()) + data
                    last = heading
            if task.has_ended:
                old.add(task.id)
        if not follow:
            return
        time.sleep(_POLL)


def _attempts_to_show(tasks: list[AppTask]) -> set[tuple[str, str]]:
    """Returns the live attempts and the last ended one, since a new task may have no output yet."""
    live = {each.attempt for each in tasks if not each.has_ended}
    instances = {instance for instance, _ in live}
    ended = (each.attempt for each in tasks if each.attempt not in live)
    return live | set([each for each in ended if each[0] in instances or not live][:1])


def _read_new(file: SandboxFile | None, is_stderr: bool) -> Iterator[bytes]:
    while file and (data := file.read()):
        if kept := _MESOS_LINES.sub(b"", data) if is_stderr else data:
            yield kept
