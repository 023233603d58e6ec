"""Reads what a cluster's daemons report, which may differ from the plan."""

from contextlib import closing
from functools import partial

from meslab.base.errors import MeslabError
from meslab.base.login import Login
from meslab.base.recordio import Json
from meslab.clients.endpoint import Endpoint
from meslab.clients.leader import Leader
from meslab.clients.master import registered_agents
from meslab.clients.offer_holders import OfferHolder, offer_holders
from meslab.doctor.facts import ClusterView, FrameworkView
from meslab.doctor.gather.timed_call import TimedCall
from meslab.drivers.interface import Driver
from meslab.spec.resource import amount
from meslab.spec.resource_json import from_json
from meslab.state.status import AgentStatus, Status, read_status
from meslab.state.store import Record


def read_cluster(record: Record, driver: Driver, seconds_for_agents: float) -> ClusterView:
    plan = record.plan
    status = read_status(plan, driver, 0, record.faults)
    if record.faults:
        return ClusterView(status, {}, faults=dict(record.faults))
    calls = {
        agent.name: TimedCall(
            "The agent", partial(_agent_flags, agent, plan.login), seconds_for_agents
        )
        for agent in status.agents
        if agent.state != "stopped"
    }
    guarded = _guarded(status, seconds_for_agents)
    if status.master_state != "running":
        answers = {name: each.answer() for name, each in calls.items()}
        return ClusterView(status, answers, guarded=guarded)
    leader = [each.name for each in status.masters if each.state == "leading"]
    with closing(Leader(plan, leader, driver.url, max_wait=0)) as master:
        flags, agents = _flags(master), registered_agents(master)
        frameworks = master.operator("GET_FRAMEWORKS").get("frameworks", [])
    by_name = ((node.name, agents.get(node.address)) for node in plan.agents)
    return ClusterView(
        status,
        {name: each.answer() for name, each in calls.items()},
        flags,
        {name: agent.total for name, agent in by_name if agent and agent.active},
        tuple(map(_framework, frameworks)),
        guarded=guarded,
    )


def read_offer_holders(master_url: str, login: Login | None) -> list[OfferHolder]:
    with closing(Endpoint("master", master_url, login=login)) as master:
        return offer_holders(master)


def _guarded(status: Status, seconds: float) -> dict[str, bool]:
    """Asks each running node as a foreign web page would. Leaves out those that do not answer."""
    urls = {each.name: each.url for each in status.masters if each.state != "stopped"}
    urls |= {each.name: each.url for each in status.agents if each.state == "running"}
    if status.marathon_url and status.marathon_state == "running":
        urls["marathon"] = status.marathon_url

    def ask(name: str) -> bool:
        with closing(Endpoint(name, urls[name], login=None)) as endpoint:
            return endpoint.refuses_host("meslab-doctor.invalid")

    calls = {name: TimedCall(name, partial(ask, name), seconds) for name in urls}
    answers = {name: each.answer() for name, each in calls.items()}
    return {name: each for name, each in answers.items() if not isinstance(each, MeslabError)}


def _agent_flags(agent: AgentStatus, login: Login | None) -> dict[str, str]:
    with closing(Endpoint(agent.name, agent.url, login=login)) as endpoint:
        return _flags(endpoint)


def _flags(daemon: Endpoint) -> dict[str, str]:
    return {flag["name"]: flag.get("value", "") for flag in daemon.operator("GET_FLAGS")["flags"]}


def _framework(entry: Json) -> FrameworkView:
    info = entry["framework_info"]
    allocated = entry.get("allocated_resources", [])
    capabilities = tuple(each.get("type", "") for each in info.get("capabilities", []))
    gpus = amount(map(from_json, allocated), "gpus")
    return FrameworkView(info["name"], capabilities, gpus, bool(entry.get("offered_resources")))
