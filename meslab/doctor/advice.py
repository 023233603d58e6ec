"""Adds doctor's relevant findings to an error of `up`."""

import re
from collections.abc import Iterable

from meslab.base.errors import DriverDownError, MeslabError
from meslab.spec.model import Spec
from meslab.verify.result import CheckResult

_GPU_SUBJECT = r"nvidia|nvml|cuda"
# A check's warning is added only if the error's text matches the check's subject.
_SUBJECTS = {
    "engine": r"docker|engine",
    "cgroups": r"cgroup",
    "privileges": r"not permitted|permission denied",
    "memory": r"memory|killed|died|not ready",
    "disk": r"space|died|disk|pull|build|download",
}


def with_findings(error: MeslabError, spec: Spec) -> MeslabError:
    """Returns the error with findings added.

    It waits no longer for an answer than `doctor` does by default, and starts no container.
    """
    if spec.has_remote_hosts:  # the nodes do not run on this machine
        return error
    try:
        from meslab.doctor.gather.all_facts import gather_local, local_max_wait
        from meslab.doctor.report import findings

        return amended(error, findings(gather_local(spec, local_max_wait(spec))))
    except Exception:
        return error


def amended(error: MeslabError, findings: Iterable[CheckResult]) -> MeslabError:
    lines = [
        f"  {each.id}: {each.detail} {each.fix}".rstrip()
        for each in findings
        if _is_relevant(each, error) and not _is_repeated(each, error)
    ]
    if not lines:
        return error
    # Subclasses have constructors of their own, so the copy is made without one.
    copy = type(error).__new__(type(error))
    vars(copy).update(vars(error))
    copy.fix = "\n".join([*filter(None, [error.fix]), "`meslab doctor` also finds:", *lines])
    copy.args, copy.__cause__ = (copy.cause, copy.fix), error.__cause__
    return copy.with_traceback(error.__traceback__)


def _is_relevant(finding: CheckResult, error: MeslabError) -> bool:
    from meslab.doctor.report import GPU_CHECKS

    subject = _GPU_SUBJECT if finding.id in GPU_CHECKS else _SUBJECTS.get(finding.id)
    mentioned = bool(subject and re.search(subject, str(error), re.I))
    return finding.status == "fail" or (finding.status == "warn" and mentioned)


def _is_repeated(finding: CheckResult, error: MeslabError) -> bool:
    if finding.id == "engine" and isinstance(error, DriverDownError):
        return True  # though perhaps in other words, since `up` waits longer
    text, first_sentence = str(error), finding.detail.partition(". ")[0]
    return first_sentence in text or bool(finding.fix and finding.fix in text)
