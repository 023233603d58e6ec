"""Clusters that tests share, and that are cleaned between tests."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager

from meslab.api.cluster import Cluster
from meslab.base.errors import MeslabError
from meslab.base.reporter import Reporter
from meslab.lifecycle.faults import faults_of
from meslab.state.store import Record
from meslab.testing import cleanup, snapshots
from meslab.testing.snapshots import Entry, Snapshot

_WORK = ("framework", "job")


class SharedCluster(Cluster):
    def __init__(self, record: Record, reporter: Reporter) -> None:
        super().__init__(record, reporter)
        self._original = record.plan
        self.initial = self._read()
        self.by_fixture: dict[Hashable, Snapshot] = {}
        """What each fixture that outlives a test has created. Cleanup keeps these entries."""

    def _read(self) -> Snapshot:
        _, driver = self._plan_and_driver()
        return snapshots.read_all(self._record, driver, self._original)

    def _leftovers(self, now: Snapshot) -> Snapshot:
        return now - sum(self.by_fixture.values(), self.initial)

    def _lost_fixture_changes(self) -> bool:
        """Returns whether a test undid a fixture's change. Jobs and frameworks may end normally."""
        kept = Counter(e for each in self.by_fixture.values() for e in each if e.kind not in _WORK)
        return bool(kept and kept - self._read())

    def _clean(self) -> None:
        with faults_of(self.name, self._reporter) as faults:
            nodes = snapshots.read_nodes(faults.record, faults.driver, self._original)
            if leftovers := self._leftovers(nodes):
                cleanup.restore_nodes(faults, self._original, leftovers)
            faults.wait_for_working_part([])
            working = faults.working_part()
        if working:
            cleanup.remove_work(working, faults.driver, lambda: self._leftovers(self._read()))


class AttachedCluster(SharedCluster):
    """A cluster that others may be using. Cleanup undoes only changes made through this object."""

    def __init__(self, record: Record, reporter: Reporter) -> None:
        super().__init__(record, reporter)
        self._made: Snapshot = Counter()
        self._reported = self.initial

    def down(self) -> None:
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

    def _clean(self) -> None:
        super()._clean()
        now = self._read()
        self._made &= now
        left = now - sum(self.by_fixture.values(), self._reported)
        self._reported = self._reported + left
        if names := sorted({f"{entry.kind} {entry.name}" for entry in left}):
            self._reporter.warn(
                f"These new items on the cluster {self.name!r} were not removed, since they may be "
                f"somebody else's: {', '.join(names)}"
            )
