"""The result of a check by `verify` or `doctor`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from meslab.base.wording import listed

Outcome = Literal["fail", "warn", "ok", "skip"]

_WORST_FIRST: tuple[Outcome, ...] = ("fail", "warn", "ok", "skip")
_NAMED = 4


@dataclass(frozen=True)
class CheckResult:
    id: str
    status: Outcome
    detail: str
    fix: str = ""


def worst_result(findings: dict[str, CheckResult]) -> CheckResult:
    """Returns the worst of the agents' results, with the names of the agents that had it."""
    worst = min(findings.values(), key=lambda each: _WORST_FIRST.index(each.status))
    agents: dict[str, list[str]] = {}
    for agent, finding in findings.items():
        if finding.status == worst.status:
            agents.setdefault(finding.detail, []).append(agent)
    details = [f"{short_list(names)}: {detail}" for detail, names in agents.items()]
    return CheckResult(worst.id, worst.status, " ".join(details[:_NAMED]), worst.fix)


def short_list(names: Sequence[str]) -> str:
    return listed(names, _NAMED)
