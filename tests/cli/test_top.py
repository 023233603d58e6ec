"""The view of `meslab top`."""

import os
import threading

import pexpect
import pytest

from meslab.cli.top import screen_lines
from meslab.top import gpus
from meslab.top.monitor import Snapshot
from meslab.top.poller import Poller
from meslab.top.waiting import Waiter
from tests.support.cli import COMMAND, meslab_cli
from tests.support.framework import RESOURCES, Framework
from tests.support.tasks import scalar


def test_the_live_view_follows_the_cluster_and_restores_the_terminal(start):
    cluster = start(agents=1, gpus=1)
    view = pexpect.spawn(
        *(COMMAND[0], [*COMMAND[1:], "top", "--name", cluster.name]),
        **{"env": os.environ | {"TERM": "xterm"}, "dimensions": (24, 120), "encoding": "utf-8"},
    )
    view.expect_exact("0 held, 1 free")
    labels = {"meslab.job": "job-9", "meslab.user": "ada", "meslab.label": "[red]a\n\x1b[2J"}
    framework = Framework(cluster, "GPU_RESOURCES", name="meslab-run")
    framework.launch(
        "sleep 600",
        resources=[*RESOURCES, scalar("gpus", 1)],
        labels={"labels": [{"key": key, "value": value} for key, value in labels.items()]},
    )
    view.expect(r"held .*meslab-run +job-9 +ada +\[red\]a \\x1b\[2J +probe")
    view.sendintr()
    view.expect(pexpect.EOF)
    view.close()
    assert view.exitstatus == 130
    shows_cursor, leaves_screen = "\x1b[?25h", "\x1b[?1049l"
    assert shows_cursor in view.before
    assert leaves_screen in view.before


def test_agents_that_cannot_answer_get_a_row_each(start, monkeypatch):
    cluster = start(agents=3, gpus=1)
    cluster.node("agent-1").pause()
    lines = meslab_cli("top", "--name", cluster.name).stdout.splitlines()
    assert lines[3].split() == ["agent-1", "-", "paused"]
    cluster.node("agent-2").cut()  # which here suspends its daemon
    monkeypatch.setattr(gpus, "_HTTP_SECONDS", 3)
    assert [row["state"] for row in cluster.top()["gpus"]] == ["paused", "unreachable", "free"]


def test_long_lists_end_with_a_count():
    rows = [gpus.GpuRow("agent-1", "free", "counted", fenced=False, real=False)] * 30
    waiting = [Waiter("job", f"job-{number}", "queued", 1, None) for number in range(1, 26)]
    lines = screen_lines("default", Snapshot(rows, waiting, []), height=24)
    assert len(lines) == 24
    assert sum(line.startswith("agent-1") for line in lines) == 7
    assert lines[10].startswith("... and 23 more.")
    assert lines[-2].split() == ["job-10", "queued", "1"]
    assert lines[-1].startswith("... and 15 more.")


def test_a_call_that_hangs_is_not_repeated_and_its_last_result_expires():
    calls, release = [], threading.Event()

    def read():
        calls.append(len(calls))
        return release.wait() if calls[1:] else "first"

    poller = Poller(read, timeout=600, brief_wait=0)
    assert poller.result() == "first"
    hanging = poller.start()
    assert poller.start() is hanging
    assert poller.result() == "first"
    poller._timeout = 0
    with pytest.raises(TimeoutError):
        poller.result()
    release.set()
    assert (hanging.result(), poller.result(), calls) == (True, True, [0, 1])
