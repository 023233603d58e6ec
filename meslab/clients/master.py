"""What the master knows of its agents."""

from dataclasses import dataclass

from meslab.clients.endpoint import Endpoint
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


def _agent(entry: Json) -> RegisteredAgent:
    info = entry["agent_info"]
    total, used, offered = (
        [from_json(resource) for resource in entry.get(f"{kind}_resources", [])]
        for kind in ("total", "allocated", "offered")
    )
    address = info["hostname"], info["port"]
    return RegisteredAgent(info["id"]["value"], address, entry["active"], total, used, offered)
