"""Checks what `up` would do with the spec here: its driver, GPU mode, plan and ports."""

from meslab.base.errors import MeslabError
from meslab.doctor.checks.gpus import local_gpus, toolkit
from meslab.doctor.checks.verdict import Verdict, count, not_applicable, of_error
from meslab.doctor.facts import DryRun, EngineInfo, Facts, NoAnswerError, Smi
from meslab.plan.facts import Capabilities
from meslab.plan.ports import MARATHON_PORT, MESOS_PORT
from meslab.spec.drivers import REMOTE_DRIVERS
from meslab.spec.names import DEFAULT_NAME
from meslab.spec.resource import amount
from meslab.verify.result import short_list

_MODES = {
    "nvidia": "the GPUs are real, and each task can use only its own",
    "virtual": "Mesos schedules and fences GPUs, but CUDA does not run",
    "counted": "Mesos schedules GPUs, but does not fence them",
}
_NO_PLAN = Verdict("skip", "No plan was made.")


def driver(facts: Facts) -> Verdict:
    dry_run = facts.dry_run
    if dry_run is None:
        return not_applicable(facts)
    takes = f"`{'auto' if facts.spec.driver == 'auto' else 'up'}` takes the {facts.driver} driver."
    if isinstance(dry_run, NoAnswerError) and facts.driver not in REMOTE_DRIVERS:
        if facts.engine_in_use:  # the engine answers, so only the detection of GPUs is slow
            return Verdict("ok", takes)
        known = takes if facts.driver else "The driver that `auto` takes is not known."
        return Verdict("warn", f"{known} {dry_run.cause}", dry_run.fix)
    if isinstance(dry_run, MeslabError):
        return of_error("fail", dry_run)
    # The vm driver looks for Lima only when it is about to use it.
    lima_counts = facts.driver == "vm" and not isinstance(facts.lima, NoAnswerError)
    lima_error = facts.lima if lima_counts and isinstance(facts.lima, MeslabError) else None
    if not (error := dry_run.driver_error or lima_error):
        # If `auto` passed over Docker, the check `engine` has the reason and its fix.
        why = "See `engine` for why." if isinstance(facts.engine, MeslabError) else dry_run.why
        return Verdict("ok", f"{takes} {why}" if dry_run.why else takes)
    for check, other in ("engine", facts.engine), ("lima", facts.lima), ("aws", facts.aws):
        if isinstance(other, MeslabError) and (other.cause == error.cause or check == "aws"):
            return Verdict("fail", f"{takes} meslab cannot use that driver.", f"See `{check}`.")
    return Verdict("fail", f"{takes} {error.cause}", error.fix)


def gpu_mode(facts: Facts) -> Verdict:
    capabilities, engine = facts.capabilities, facts.engine_in_use
    if engine and (
        capabilities.provisional if capabilities else isinstance(facts.dry_run, NoAnswerError)
    ):
        return _expected_mode(facts, engine)
    if not capabilities:
        return Verdict("skip", "meslab's driver did not report its GPU modes.")
    limit = capabilities.gpu_limit
    if capabilities.driver == "embedded":
        limit = "The docker driver, on a Docker engine, fences GPUs."
        if "nvidia" in capabilities.gpu_modes:
            limit += " So does `--gpu-mode nvidia` on this driver."
    return _mode("`auto` takes", capabilities, limit)


def _expected_mode(facts: Facts, engine: EngineInfo) -> Verdict:
    """Predicts the GPU mode when no container has tested for GPUs."""
    if not engine.shares_our_kernel or not isinstance(facts.smi, Smi):
        modes = (each.gpu_modes[0] for each in (engine.with_gpus, engine.without_gpus))
        return Verdict("warn", "`auto` takes {} with real GPUs, and {} without.".format(*modes))
    usable = local_gpus(facts) and toolkit(facts).status not in ("warn", "fail")
    capabilities = engine.with_gpus if usable else engine.without_gpus
    limit = capabilities.gpu_limit.strip() or ("" if usable else "The GPU checks below say why.")
    return _mode("`auto` is expected to take", capabilities, limit)


def _mode(takes: str, capabilities: Capabilities, limit: str) -> Verdict:
    mode = capabilities.gpu_modes[0]
    detail = f"{takes} the GPU mode {mode}" + (f": {_MODES[mode]}." if mode in _MODES else ".")
    return Verdict("ok" if mode == "nvidia" and not limit else "warn", detail, limit)


def spec(facts: Facts) -> Verdict:
    dry_run = facts.dry_run
    if not isinstance(dry_run, DryRun) or not dry_run.capabilities:
        return _NO_PLAN
    if dry_run.spec_error:
        return of_error("fail", dry_run.spec_error)
    if dry_run.changes:
        detail = f"The cluster was started with another spec: {short_list(dry_run.changes)}."
        return Verdict("warn", detail, "`meslab up` offers to apply this spec.")
    if not dry_run.plan:
        return Verdict("ok", "meslab's driver can give what the spec asks for.")
    agents = dry_run.plan.agents
    gpus = sum(amount(node.resources, "gpus") for node in agents)
    detail = f"`up` would start {count(len(agents), 'agent')}, with {count(gpus, 'GPU')} in all."
    warnings = [f"{each[0].upper()}{each[1:].rstrip('.')}." for each in dry_run.warnings]
    fix = "" if gpus else "Ask for GPUs with --gpus, or with 'gpus' in the spec."
    return Verdict("warn" if warnings or not gpus else "ok", " ".join([detail, *warnings]), fix)


def ports(facts: Facts) -> Verdict:
    dry_run = facts.dry_run
    if facts.driver in REMOTE_DRIVERS:
        return not_applicable(facts)
    if not isinstance(dry_run, DryRun) or not (plan := dry_run.plan):
        return Verdict("skip", "The cluster already has its ports.") if facts.cluster else _NO_PLAN
    if busy := dry_run.busy_ports:
        return Verdict(
            "warn",
            f"The spec offers tasks the ports {busy}, which other programs hold.",
            "Offer other ports. `lsof -i :PORT` names the program. On a Mac, 5000 and 7000 are "
            "AirPlay Receiver's.",
        )
    usual = [("The master", plan.master, MESOS_PORT), ("Marathon", plan.marathon, MARATHON_PORT)]
    moved = [
        f"{name} would be on port {node.address[1]}, since {port} is taken."
        for name, node, port in usual
        if node and node.address[1] != port and facts.spec.name == DEFAULT_NAME
    ]
    if moved:
        return Verdict("warn", " ".join(moved), "Take the addresses from `meslab env`.")
    return Verdict("ok", f"The master would be on port {plan.master.address[1]}.")
