"""The state that the steps of one reset share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from meslab.lifecycle.faults import Faults
from meslab.lifecycle.reset.snapshots import Snapshot, read_all
from meslab.plan.model import Plan

WIPE = "cluster"
"""The kind of the change in which all nodes were started again without their state."""


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    message: str


@dataclass(frozen=True)
class Reset:
    faults: Faults
    original: Plan
    """The nodes that the cluster is to have."""
    unwanted: Callable[[Snapshot], Snapshot]
    changes: list[Change] = field(default_factory=list)

    def leftovers(self) -> Snapshot:
        """Reads the cluster, and returns what is still to be undone."""
        return self.unwanted(read_all(self.faults.record, self.faults.driver, self.original))

    def record_change(self, kind: str, name: str, message: str) -> None:
        if (change := Change(kind, name, message)) not in self.changes:
            self.changes.append(change)
