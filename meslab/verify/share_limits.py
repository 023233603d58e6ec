"""Checks that a task on a shared GPU can allocate within its slot's memory, and not past it."""

from contextlib import closing

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.drivers.interface import Driver
from meslab.plan.container import NODES_FOLDER
from meslab.plan.model import Plan, PlannedNode
from meslab.verify.agent_checks import Probe
from meslab.verify.result import CheckResult

CHECK = "share-limits"
_SUCCESS, _OUT_OF_MEMORY = 0, 2  # CUDA's result codes


def check_share_limits(plan: Plan, driver: Driver, agent: PlannedNode, limit: int) -> CheckResult:
    """Tests an idle agent whose slots have `limit` megabytes each."""
    # A CUDA context counts against the limit too, so the size that must fit is well below it.
    within, past = limit // 4, limit + limit // 8
    fix = f"See `meslab exec {agent.name} -- tail {NODES_FOLDER}/{agent.name}/mps/control.log`."
    try:
        with closing(Probe(plan, driver, agent, 1, [within, past])) as probe:
            problem = _problem(probe.report(), within, past)
    except MeslabError as error:
        problem = error.cause
    if problem:
        return CheckResult(CHECK, "fail", f"Each slot should have {limit} MB. {problem}", fix)
    return CheckResult(CHECK, "ok", f"A task cannot allocate past its {limit} MB of GPU memory.")


def _problem(report: Json, within: int, past: int) -> str | None:
    if "allocations" not in report:
        return "CUDA does not start in a task."
    small, large = report["allocations"]
    if small != _SUCCESS:
        return f"A task that asks for {within} MB gets CUDA's error {small}."
    if large == _SUCCESS:
        return f"A task has allocated {past} MB."
    if large != _OUT_OF_MEMORY:
        return f"A task that asks for {past} MB gets CUDA's error {large}, not 'out of memory'."
    return None
