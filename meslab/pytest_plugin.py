"""The pytest plugin. Every pytest run loads it, so most of testing/ is imported on first use."""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

import pytest

from meslab.testing.session import SessionState

if TYPE_CHECKING:
    from meslab.api.cluster import Cluster
    from meslab.testing.manager import FixtureManager
    from meslab.testing.marathon import MarathonClient

_OPTIONS = {
    "driver": "where clusters run: auto, docker, vm, embedded or ssh",
    "spec": "a meslab.yaml that each cluster starts from",
    "attach": "the name of a running cluster to use, instead of starting clusters",
}
_SWITCHES = {
    "keep": "keep the clusters of the first test that fails",
    "strict": "fail, instead of skipping, a test whose needs the host cannot meet",
}

_SESSION = pytest.StashKey[SessionState]()
_MANAGER = pytest.StashKey["FixtureManager"]()


def _manager(config: pytest.Config) -> "FixtureManager | None":
    """Returns the manager, or None until a test has asked for a cluster."""
    return config.stash.get(_MANAGER, None)


def _started_manager(config: pytest.Config) -> "FixtureManager":
    if _MANAGER not in config.stash:
        from meslab.testing.manager import FixtureManager

        config.stash[_MANAGER] = FixtureManager(config.stash[_SESSION])
        config.add_cleanup(config.stash[_MANAGER].close)
    return config.stash[_MANAGER]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("meslab", "Mesos clusters")
    for key, text in _OPTIONS.items():
        group.addoption(f"--meslab-{key}", metavar=key.upper().replace("ATTACH", "NAME"), help=text)
        parser.addini(f"meslab_{key}", text)
    for key, text in _SWITCHES.items():
        group.addoption(f"--meslab-{key}", action="store_true", help=text)
        parser.addini(f"meslab_{key}", text, type="bool")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_SESSION] = SessionState(config)
    config.addinivalue_line(
        "markers",
        "meslab(agents, gpus, master_flags, flags, ..., marathon, cards, fenced): any keys of "
        "meslab.yaml for the test's mesos_cluster, and what the test needs from the host.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    item.config.stash[_SESSION].item = item
    if manager := _manager(item.config):
        manager.before_test(item)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: "pytest.FixtureDef[Any]", request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    session = request.config.stash.get(_SESSION, None)
    if not session or fixturedef.scope == "function":
        return (yield)
    if fixturedef.argname == "mesos_cluster" and fixturedef.func.__module__ == __name__:
        session.shared = fixturedef, request
        return (yield)
    before = manager.snapshot() if (manager := _manager(request.config)) else None
    session.outer_fixtures.append(fixturedef)
    try:
        return (yield)
    finally:
        session.outer_fixtures.pop()
        if manager := _manager(request.config):
            manager.record_fixture(fixturedef, before)


def pytest_fixture_post_finalizer(
    fixturedef: "pytest.FixtureDef[Any]", request: pytest.FixtureRequest
) -> None:
    if manager := _manager(request.config):
        manager.release(fixturedef)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and (manager := _manager(item.config)):
        manager.on_failure(item, report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(
    item: pytest.Item, nextitem: pytest.Item | None
) -> Generator[None, None, None]:
    try:
        return (yield)
    finally:
        if manager := _manager(item.config):
            manager.after_test(is_last=nextitem is None)


@pytest.fixture(scope="session")
def mesos_cluster(pytestconfig: pytest.Config) -> "Cluster":
    """Returns a shared Mesos cluster that is cleaned between tests. See the marker `meslab`."""
    return _started_manager(pytestconfig).shared_cluster()


@pytest.fixture(scope="session")
def mesos_cluster_factory(pytestconfig: pytest.Config) -> "Callable[..., Cluster]":
    """Returns a function that starts a cluster for one test or fixture, from marker keywords."""
    return _started_manager(pytestconfig).private_cluster


@pytest.fixture(scope="session")
def _meslab_wants_marathon() -> None:
    """Distinguishes this plugin's `marathon` from any other fixture of that name."""


@pytest.fixture(scope="session")
def marathon(mesos_cluster: "Cluster", _meslab_wants_marathon: None) -> "MarathonClient":
    """Returns a Marathon client. `mesos_cluster` runs Marathon only for tests that ask for it."""
    from meslab.testing.marathon import MarathonClient

    return MarathonClient(mesos_cluster)
