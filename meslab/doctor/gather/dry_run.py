"""Runs the steps of `up --dry-run`, and keeps the result of each."""

from dataclasses import replace

from meslab.base.errors import MeslabError
from meslab.doctor.facts import DryRun
from meslab.doctor.gather.timed_call import as_meslab_error
from meslab.drivers.loopback import is_free_everywhere
from meslab.drivers.registry import choose_driver
from meslab.lifecycle.planning import plan_with_ports
from meslab.lifecycle.target import Target
from meslab.plan.ports import named_ports
from meslab.spec.model import Spec
from meslab.spec.values import Ranges
from meslab.state.store import Record

_LAST_PORT = 65_535
_FIRST_UNPRIVILEGED_PORT = 1024


def dry_run(spec: Spec, existing: Record | None) -> DryRun | MeslabError:
    """Returns each step's result, up to the first failure. An existing cluster needs no plan."""
    so_far = None if spec.driver == "auto" else DryRun(spec.driver)
    try:
        driver, why = choose_driver(spec)
        so_far = DryRun(driver.name, why or None)
        capabilities = driver.capabilities(spec)
        if capabilities.obstacle:
            raise capabilities.obstacle
    except Exception as error:
        failure = as_meslab_error(error)
        return replace(so_far, driver_error=failure) if so_far else failure
    so_far = replace(so_far, capabilities=capabilities)
    try:
        return _with_plan(so_far, Target(spec, driver, capabilities, existing))
    except Exception as error:
        return replace(so_far, spec_error=as_meslab_error(error))


def _with_plan(so_far: DryRun, target: Target) -> DryRun:
    changes = tuple(target.changes())  # also raises if the driver cannot meet the spec
    if target.existing or target.spec.has_remote_hosts:
        return replace(so_far, changes=changes)
    warnings: list[str] = []
    with plan_with_ports(target, warnings.append) as plan:
        return replace(so_far, plan=plan, warnings=tuple(warnings), busy_ports=_busy(target.asked))


def _busy(spec: Spec) -> Ranges:
    """Returns the spec's task ports that are in use. Ports that need root are not tried."""
    tried = named_ports(spec) & Ranges(((_FIRST_UNPRIVILEGED_PORT, _LAST_PORT),))
    ports = (port for first, last in tried.spans for port in range(first, last + 1))
    return Ranges.merged((port, port) for port in ports if not is_free_everywhere(port))
