"""Gives each test its clusters, and cleans up after it."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pytest

from meslab.api.cluster import Cluster, open_cluster
from meslab.base import home
from meslab.base.errors import InputError, MeslabError
from meslab.base.reporter import Reporter
from meslab.lifecycle.reset.snapshots import Snapshot
from meslab.spec.model import Spec
from meslab.testing import marker_options, report
from meslab.testing.marker_options import (
    MarkerOptions,
    check_attached,
    check_keywords,
    overridden,
    spec_for,
)
from meslab.testing.pool import Pool
from meslab.testing.session import SessionState, read_settings
from meslab.testing.shared import AttachedCluster, SharedCluster

_FIXTURE, _WANTS_MARATHON = "mesos_cluster", "_meslab_wants_marathon"
_THE_TEST = "the test"

ClusterSnapshot = tuple[SharedCluster, Snapshot]


class FixtureManager:
    def __init__(self, session: SessionState) -> None:
        self._session, self._settings = session, read_settings(session.config)
        self._reporter = Reporter()
        self._exit_stack = ExitStack()
        self._exit_stack.enter_context(home.pinned())  # tests patch HOME
        self._pool = Pool(self._reporter)
        self._exit_stack.callback(self._pool.close)
        self._specs: dict[str, Spec] = {}
        self._options: MarkerOptions | None = None
        """The options that `mesos_cluster` was set up for. None if it must be set up again."""
        self._cluster: SharedCluster | None = None
        self._attached: AttachedCluster | None = None
        self._older: set[str] = set()
        self._is_dirty = self._has_fixture_leftovers = self._has_kept = False
        self._private: defaultdict[Hashable, list[Cluster]] = defaultdict(list)

    def shared_cluster(self) -> Cluster:
        assert self._session.item
        with self._skip_or_fail_on_error():
            self._options, self._cluster = _options_of(self._session.item), None
            if name := self._settings.attach:
                record = open_cluster(name, self._reporter)._record
                self._attached = self._attached or AttachedCluster(record, self._reporter)
                check_attached(self._options, self._attached, self._settings.root)
            self._pool.release_cards(keep=None)
            self._cluster = self._attached or self._pool.shared(self._spec(self._options))
            self._begin_test()
        return self._cluster

    def private_cluster(self, **options: Any) -> Cluster:
        __tracebackhide__ = True
        with self._skip_or_fail_on_error():
            check_keywords(options)
            self._pool.release_cards(keep=self._cluster)
            cluster = self._pool.start(self._spec(options))
        outer = self._session.outer_fixtures
        self._private[outer[-1] if outer else _THE_TEST].append(cluster)
        return cluster

    def before_test(self, item: pytest.Item) -> None:
        """Tears down `mesos_cluster` and its dependent fixtures if the test needs another spec."""
        if not _uses_shared(item) or not self._session.shared:
            return
        self._clean()  # a plugin may rerun the last test
        options = None
        with suppress(MeslabError):  # the fixture raises the same error, and reports it
            options = _options_of(item)
        if options is None or not self._can_reuse(options):
            definition, request = self._session.shared
            try:
                definition.finish(request)
            finally:
                self._clean()
                self._cluster = None
        self._begin_test()

    def after_test(self, is_last: bool) -> None:
        self._remove_private(_THE_TEST)
        if not is_last or self._attached:
            self._clean()

    def snapshot(self) -> ClusterSnapshot | None:
        # A parametrized fixture ends only when its next value is set up.
        if self._has_fixture_leftovers:
            self._clean()
            self._begin_test()
        with suppress(MeslabError):
            return (self._cluster, self._cluster._read()) if self._cluster else None
        return None

    def record_fixture(self, fixture: Hashable, before: ClusterSnapshot | None) -> None:
        """Records what a fixture created during its setup, so that cleanups do not remove it."""
        self._has_fixture_leftovers = False  # a cleanup now would remove this fixture's work too
        if after := self.snapshot():
            cluster, now = after
            earlier = before[1] if before and before[0] is cluster else cluster.initial
            cluster.by_fixture[fixture] = now - earlier

    def release(self, fixture: Hashable) -> None:
        self._remove_private(fixture)
        if self._cluster and self._cluster.by_fixture.pop(fixture, None):
            self._is_dirty = self._has_fixture_leftovers = True

    def on_failure(self, item: pytest.Item, failure: pytest.TestReport) -> None:
        shared = [self._cluster] if self._cluster and _uses_shared(item) else []
        private = [cluster for each in self._private.values() for cluster in each]
        clusters = [*shared, *private * ("mesos_cluster_factory" in _fixtures_of(item))]
        for cluster in clusters:
            failure.sections += report.sections_for(cluster, self._older)
        own = [cluster for cluster in clusters if cluster is not self._attached]
        if self._settings.keep and own and not self._has_kept:
            self._has_kept = True
            for cluster in own:
                self._pool.forget(cluster.name)
                text = f"To remove the cluster, run `meslab down --name {cluster.name}`."
                failure.sections.append(("meslab kept the cluster", text))
            if self._cluster in own:
                self._options = self._cluster = None

    def close(self) -> None:
        with self._exit_stack:
            if self._attached:
                self._clean()

    def _begin_test(self) -> None:
        if self._cluster:
            self._is_dirty = True
            if not self._cluster._record.faults:
                with suppress(MeslabError):
                    self._older = report.ended_frameworks(self._cluster)

    def _can_reuse(self, options: MarkerOptions) -> bool:
        if options == self._options:
            return True
        with suppress(MeslabError):
            if self._cluster and self._options is not None:
                if self._attached:
                    check_attached(options, self._attached, self._settings.root)
                return bool(self._attached) or self._spec(options) == self._spec(self._options)
        return False

    def _spec(self, options: MarkerOptions) -> Spec:
        if (key := repr(sorted(options.items()))) not in self._specs:
            self._specs[key] = spec_for(options, self._settings, self._pool.prefix, self._reporter)
        return self._specs[key]

    def _clean(self) -> None:
        """Cleans the shared cluster if a test has used it, and replaces it if cleaning fails."""
        cluster, self._is_dirty = self._cluster if self._is_dirty else None, False
        self._has_fixture_leftovers = False
        try:
            if cluster:
                cluster.reset()
                if cluster._lost_fixture_changes():
                    self._options, cluster.was_wiped = None, False  # fixtures are set up again
        except MeslabError as error:
            assert cluster
            self._options = self._cluster = None
            self._pool.remove(cluster.name)
            outcome = "could not be cleaned" if self._attached else "was replaced"
            self._reporter.warn(f"The cluster {cluster.name!r} {outcome}: {error.cause}")

    def _remove_private(self, owner: Hashable) -> None:
        for cluster in self._private.pop(owner, []):
            self._pool.remove(cluster.name)

    @contextmanager
    def _skip_or_fail_on_error(self) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            yield
            return
        except MeslabError as error:
            problem = error
        if isinstance(problem, marker_options.UnmetNeedError) and not self._settings.strict:
            pytest.skip(f"{problem.cause} {problem.fix}".strip())
        pytest.fail(f"meslab: {problem}", pytrace=False)


def _fixtures_of(item: pytest.Item) -> list[str]:
    return list(getattr(item, "fixturenames", []))


def _uses_shared(item: pytest.Item) -> bool:
    return _FIXTURE in _fixtures_of(item) or item.get_closest_marker("meslab") is not None


def _options_of(item: pytest.Item) -> MarkerOptions:
    """Merges a test's markers. Its own marker overrides its class's and module's, key by key."""
    options: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("meslab"))):
        if marker.args:
            raise InputError("The marker meslab takes keywords only, as in meslab(agents=3).")
        options = overridden(options, marker.kwargs)
    check_keywords(options)
    return options | ({"marathon": True} if _WANTS_MARATHON in _fixtures_of(item) else {})
