"""Adds agents to a running cluster, and removes them. Its spec stays as it was."""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from meslab.base.errors import InputError
from meslab.clients.endpoint import RefusedError
from meslab.drivers.loopback import claim_ports
from meslab.drivers.optional import Resizable
from meslab.lifecycle.auth import secret_for
from meslab.lifecycle.faults import Faults
from meslab.lifecycle.flag_files import with_checked_files
from meslab.lifecycle.jobs import resume_queue
from meslab.plan.agent import plan_agent
from meslab.plan.auth import with_auth
from meslab.plan.defaults import fill_in
from meslab.plan.model import Plan, PlannedNode
from meslab.spec.load import load_spec
from meslab.spec.model import AgentGroup, Spec
from meslab.spec.values import Warn
from meslab.state.reserved_ports import reserved_ports


def add_agent(faults: Faults, like: str | None, options: Mapping[str, Any]) -> PlannedNode:
    """Adds an agent that copies the group named `like`, with `up`'s options as overrides."""
    _resizable(faults)
    driver, record, warn = faults.driver, faults.record, faults.driver.reporter.warn
    spec = record.parsed_spec()
    single = spec.model_copy(update={"agents": [_group(spec, like, options, warn)]})
    single, hosts = fill_in(single, driver.capabilities(spec)), driver.facts(spec)
    if single.agents[0].count != 1:
        raise InputError("An agent with a shared GPU has only that GPU.", "Add an agent per GPU.")

    reserved = reserved_ports(hosts, single, lambda text: None, include_self=True)
    with claim_ports(single, reserved, (1, 1)) as ports:
        node = plan_agent(spec, record.plan, single.agents[0], hosts[None], ports, warn)
        added = with_auth(Plan((node,)), spec, secret_for(record.plan))
        [node] = with_checked_files(added, warn).nodes
        driver.check(spec, Plan((node,)))
        add_planned_agent(faults, node)
    return node


def add_planned_agent(faults: Faults, agent: PlannedNode) -> None:
    """Adds the agent to the stored plan and starts it. Removes it again if it fails to start."""
    plan = faults.record.plan
    at = len(plan.masters) + len(plan.agents)
    faults.save(replace(faults.record, plan=Plan((*plan.nodes[:at], agent, *plan.nodes[at:]))))
    try:
        resume_queue(faults.record.plan, faults.driver)  # so that it knows the agent's name
        faults.start([agent])
    except BaseException:
        _drop(faults, agent)
        raise


def remove_agent(faults: Faults, agent: PlannedNode) -> None:
    """Removes an agent. The master marks it as gone, so frameworks learn of its tasks at once."""
    _resizable(faults)
    if agent.role != "agent":
        raise InputError(f"{agent.name} is not an agent.", "Only agents can be removed.")
    with closing(faults.leader()) as master:
        if agent_id := faults.agent_id(agent):
            with suppress(RefusedError):  # a master that has restarted may not know it
                master.operator("MARK_AGENT_GONE", {"agent_id": {"value": agent_id}})
    _drop(faults, agent)


def _drop(faults: Faults, agent: PlannedNode) -> None:
    faults.stop(agent, gently=False)
    _resizable(faults).discard(agent)
    rest = tuple(node for node in faults.record.plan.nodes if node.name != agent.name)
    ids = {name: each for name, each in faults.record.last_ids.items() if name != agent.name}
    faults.save(replace(faults.record, plan=Plan(rest), last_ids=ids))
    resume_queue(faults.record.plan, faults.driver)


def _resizable(faults: Faults) -> Resizable:
    """Returns the cluster's driver. Raises InputError if it cannot add and remove agents."""
    if not isinstance(faults.driver, Resizable):
        raise InputError(
            f"The {faults.driver.name} driver cannot add or remove agents one at a time.",
            "Change the number of agents in the spec, and run `meslab up`.",
        )
    return faults.driver


def _group(spec: Spec, like: str | None, options: Mapping[str, Any], warn: Warn) -> AgentGroup:
    groups = {group.name: group for group in spec.agents}
    if like is not None and like not in groups:
        names = ", ".join(map(str, groups))
        raise InputError(f"There is no group {like!r}.", f"The cluster's groups are: {names}.")
    template = groups[like] if like else next(iter(spec.agents), AgentGroup())
    keys: dict[str, Any] = template.model_dump() | {"count": 1, "gpu_devices": [], "discover": None}
    if options.get("resources") is not None and options.get("gpus") is None:
        [group] = load_spec({"agents": keys | {"gpus": None}}, options, warn).agents
        return group if group.given("gpus") else group.model_copy(update={"gpus": template.gpus})
    return load_spec({"agents": keys}, options, warn).agents[0]
