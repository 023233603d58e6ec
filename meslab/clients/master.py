"""What the master knows of its agents."""

from contextlib import closing
from dataclasses import dataclass

from meslab.clients.endpoint import Endpoint
from meslab.errors import MeslabError
from meslab.recordio import Json
from meslab.spec.resource import Resource
from meslab.spec.resource_json import from_json


@dataclass(frozen=True)
class RegisteredAgent:
    id: str
    address: tuple[str, int]
    active: bool
    total: list[Resource]
    used: list[Resource]
    offered: list[Resource]


def registered_agents(master: Endpoint) -> dict[tuple[str, int], RegisteredAgent]:
    """Raises UnreachableError until the master leads and has recovered its registry."""
    agents = map(_agent, master.operator("GET_AGENTS").get("agents", []))
    # A dead agent's entry can linger beside that of its successor.
    return {agent.address: agent for agent in sorted(agents, key=lambda agent: agent.active)}


def check_web_ui(url: str) -> None:
    with closing(Endpoint("master", url)) as master:
        if not master.serves("/"):
            raise MeslabError(
                "This cluster's Mesos has no web UI.",
                f"The docker driver's default image has one. {url}/state has the same as JSON.",
            )


def _agent(entry: Json) -> RegisteredAgent:
    info = entry["agent_info"]
    total, used, offered = (
        [from_json(resource) for resource in entry.get(f"{kind}_resources", [])]
        for kind in ("total", "allocated", "offered")
    )
    address = info["hostname"], info["port"]
    return RegisteredAgent(info["id"]["value"], address, entry["active"], total, used, offered)
