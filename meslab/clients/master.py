"""Asks the master about its agents, frameworks and web UI."""

import time
from contextlib import closing
from dataclasses import dataclass

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.base.waiting import attempts
from meslab.clients.endpoint import Endpoint
from meslab.plan.model import NAME_ATTRIBUTE
from meslab.spec.resource import Resource
from meslab.spec.resource_json import from_json

UNFINISHED = ("TASK_STAGING", "TASK_STARTING", "TASK_RUNNING", "TASK_KILLING")
"""The states of a Mesos task that has not ended."""
QUEUE_FRAMEWORK = "meslab-run"
"""The name of the framework that runs meslab's job queue."""
_REREGISTER_SECONDS = 10.0


@dataclass(frozen=True)
class RegisteredAgent:
    id: str
    address: tuple[str, int]  # as in the plan
    active: bool
    total: list[Resource]
    used: list[Resource]
    deactivated: bool = False
    """Whether an operator has drained or deactivated the agent, which is then not active."""
    rejoined_after: float = 0.0
    """The seconds from the agent's registration to its latest reregistration, or 0 without one."""


def registered_agents(master: Endpoint) -> dict[tuple[str, int], RegisteredAgent]:
    """Returns the agents by address. After a failover, waits briefly for them to reregister.

    Raises UnreachableError until the master leads and has recovered its registry.
    """
    for _ in attempts(_REREGISTER_SECONDS if master.can_fail_over else 0, pause=0.1):
        answer = master.operator("GET_AGENTS")
        if not answer.get("recovered_agents"):
            break
        elected_at = master.operator("GET_MASTER").get("elected_time", 0)
        if time.time() - elected_at > _REREGISTER_SECONDS:
            break
    agents = map(registered_agent, answer.get("agents", []))
    # A dead agent's entry can linger beside that of its successor.
    return {agent.address: agent for agent in sorted(agents, key=lambda agent: agent.active)}


def is_subscribed(master: Endpoint, framework_id: str | None) -> bool:
    frameworks = master.operator("GET_FRAMEWORKS").get("frameworks", [])
    return any(
        each["connected"] and each["framework_info"]["id"]["value"] == framework_id
        for each in frameworks
    )


def check_web_ui(url: str) -> None:
    with closing(Endpoint("master", url, login=None)) as master:
        if not master.serves("/"):
            raise MeslabError(
                "This cluster's Mesos has no web UI.",
                f"The docker driver's default image has the web UI. {url}/state has JSON instead.",
            )


def agent_address(info: Json) -> tuple[str, int]:
    """Returns the address that the plan has for the agent with this AgentInfo."""
    texts = {a["name"]: a["text"]["value"] for a in info.get("attributes", []) if "text" in a}
    return str(texts.get(NAME_ATTRIBUTE, info["hostname"])), info["port"]


def registered_agent(entry: Json) -> RegisteredAgent:
    info = entry["agent_info"]
    total, used = (
        [from_json(resource) for resource in entry.get(f"{kind}_resources", [])]
        for kind in ("total", "allocated")
    )
    address, deactivated = agent_address(info), entry.get("deactivated", False)
    first, latest = (
        int(entry.get(f"{event}_time", {}).get("nanoseconds", 0)) / 1e9
        for event in ("registered", "reregistered")
    )
    rejoined_after = max(latest - first, 0.0)
    return RegisteredAgent(
        info["id"]["value"], address, entry["active"], total, used, deactivated, rejoined_after
    )


def framework_names(daemon: Endpoint) -> dict[str, str]:
    """Returns the name of each framework that a master or an agent shows, by its id."""
    frameworks = daemon.operator("GET_FRAMEWORKS").get("frameworks", [])
    return {f["framework_info"]["id"]["value"]: f["framework_info"]["name"] for f in frameworks}
