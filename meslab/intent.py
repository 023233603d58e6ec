"""Works out what `up` is to do. Nothing here starts or changes a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from meslab.drivers.base import Driver
from meslab.drivers.loopback import claim_ports, is_free
from meslab.drivers.registry import choose_automatically, driver_class
from meslab.errors import MeslabError
from meslab.plan.build import build_plan
from meslab.plan.defaults import fill_in
from meslab.plan.facts import Abilities, EngineFacts, HostFacts
from meslab.plan.flags import node_folder
from meslab.plan.model import Node, Plan
from meslab.plan.ports import named_ports, task_ports
from meslab.reporter import Reporter
from meslab.spec.difference import differences
from meslab.spec.model import Spec
from meslab.spec.values import Ranges, Warn
from meslab.store import Record, Store, readable_records


@dataclass(frozen=True)
class Intent:
    spec: Spec
    """With its defaults filled in."""
    driver: Driver
    abilities: Abilities
    why_this_driver: str | None
    existing: Record | None
    asked: Spec

    @classmethod
    def of(cls, spec: Spec, preparing: Reporter | None = None) -> "Intent":
        """Given a reporter, it prepares a driver that cannot otherwise tell what its host has."""
        existing, why = Store(spec.name).read(), None
        if spec.driver == "auto" and not existing:
            driver, why = choose_automatically(spec)
        else:
            name = existing.driver if existing and spec.driver == "auto" else spec.driver
            driver = driver_class(name)(spec.name)
        if existing and spec.marathon is None:  # left open, as the driver may be
            spec = spec.model_copy(update={"marathon": existing.spec["marathon"]})
        if preparing and driver.abilities(spec).provisional:
            driver.prepare(spec.model_copy(update={"marathon": False}), preparing)
        abilities = driver.abilities(spec)
        return cls(fill_in(spec, abilities), driver, abilities, why, existing, spec)

    def prepared(self, reporter: Reporter) -> "Intent":
        """The driver may find that it cannot have all that it expected to."""
        self.driver.prepare(self.asked, reporter)
        abilities = self.driver.abilities(self.asked)
        return replace(self, spec=fill_in(self.asked, abilities), abilities=abilities)

    def changes(self) -> list[str]:
        """How the spec differs from that of the cluster that has its name."""
        return (
            differences(Spec.model_validate(self.existing.spec), self.spec) if self.existing else []
        )

    def check_no_changes(self) -> None:
        if changes := self.changes():
            name = self.spec.name
            raise MeslabError(
                f"The cluster {name!r} exists with another spec, and was left as it is:\n"
                + "\n".join(f"  {change}" for change in changes),
                "To keep it, give `up` the options that it was started with. To replace it, run "
                f"`meslab down --name {name}` first. Another --name starts one beside it.",
            )

    @contextmanager
    def plan(self, warn: Warn) -> Iterator[Plan]:
        """Until the block ends, no other `up` takes this plan's ports."""
        kept = self.existing.plan if self.existing and not self.changes() else None
        if kept and self.driver.running():
            yield kept
            return
        host = self.driver.facts(self.spec)
        if kept and _fits_still(kept, host):
            yield kept
            return
        with claim_ports(self.spec, self._promised_ports(host, warn)) as ports:
            plan = build_plan(self.spec, host, ports, warn)
            self.driver.check(plan)
            yield plan

    def preview(self, warn: Warn) -> Plan:
        if self.abilities.provisional and not self.abilities.cards:
            warn(f"this plan assumes no cards. {self.abilities.gpu_limit}")
        with self.plan(warn) as plan:
            return plan

    def missing(self, plan: Plan) -> list[Node]:
        alive = self.driver.running() if self.existing else set()
        return [node for node in plan.nodes if node.name not in alive]

    def _promised_ports(self, host: HostFacts, warn: Warn) -> Ranges:
        spans = list(host.nodes.taken_ports.spans) if isinstance(host.nodes, EngineFacts) else []
        for other in readable_records():
            if other.name != self.spec.name:
                spans += task_ports(other.plan).spans
                spans += [(node.address[1],) * 2 for node in other.plan.nodes]
                if both := task_ports(other.plan) & named_ports(self.spec):
                    warn(f"the cluster {other.name!r} offers the ports {both} as well")
        return Ranges.merged(spans)


def _fits_still(plan: Plan, host: HostFacts) -> bool:
    """A wholly stopped cluster is planned anew if its ports are taken or its home has moved.

    So is one on cards, whose devices and driver may have changed with a reboot.
    """
    at_home = plan.master.flags["work_dir"].startswith(f"{node_folder(host, plan.master.name)}/")
    on_cards = any(node.container and node.container.cards for node in plan.nodes)
    return at_home and not on_cards and all(is_free(node.address[1]) for node in plan.nodes)
