"""Works out what `up` is to do. Nothing here starts or changes anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from meslab.drivers.base import Driver
from meslab.drivers.loopback import claim_ports, is_free
from meslab.drivers.registry import choose_automatically, driver_class
from meslab.errors import MeslabError
from meslab.plan.build import build_plan
from meslab.plan.defaults import fill_in
from meslab.plan.model import Node, Plan
from meslab.plan.ports import task_ports
from meslab.spec.difference import differences
from meslab.spec.model import Spec
from meslab.spec.values import Ranges, Warn
from meslab.store import Record, Store, readable_records


@dataclass(frozen=True)
class Intent:
    spec: Spec
    """With its defaults filled in."""
    driver: Driver
    why_this_driver: str | None
    existing: Record | None

    @classmethod
    def of(cls, spec: Spec) -> "Intent":
        existing = Store(spec.name).read()
        name, why = str(spec.driver), None
        if name == "auto":
            name, why = (existing.driver, None) if existing else choose_automatically()
        driver = driver_class(name)(spec.name)
        return cls(fill_in(spec, driver.abilities()), driver, why, existing)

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
                f"Run `meslab down --name {name}` first, or give the new one another --name.",
            )

    @contextmanager
    def plan(self, warn: Warn) -> Iterator[Plan]:
        """Until the block ends, no other `up` takes this plan's ports."""
        if self.existing and not self.changes() and self._can_keep(self.existing.plan):
            yield self.existing.plan
            return
        others = [record.plan for record in readable_records() if record.name != self.spec.name]
        promised = [span for plan in others for span in task_ports(plan).spans]
        promised += [(node.address[1],) * 2 for plan in others for node in plan.nodes]
        with claim_ports(self.spec, Ranges.merged(promised)) as ports:
            plan = build_plan(self.spec, self.driver.facts(), ports, warn)
            self.driver.check(plan)
            yield plan

    def preview(self, warn: Warn) -> Plan:
        with self.plan(warn) as plan:
            return plan

    def missing(self, plan: Plan) -> list[Node]:
        alive = self.driver.running() if self.existing else set()
        return [node for node in plan.nodes if node.name not in alive]

    def _can_keep(self, plan: Plan) -> bool:
        """A wholly stopped cluster is planned anew if its ports are taken or its home has moved."""
        if self.driver.running():
            return True
        at_home = plan.master.flags["work_dir"].startswith(f"{self.driver.facts().nodes_folder}/")
        return at_home and all(is_free(node.address[1]) for node in plan.nodes)
