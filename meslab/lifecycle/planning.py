"""Makes the plan for `up`: the stored plan if that is still valid, and otherwise a new plan."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from meslab.base.errors import MeslabError
from meslab.drivers.loopback import can_listen, claim_ports
from meslab.drivers.optional import Billed
from meslab.drivers.registry import open_driver
from meslab.lifecycle.auth import secret_for
from meslab.lifecycle.cards import warn_of_held_cards, with_earlier_cards
from meslab.lifecycle.flag_files import with_checked_files
from meslab.lifecycle.target import Target
from meslab.plan.auth import with_auth
from meslab.plan.build import build_plan
from meslab.plan.changes import NodeChanges, node_changes
from meslab.plan.earlier import Earlier
from meslab.plan.facts import HostFacts, Hosts, Ports
from meslab.plan.flags import node_folder
from meslab.plan.model import Plan
from meslab.plan.ports import all_ports, ports_needed
from meslab.spec.values import Ranges, Warn
from meslab.state.reserved_ports import reserved_ports


def preview(target: Target, warn: Warn) -> Plan:
    """Returns the plan that `up` would use now. Raises InputError if `up` would refuse the spec."""
    if target.capabilities.provisional and not target.capabilities.cards:
        warn(f"this plan assumes no physical GPUs. {target.capabilities.gpu_limit}")
    with plan_with_ports(target, warn) as plan:
        if target.capabilities.holders and not target.running():
            warn_of_held_cards(target.asked, plan, target.capabilities.holders, warn)
        return plan


def expected_changes(target: Target, expected: Plan) -> NodeChanges:
    """Returns what the previewed plan would change in the existing cluster."""
    assert target.existing
    if isinstance(target.driver, Billed):
        # Its facts are predictions until `prepare`, so the stored spec is planned on such too.
        with suppress(MeslabError):
            spec = target.existing.asked_spec() or target.existing.parsed_spec()
            driver = open_driver(target.driver.name, spec.name)
            as_it_is = Target(spec, driver, driver.capabilities(spec), target.existing)
            with _planned_again(as_it_is, driver.facts(spec), lambda repeated: None) as before:
                return target.node_changes(expected, before)
    return target.node_changes(expected)


@contextmanager
def plan_with_ports(target: Target, warn: Warn) -> Iterator[Plan]:
    """Yields the plan. Until the block ends, no other `up` takes its ports."""
    spec, existing = target.spec, target.existing
    stored = existing.plan if existing and not target.why_not_in_place() else None
    is_changed = bool(target.changes())
    if stored and not is_changed and spec.has_remote_hosts:
        yield _plan_on_same_hosts(target, stored, warn)
        return
    is_in_place = bool(stored and (spec.has_remote_hosts or target.running()))
    if stored and is_in_place and not is_changed:
        yield stored
        return
    hosts = target.driver.facts(spec)
    if not stored or not (is_in_place or _can_start_in_place(stored, hosts[None])):
        reserved = reserved_ports(hosts, spec, warn, include_self=False)
        with claim_ports(spec, reserved, ports_needed(spec)) as ports:
            yield _new_plan(target, hosts, ports, warn)
    elif is_changed or any(node.cards for node in stored.agents):
        # The device nodes of real GPUs, and the NVIDIA driver, may have changed with a reboot.
        with _planned_again(target, hosts, warn) as plan:
            yield plan if is_changed or _has_other_gpus(stored, plan, hosts[None]) else stored
    else:
        yield stored


def _new_plan(
    target: Target, hosts: Hosts, ports: Ports, warn: Warn, earlier: Earlier | None = None
) -> Plan:
    if target.discovery:
        hosts = target.discovery.added_to(hosts, target.spec, warn)
    if target.existing:
        hosts = with_earlier_cards(hosts, target.existing.plan)
    secret = secret_for(target.existing.plan if target.existing else None)
    plan = with_auth(build_plan(target.spec, hosts, ports, warn, earlier), target.spec, secret)
    plan = with_checked_files(plan, warn)
    target.driver.check(target.spec, plan)
    return plan


@contextmanager
def _planned_again(target: Target, hosts: Hosts, warn: Warn) -> Iterator[Plan]:
    """Yields a plan in which the existing nodes keep their ports, GPUs and default sizes."""
    assert target.existing
    spec, earlier = target.spec, Earlier(target.existing.parsed_spec(), target.existing.plan)
    others = reserved_ports(hosts, spec, warn, include_self=False)
    reserved = Ranges.merged([*others.spans, *all_ports(earlier.plan.nodes).spans])
    with claim_ports(spec, reserved, earlier.ports_needed(spec)) as further:
        yield _new_plan(target, hosts, earlier.ports(spec, further), warn, earlier)


def _plan_on_same_hosts(target: Target, stored: Plan, warn: Warn) -> Plan:
    """Plans dead agents anew, since a host may be back with other GPUs, or as another instance."""
    if not (dead := target.nodes_to_start(stored) if target.is_prepared else []):
        return stored
    with _planned_again(target, target.driver.facts(target.spec), warn) as plan:
        if plan.addresses != stored.addresses:
            return plan
        pairs = zip(stored.nodes, plan.nodes, strict=True)
        return Plan(tuple(b if a in dead and a.role == "agent" else a for a, b in pairs))


def _can_start_in_place(plan: Plan, host: HostFacts) -> bool:
    """Returns whether a wholly stopped cluster still has its ports and its state folder."""
    same_folder = plan.master.flags["work_dir"].startswith(
        f"{node_folder(host, plan.master.name)}/"
    )
    return same_folder and all(map(can_listen, plan.nodes))


def _has_other_gpus(stored: Plan, plan: Plan, host: HostFacts) -> bool:
    """Returns whether the stored plan, with any agents of `node add`, no longer suits the host."""
    cards = host.nvidia.cards if host.nvidia else ()
    names = {name for card in cards for name in (card.handle, card.uuid)}
    is_missing = any(card not in names for node in stored.agents for card in node.cards)
    return is_missing or bool(node_changes(stored, plan).restarted)
