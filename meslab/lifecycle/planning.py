"""Makes the plan for `up`: the stored plan if that is still valid, and otherwise a new plan."""

from collections.abc import Iterator
from contextlib import contextmanager

from meslab.drivers.loopback import can_listen, claim_ports
from meslab.lifecycle.auth import secret_for
from meslab.lifecycle.cards import warn_of_held_cards, with_earlier_cards
from meslab.lifecycle.flag_files import with_checked_files
from meslab.lifecycle.target import Target
from meslab.plan.auth import with_auth
from meslab.plan.build import build_plan
from meslab.plan.facts import HostFacts, Hosts, Ports
from meslab.plan.flags import node_folder
from meslab.plan.model import Plan
from meslab.plan.ports import current_ports, ports_needed
from meslab.spec.values import Warn
from meslab.state.reserved_ports import reserved_ports


def preview(target: Target, warn: Warn) -> Plan:
    """Returns the plan that `up` would use now. Raises InputError if `up` would refuse the spec."""
    if target.capabilities.provisional and not target.capabilities.cards:
        warn(f"this plan assumes no physical GPUs. {target.capabilities.gpu_limit}")
    with plan_with_ports(target, warn) as plan:
        if target.capabilities.holders and not target.running():
            warn_of_held_cards(target.asked, plan, target.capabilities.holders, warn)
        return plan


@contextmanager
def plan_with_ports(target: Target, warn: Warn) -> Iterator[Plan]:
    """Yields the plan. Until the block ends, no other `up` takes its ports."""
    spec, existing = target.spec, target.existing
    if existing and target.keeps_its_hosts():
        yield _plan_on_same_hosts(target, existing.plan, warn)
        return
    stored = existing.plan if existing and not target.changes() else None
    if stored and target.running():
        yield stored
        return
    hosts = target.driver.facts(spec)
    if stored and _still_fits(stored, hosts[None]):
        yield stored
        return
    reserved = reserved_ports(hosts, spec, warn, include_self=False)
    with claim_ports(spec, reserved, ports_needed(spec)) as ports:
        yield _new_plan(target, hosts, ports, warn)


def _new_plan(target: Target, hosts: Hosts, ports: Ports, warn: Warn) -> Plan:
    if target.discovery:
        hosts = target.discovery.added_to(hosts, target.spec, warn)
    if target.existing:
        hosts = with_earlier_cards(hosts, target.existing.plan)
    secret = secret_for(target.existing.plan if target.existing else None)
    plan = with_auth(build_plan(target.spec, hosts, ports, warn), target.spec, secret)
    plan = with_checked_files(plan, warn)
    target.driver.check(target.spec, plan)
    return plan


def _plan_on_same_hosts(target: Target, stored: Plan, warn: Warn) -> Plan:
    """Plans dead agents anew, since a host may be back with other GPUs, or as another instance."""
    changed = bool(target.changes())
    dead = target.nodes_to_start(stored) if target.is_prepared else []
    if not changed and not dead:
        return stored
    hosts = target.driver.facts(target.spec)
    plan = _new_plan(target, hosts, current_ports(stored, target.spec), warn)
    if changed or plan.addresses != stored.addresses:
        return plan
    pairs = zip(stored.nodes, plan.nodes, strict=True)
    return Plan(tuple(new if old in dead and old.role == "agent" else old for old, new in pairs))


def _still_fits(plan: Plan, host: HostFacts) -> bool:
    """Returns whether a wholly stopped cluster can start again on its stored plan.

    It cannot if its ports are taken, its state folder has moved, or it has real GPUs,
    whose device nodes and NVIDIA driver may have changed with a reboot.
    """
    same_folder = plan.master.flags["work_dir"].startswith(
        f"{node_folder(host, plan.master.name)}/"
    )
    has_real_gpus = any(node.cards for node in plan.agents)
    return same_folder and not has_real_gpus and all(map(can_listen, plan.nodes))
