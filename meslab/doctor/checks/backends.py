"""Checks what the drivers run nodes on: the Docker engine, Lima and AWS."""

from meslab.base.errors import MeslabError
from meslab.doctor.checks.verdict import Verdict, no_engine, not_applicable, of_error, of_sentences
from meslab.doctor.facts import EngineAbsentError, Facts, Machine, NoAnswerError
from meslab.drivers.engine.requirements import too_old
from meslab.drivers.optional import CloudAccount
from meslab.plan.services import PUBLISHED_BASE
from meslab.spec.model import Spec

_ASK_FOR_QUOTA = (
    'In the Service Quotas console, ask for more "Running On-Demand G and VT instances" '
    "(L-DB2E81BA) in that region."
)
_SMALLEST_GPU_INSTANCE_VCPUS = 4


def engine(facts: Facts) -> Verdict:
    found = facts.engine
    if found is None:
        return not_applicable(facts)
    if isinstance(found, MeslabError):
        detail, fix = _explain(facts, found)
        return Verdict("fail" if facts.driver == "docker" else "warn", detail, fix)
    name = "Podman" if found.is_podman else "Version"
    detail = f"{name} {found.version} answers at {found.address}, on {found.system}."
    if problem := too_old(found.version, found.is_podman):
        return Verdict("warn", detail, f"{problem} Upgrade the engine.")
    return Verdict("ok", detail)


def _explain(facts: Facts, error: MeslabError) -> tuple[str, str]:
    installed = isinstance(facts.machine, Machine) and "dockerd" in facts.machine.programs
    if isinstance(error, EngineAbsentError) and installed and error.fix.startswith("Install"):
        return (
            f"{error.cause} Docker is installed here.",
            "Start Docker with `sudo systemctl start docker`. If Docker is running, check "
            "DOCKER_HOST and `docker context ls`.",
        )
    if isinstance(error, NoAnswerError):
        return error.cause, f"Restart the engine if `docker info` hangs too. {error.fix}"
    return error.cause, error.fix


def privileges(facts: Facts) -> Verdict:
    if not (found := facts.engine_in_use):
        return no_engine(facts)
    if found.grants_root:
        return Verdict("ok", "The engine's containers can make devices and filter them.")
    effect = "On this engine, GPUs are only counted, and tasks cannot have images."
    return of_sentences("warn", f"{found.with_gpus.gpu_limit} {effect}")


def cgroups(facts: Facts) -> Verdict:
    if not (found := facts.engine_in_use):
        return no_engine(facts)
    if not found.grants_root:
        return Verdict("skip", "Agents on this engine use no cgroups.")
    detail = f"The engine's host has cgroup v{found.cgroup_version}"
    if not found.limits_memory:
        return Verdict(
            "fail",
            f"{detail}, without the memory controller that agents need.",
            "Add `cgroup_enable=memory` to that host's kernel command line, and reboot the host.",
        )
    base = facts.spec.images.base or found.without_gpus.base_image
    if found.cgroup_version == 2 and base != PUBLISHED_BASE:
        return Verdict(
            "warn",
            f"{detail}, on which agents die if {base} has Apache's own Mesos.",
            "Use a base image with Clusterd, such as the default.",
        )
    return Verdict("ok", f"{detail}.")


def lima(facts: Facts) -> Verdict:
    found = facts.lima
    if found is None or (isinstance(found, MeslabError) and facts.driver not in ("vm", None)):
        return not_applicable(facts)
    if isinstance(found, MeslabError):
        certain = facts.driver == "vm" and not isinstance(found, NoAnswerError)
        return of_error("fail" if certain else "warn", found)
    if facts.driver == "vm" and facts.capabilities and facts.capabilities.provisional:
        detail = f"The engine in meslab's VM, which is {found.machine_state}, does not answer."
        return Verdict("warn", detail, "`meslab up` restarts the VM.")
    state = f"is {found.machine_state}" if found.machine_state else "does not exist yet"
    return Verdict("ok", f"Lima {found.version} is installed, and meslab's VM {state}.")


def aws(facts: Facts) -> Verdict:
    if facts.aws is None:
        return not_applicable(facts)
    if isinstance(facts.aws, MeslabError):
        return of_error("fail", facts.aws)
    return Verdict("ok", f"You are {facts.aws.identity}, in {facts.aws.region}.")


def quota(facts: Facts) -> Verdict:
    if not isinstance(account := facts.aws, CloudAccount):
        return Verdict("skip", "AWS credentials are needed.") if account else not_applicable(facts)
    if account.gpu_vcpu_quota is None:
        fix = "Grant the permission servicequotas:GetServiceQuota. `up` works without it."
        return Verdict("warn", "The quota for GPU instances could not be read.", fix)
    detail = f"On-demand G instances may have {account.gpu_vcpu_quota:g} vCPUs in {account.region}."
    if account.gpu_vcpu_quota >= _SMALLEST_GPU_INSTANCE_VCPUS:
        return Verdict("ok", detail)
    return Verdict("fail" if _needs_the_quota(facts.spec) else "warn", detail, _ASK_FOR_QUOTA)


def _needs_the_quota(spec: Spec) -> bool:
    """Returns whether the spec uses on-demand G instances. Other kinds have separate quotas."""
    settings = spec.ec2.model_dump()
    return not settings.get("spot") and any(
        (group.instance_type or settings.get("agent_type") or "g").startswith("g")
        for group in spec.agents
        if group.gpus != 0 and group.gpu_mode != "virtual"
    )
