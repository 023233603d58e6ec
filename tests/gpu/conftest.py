"""The fixtures for real cards, and the rows for docs/tested.md."""

import platform
from collections import Counter, defaultdict

import pytest

from tests.gpu.host import Host, local_cards
from tests.support.engine import client

_outcomes = defaultdict(dict)  # as {what it ran on: {check: its worst report}}


@pytest.fixture(scope="session")
def cards():
    """Even CI may skip for want of a card."""
    return local_cards().cards if local_cards() else pytest.skip("nvidia-smi shows no card")


@pytest.fixture(
    scope="session", params=["embedded", pytest.param("docker", marks=pytest.mark.docker)]
)
def host(request, cards):
    return Host(request.getfixturevalue(request.param))


def pytest_runtest_logreport(report):
    path, _, test = report.nodeid.partition("::")
    if "tests/gpu/" not in path or not local_cards():
        return
    check, _, driver = test.rpartition("::")[2].removesuffix("]").partition("[")
    known = _outcomes[driver].get(check)
    if not known or known.passed or report.failed:
        _outcomes[driver][check] = report


def pytest_terminal_summary(terminalreporter):
    if _outcomes:
        terminalreporter.section("rows for docs/tested.md")
    for driver, reports in _outcomes.items():
        terminalreporter.line(f"| {_setting(driver, reports)} | {_results(reports)} |")


def _setting(driver, reports):
    nvidia = local_cards()
    models = Counter(card.model for card in nvidia.cards)
    parts = [f"{number} x {model}" for model, number in models.items()]
    parts += [f"NVIDIA's driver {nvidia.driver_version}"]
    parts += [f"Linux {platform.release()} on {platform.machine()}", f"the {driver} driver"]
    if driver == "docker" and any(each.passed for each in reports.values()):
        info = client().info()
        parts += [f"engine {info['ServerVersion']}", f"cgroup v{info.get('CgroupVersion', 1)}"]
    return ", ".join(parts)


def _results(reports):
    groups = defaultdict(list)
    for check, report in reports.items():
        heading = "Passed" if report.passed else "**Failed**"
        if report.skipped:
            reason = " ".join(report.longrepr[2].removeprefix("Skipped: ").split())
            heading = f"Not run ({reason.removesuffix('.').replace('|', '/')})"
        groups[heading].append(check.removeprefix("test_").replace("_", " "))
    lists = (f"{heading}: {'; '.join(checks)}." for heading, checks in groups.items())
    return " ".join(["`tests/gpu`.", *lists])
