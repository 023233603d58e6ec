"""Clusters that tests share, and that are cleaned between tests."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager

from meslab.api.cluster import Cluster
from meslab.base.errors import MeslabError
from meslab.base.reporter import Reporter
from meslab.lifecycle.faults import Faults
from meslab.lifecycle.reset.progress import WIPE, Change
from meslab.lifecycle.reset.snapshots import HIDDEN_FRAMEWORK, Entry, Snapshot, read_all
from meslab.lifecycle.reset.steps import undo
from meslab.state.store import Record

_WORK = ("framework", "job")


class SharedCluster(Cluster):
    def __init__(self, record: Record, reporter: Reporter) -> None:
        super().__init__(record, reporter)
        self._original = record.plan
        self.initial = self._read()
        self.by_fixture: dict[Hashable, Snapshot] = {}
        """What each fixture that outlives a test has created. Cleanup keeps these entries."""
        self.was_wiped = False
        """Whether cleanup has restarted the nodes without their state, which fixtures may miss."""

    def _read(self) -> Snapshot:
        _, driver = self._plan_and_driver()
        return read_all(self._record, driver, self._original)

    def _leftovers(self, now: Snapshot) -> Snapshot:
        return now - sum(self.by_fixture.values(), self.initial)

    def _lost_fixture_changes(self) -> bool:
        """Returns whether a test undid a fixture's change. Jobs and frameworks may end normally."""
        made = (entry for each in self.by_fixture.values() for entry in each)
        kept = Counter(e for e in made if e.kind not in _WORK and e != HIDDEN_FRAMEWORK)
        return self.was_wiped or bool(kept and kept - self._read())

    def _reset(self, faults: Faults) -> list[Change]:
        changes = undo(faults, self._original, self._leftovers, may_wipe=True)
        if any(change.kind == WIPE for change in changes):
            self.initial, self.by_fixture, self.was_wiped = self._read(), {}, True
        return changes


class AttachedCluster(SharedCluster):
    """A cluster that others may be using. Cleanup undoes only changes made through this object."""

    def __init__(self, record: Record, reporter: Reporter) -> None:
        super().__init__(record, reporter)
        self._made: Snapshot = Counter()
        self._reported = self.initial

    def down(self, *, yes: bool = False) -> None:
        raise MeslabError(f"Tests do not remove the attached cluster {self.name!r}.")

    @contextmanager
    def _changing(self, subjects: Collection[str] | None = None) -> Iterator[None]:
        def is_ours(entry: Entry) -> bool:
            """Returns whether the test made the entry. Groups never count, as others share them."""
            if subjects is None:
                return entry.kind in ("added", "job") and not entry.name.startswith("run-")
            return entry.name in subjects and entry.kind != "group"

        before = self._read()
        try:
            yield
        finally:
            self._made.update(filter(is_ours, self._read() - before))

    def _leftovers(self, now: Snapshot) -> Snapshot:
        return (now - sum(self.by_fixture.values(), Counter())) & self._made

    def _reset(self, faults: Faults) -> list[Change]:
        changes = undo(faults, self._original, self._leftovers, may_wipe=False)
        now = self._read()
        self._made &= now
        left = now - sum(self.by_fixture.values(), self._reported)
        self._reported = self._reported + left
        if names := sorted({f"{entry.kind} {entry.name}" for entry in left}):
            self._reporter.warn(
                f"These new items on the cluster {self.name!r} were not removed, since they may be "
                f"somebody else's: {', '.join(names)}"
            )
        return changes
