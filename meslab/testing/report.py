"""Adds a cluster's state and logs to the report of a failed test."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import closing

from meslab.api.cluster import Cluster
from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.clients.sandbox import SandboxFile
from meslab.jobs.agents import ClusterAgents
from meslab.state.readiness import log_tail
from meslab.state.tasks import Task, read_tasks

_FAILED = ("TASK_FAILED", "TASK_ERROR")
_MAX_TASKS, _MAX_OUTPUTS, _MAX_LOGS = 30, 5, 8
_LOG_LINES, _OUTPUT_BYTES = 15, 2000
# The log lines of status polls, which would push all other lines out of the tail.
_POLLING = re.compile(r"\] (HTTP (GET|POST) for |Processing (call )?GET_)")


def sections_for(cluster: Cluster, older: Collection[str]) -> list[tuple[str, str]]:
    """Returns the report's sections. `older` has the frameworks that ended before the test."""
    return [
        (f"meslab state, {cluster.name}", _text(_state(cluster, older))),
        (f"meslab logs, {cluster.name}", _text(_logs(cluster))),
    ]


def ended_frameworks(cluster: Cluster) -> set[str]:
    with closing(ClusterAgents(*cluster._plan_and_driver())) as agents:
        ended = agents.master.operator("GET_FRAMEWORKS").get("completed_frameworks", [])
    return {each["framework_info"]["id"]["value"] for each in ended}


def _text(lines: Iterator[str]) -> str:
    """Joins the lines. If reading from a broken cluster fails, the text ends with the error."""
    read: list[str] = []
    try:
        read.extend(lines)
    except MeslabError as error:
        read.append(f"The rest could not be read: {error.cause}")
    except Exception as error:  # the test's mocks are still in place
        read.append(f"The rest could not be read: {error!r}")
    return "\n".join(read)


def _state(cluster: Cluster, older: Collection[str]) -> Iterator[str]:
    status = cluster.status()
    yield f"master {status['master_url']} is {status['master_state']}"
    for node, fault in status["faults"].items():
        yield f"{node} is {fault} by an injected fault"
    for agent in status["agents"]:
        used, total = agent["used"], agent["resources"]
        use = (
            f"{key} {_amount(used[key])}/{_amount(total[key])}" for key in ("gpus", "cpus", "mem")
        )
        reserved = f", reserved {json.dumps(agent['reserved'])}" if agent["reserved"] else ""
        yield f"{agent['name']} is {agent['state']}: {', '.join(use)}{reserved}"
    if status["master_state"] != "running":
        return
    with closing(ClusterAgents(*cluster._plan_and_driver())) as agents:
        state = agents.master.get("/state")
        ended = [each for each in state["completed_frameworks"] if each["id"] not in older]
        hidden = [each["name"] for each in status["agents"] if each["resources"]["gpus"]]
        filtered = cluster._record.plan.master.flags.get("filter_gpu_resources") != "false"
        for framework in *state["frameworks"], *ended:
            yield from _framework(framework, framework in ended, hidden if filtered else [])
            yield from _tasks(agents, read_tasks(cluster._record.plan, agents.master, [framework]))


def _framework(framework: Json, has_ended: bool, hidden: list[str]) -> Iterator[str]:
    how = "ended" if has_ended else "connected" if framework["connected"] else "disconnected"
    offers = len(framework.get("offers", []))
    yield f"framework {framework['name']!r} ({how}, holds {offers} offers), id {framework['id']}"
    if hidden and "GPU_RESOURCES" not in framework.get("capabilities", []):
        yield (
            f"  ! {framework['name']!r} lacks the capability GPU_RESOURCES, so the master offers "
            f"it no resources of {', '.join(hidden)}. Add the capability to its FrameworkInfo."
        )


def _tasks(agents: ClusterAgents, tasks: list[Task]) -> Iterator[str]:
    tasks.sort(key=lambda task: task.state not in _FAILED)
    for index, task in enumerate(tasks[:_MAX_TASKS]):
        yield f"  task {task.id} ({task.name}) is {task.state} on {task.agent or 'a lost agent'}"
        agent = agents.by_id(task.agent_id)
        if task.state in _FAILED and index < _MAX_OUTPUTS and agent and agent.active:
            tail = SandboxFile(agent.endpoint, f"{task.sandbox}/stderr").tail(_OUTPUT_BYTES)
            for line in tail.decode(errors="replace").splitlines():
                yield f"    stderr: {line}"
    if more := tasks[_MAX_TASKS:]:
        yield f"  and {len(more)} more tasks"


def _logs(cluster: Cluster) -> Iterator[str]:
    plan, driver = cluster._plan_and_driver()
    for node in sorted(plan.nodes, key=lambda node: node.role == "agent")[:_MAX_LOGS]:
        yield f"==> {node.name} <=="
        lines = [line for line in log_tail(node, driver).splitlines() if not _POLLING.search(line)]
        yield from (line[:300] for line in lines[-_LOG_LINES:])


def _amount(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:g}"
