"""Makes the plan for a compose file, even on a machine that has no Docker engine."""

from meslab.base.errors import DriverDownError, InputError
from meslab.base.reporter import Reporter
from meslab.drivers.engine.marathon_image import default_marathon
from meslab.drivers.engine.node_image import default_base
from meslab.lifecycle.auth import secret_for
from meslab.lifecycle.flag_files import with_checked_files
from meslab.lifecycle.planning import preview
from meslab.lifecycle.target import resolve
from meslab.plan.auth import with_auth
from meslab.plan.build import build_plan
from meslab.plan.defaults import fill_in
from meslab.plan.facts import Capabilities, HostFacts
from meslab.plan.model import Plan
from meslab.plan.ports import first_ports
from meslab.spec.model import Spec
from meslab.spec.values import Warn

_ANY_HOST = HostFacts(4, 8192, None, privileged=True)


def compose_plan(spec: Spec, reporter: Reporter) -> Plan:
    if spec.driver not in ("auto", "docker"):
        raise InputError(f"A compose file is for the docker driver, not {spec.driver}.")
    spec = spec.model_copy(update={"driver": "docker"})
    try:
        return preview(resolve(spec), reporter.warn)
    except DriverDownError as error:
        reporter.note(f"{error.cause} The file assumes a host with 4 cpus, 8 GB and no real GPUs.")
        return plan_for_any_host(spec, reporter.warn)


def plan_for_any_host(spec: Spec, warn: Warn) -> Plan:
    capabilities = Capabilities(
        driver="docker",
        gpu_modes=("virtual", "counted"),
        marathon=True,
        many_masters=True,
        alternative="",
        gpu_limit="Finding physical GPUs needs a Docker engine.",
        base_image=default_base(),
        marathon_image=default_marathon(),
    )
    spec = fill_in(spec, capabilities)
    if any(group.discover for group in spec.agents):
        warn("the file lacks what the `discover` scripts would find on a host")
    plan = build_plan(spec, {None: _ANY_HOST}, first_ports(spec), warn)
    return with_checked_files(with_auth(plan, spec, secret_for(None)), warn)
