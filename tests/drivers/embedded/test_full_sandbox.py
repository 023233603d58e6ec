"""A task whose output does not fit on the disk."""

import subprocess

import pytest

from tests.drivers.embedded.test_dispatcher import dispatched
from tests.drivers.embedded.test_terminal import TERMINAL
from tests.support.engine import unavailable
from tests.support.framework import Framework

FLOOD = "trap '' PIPE HUP; head -c 3000000 /dev/zero; exit 0"


@pytest.fixture(scope="module")
def sandboxes(one_agent, home):
    return home / "clusters" / one_agent.name / "nodes" / one_agent.agents[0].name / "work/slaves"


@pytest.fixture
def framework(one_agent, sandboxes):
    """Its sandboxes are on a file system of 1 MB."""
    framework = Framework(one_agent)
    folder = sandboxes / one_agent.agents[0].id / "frameworks" / framework.scheduler.framework_id
    folder.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder]).returncode:
        unavailable("this needs root, to mount a small disk")
    yield framework
    framework.scheduler.teardown()
    subprocess.run(["umount", "--lazy", "--no-canonicalize", folder], check=True)


@pytest.mark.parametrize(
    "fields",
    [{"command": FLOOD}, {"command": f"exec >&2; {FLOOD}"}, dispatched("probe", FLOOD)],
    ids=["stdout", "stderr", "dispatcher"],
)
def test_lost_output_fails_the_task(framework, fields):
    status = framework.run(**fields)
    assert (status["state"], status["message"]) == (
        "TASK_FAILED",
        "Output could not be stored: No space left on device",
    )


def test_lost_output_of_a_terminal_fails_the_task(framework):
    status = framework.run(FLOOD, container=TERMINAL)
    assert status["state"] == "TASK_FAILED"
    assert "switchboard" in status["message"].lower()  # the executor or the agent notices first
