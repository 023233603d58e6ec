"""Checks with real tasks and a Marathon app that a running cluster does what its plan says."""

import secrets
from contextlib import closing, suppress

from meslab.apps.definition import load_definitions
from meslab.apps.deploy import deploy, undeploy
from meslab.apps.marathon_context import MarathonContext, marathon_context
from meslab.base.errors import RESTART_HINT, MeslabError
from meslab.base.reporter import Reporter
from meslab.clients.leader import Leader
from meslab.clients.master import RegisteredAgent, registered_agents
from meslab.drivers.interface import Driver
from meslab.jobs.placement import capacity
from meslab.plan.model import Plan, PlannedNode
from meslab.plan.share_limits import slot_memory
from meslab.spec.resource import first_difference
from meslab.verify import share_limits
from meslab.verify.agent_checks import check_reports, probe_agent
from meslab.verify.result import CheckResult, worst_result

_TASK_CHECKS = ("tasks", "gpu-fencing", "no-gpu-task", "queueing", "cuda")
_DEPLOY_MAX_WAIT = 90.0


def verify(plan: Plan, driver: Driver, reporter: Reporter) -> list[CheckResult]:
    task_checks = [*_TASK_CHECKS, *[share_limits.CHECK] * any(map(slot_memory, plan.agents))]
    try:
        registered = _registered(plan, driver)
    except MeslabError as error:
        checks = *task_checks, "marathon"
        skipped = (CheckResult(check, "skip", "There is no master.") for check in checks)
        return [CheckResult("resources", "fail", error.cause, error.fix), *skipped]
    found: dict[str, dict[str, CheckResult]] = {each: {} for each in ("resources", *task_checks)}
    with reporter.activity("Trying each agent with tasks.") as show:
        for node in plan.agents:
            show(node.name)
            for finding in _check_agent(plan, driver, node, registered.get(node.name)):
                found[finding.id][node.name] = finding
    findings = [
        worst_result(by_agent)
        if by_agent
        else CheckResult(check, "skip", "No agent could be tested.")
        for check, by_agent in found.items()
    ]
    return [*findings, _check_marathon(plan, driver)]


def _registered(plan: Plan, driver: Driver) -> dict[str, RegisteredAgent]:
    alive = driver.running()
    with closing(Leader(plan, alive, driver.url)) as master:
        agents = registered_agents(master)
    found = ((node.name, agents.get(node.address)) for node in plan.agents if node.name in alive)
    return {name: agent for name, agent in found if agent and agent.active}


def _check_agent(
    plan: Plan, driver: Driver, node: PlannedNode, agent: RegisteredAgent | None
) -> list[CheckResult]:
    if agent is None:
        detail = "The agent is not registered with the master."
        return [CheckResult("resources", "fail", detail, RESTART_HINT)]
    if difference := first_difference(node.resources, agent.total):
        fix = "See the agent's log."
        resources = CheckResult("resources", "fail", f"The agent has {difference}.", fix)
    else:
        resources = CheckResult("resources", "ok", "Resources are as planned.")
    amounts = capacity(agent.total, agent.used)
    if amounts.free != amounts.total or not amounts.total["cpus"] or not amounts.total["mem"]:
        detail = "The agent is in use or wholly reserved, so it was not tested."
        fix = "Verify when the agent is idle, and has unreserved cpus and memory."
        return [resources, CheckResult("tasks", "warn", detail, fix)]
    try:
        findings = check_reports(node, probe_agent(plan, driver, node, int(amounts.total["gpus"])))
    except MeslabError as error:
        findings = [CheckResult("tasks", "fail", error.cause, f"See `meslab logs {node.name}`.")]
    if amounts.total["gpus"] and (limit := slot_memory(node)):
        findings.append(share_limits.check_share_limits(plan, driver, node, limit))
    if amounts.reserved["gpus"] and not amounts.total["gpus"]:
        detail = "The agent's GPUs are all reserved for roles, so none was tested."
        findings.append(CheckResult("gpu-fencing", "warn", detail, "Leave a GPU unreserved."))
    return [resources, *findings]


def _check_marathon(plan: Plan, driver: Driver) -> CheckResult:
    if not plan.marathon:
        return CheckResult("marathon", "skip", "This cluster has no Marathon.")
    try:
        with marathon_context(plan, driver) as context:
            return _deploy_test_app(context)
    except MeslabError as error:
        return CheckResult("marathon", "fail", error.cause, "See `meslab logs marathon`.")


def _deploy_test_app(context: MarathonContext) -> CheckResult:
    app_id = f"meslab-verify-{secrets.token_hex(3)}"
    app = {"id": app_id, "cmd": "sleep 600", "cpus": 0.01, "mem": 32}
    free = [agent.capacity().free for agent in context.agents.refresh()]
    fitting = [each for each in free if each["cpus"] >= 0.01 and each["mem"] >= 32]
    if not fitting:
        fix = "Verify when an agent has free cpus and memory."
        return CheckResult("marathon", "warn", "No agent has room for an app.", fix)
    gpus = int(any(each["gpus"] >= 1 for each in fitting))
    try:
        deploy(context, load_definitions(app | {"gpus": gpus}), Reporter(), True, _DEPLOY_MAX_WAIT)
    finally:
        with suppress(MeslabError):
            undeploy(context, app_id)
    detail = f"Marathon runs an app {'with' if gpus else 'without'} a GPU."
    return CheckResult("marathon", "ok", detail)
