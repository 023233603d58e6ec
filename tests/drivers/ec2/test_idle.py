"""The real watcher on a real master and queue, with a systemctl that only takes notes."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import meslab
from meslab.clients.master import QUEUE_FRAMEWORK
from meslab.drivers.ec2 import idle_watcher
from meslab.drivers.ec2.idle_watcher import Settings, idle_mark
from tests.support.framework import Framework
from tests.support.jobs import await_start, gated
from tests.support.observe import eventually, state

IDLE = 0.5


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def settings_for(cluster):
    def address(url):
        host, port = url.removeprefix("http://").split(":")
        return ["127.0.0.1" if host.endswith(".localhost") else host, int(port)]

    status, login = cluster.status(), cluster._record.plan.login
    # The first master is down, as after a failover.
    masters = {"master-1": ["127.0.0.1", free_port()], "master-2": address(status["master_url"])}
    agents = {each["name"]: address(each["url"]) for each in status["agents"]}
    where = "master-1", "127.0.0.1", free_port()
    return Settings("master-1", IDLE, 0.05, *where, masters, agents, login.text if login else "")


@contextmanager
def watching(settings, *names):
    """Runs a watcher for each name. Yields a function that returns those that have powered off."""
    Path("bin").mkdir(exist_ok=True)
    Path("bin/systemctl").write_text('#!/bin/sh\n: >"$NAME.$1"\n')
    Path("bin/systemctl").chmod(0o755)
    processes = []
    try:
        for name in names:
            Path(name).write_text(json.dumps(settings._replace(name=name)._asdict()))
            # The PATH has nothing else, so that the real systemctl cannot be reached.
            env = {"PATH": str(Path("bin").resolve()), "NAME": name, "http_proxy": "127.0.0.1:9"}
            command = [sys.executable, "-I", "-S", idle_watcher.__file__, name]
            processes.append(subprocess.Popen(command, env=env))
        yield lambda: {each.stem for each in Path().glob("*.poweroff")}
        assert not any(each.poll() for each in processes)
    finally:
        for each in processes:
            each.kill()
            each.wait()


@pytest.fixture(scope="module")
def cluster(embedded):
    with meslab.up(name="idle", driver="embedded", agents=1, auth=True) as cluster:
        yield cluster


def stays_on(powered_off):
    time.sleep(4 * IDLE)
    return not powered_off()


@pytest.mark.slow
def test_every_instance_stops_once_there_is_no_task_and_no_queued_job(cluster):
    settings = settings_for(cluster)
    job = cluster.submit(gated("gate"))
    await_start("gate")
    everyone = {*settings.masters, *settings.agents}
    with watching(settings, *everyone) as powered_off:
        eventually(lambda: idle_watcher._ask_decider(settings) == b"run\n")
        assert stays_on(powered_off)

        # A framework that sits on its offers keeps the next job waiting, so no task is left.
        hoarder = Framework(cluster, "GPU_RESOURCES", principal="meslab")
        hoarder.event("OFFERS")
        queued = cluster.submit(["true"], gpus=1)
        Path("gate").touch()
        cluster.wait(job.id)
        assert stays_on(powered_off)
        assert cluster.job(queued.id).state in ("queued", "waiting")

        hoarder.scheduler.teardown()
        eventually(lambda: powered_off() == everyone)
    assert cluster.job(queued.id).exit_code == 0


def test_a_task_between_two_looks_counts(cluster):
    settings = settings_for(cluster)
    before = eventually(lambda: idle_mark(settings))
    assert idle_mark(settings) == before
    cluster.run(["true"])
    assert eventually(lambda: idle_mark(settings)) != before


def test_another_frameworks_task_counts_and_the_framework_alone_does_not(cluster):
    settings, framework = settings_for(cluster), Framework(cluster, principal="meslab")
    try:
        eventually(lambda: idle_mark(settings))
        framework.launch("sleep 600")
        framework.until("state", "TASK_RUNNING")
        assert idle_mark(settings) is None
        assert idle_watcher._any_agent_has_tasks(settings)
        framework.kill()
        framework.ending()
        eventually(lambda: idle_mark(settings))
    finally:
        framework.scheduler.teardown()


def test_nothing_stops_if_the_master_cannot_be_read(cluster):
    settings = settings_for(cluster)
    eventually(lambda: idle_mark(settings))
    assert idle_mark(settings._replace(masters={"master": ["127.0.0.1", free_port()]})) is None
    with watching(settings._replace(login="meslab:wrong"), "master-1", "agent-1") as powered_off:
        eventually(lambda: idle_watcher._ask_decider(settings) == b"run\n")
        assert stays_on(powered_off)


def test_without_the_decider_only_an_instance_without_a_node_stops(cluster):
    settings = settings_for(cluster)
    settings.agents["spot-1"] = ["127.0.0.1", free_port()]
    with watching(settings, "agent-1", "master-2", "spot-1") as powered_off:
        eventually(powered_off)
        time.sleep(2 * IDLE)
        assert powered_off() == {"spot-1"}


def test_a_queue_that_acls_hide_counts(start):
    acls = {"view_frameworks": [{"principals": {"type": "ANY"}, "users": {"type": "NONE"}}]}
    cluster = start({"master_flags": {"acls": json.dumps(acls)}})
    settings = settings_for(cluster)
    assert idle_mark(settings)
    framework = Framework(cluster, name=QUEUE_FRAMEWORK)
    assert state(cluster.master_url)["frameworks"] == []
    assert idle_mark(settings) is None
    framework.scheduler.teardown()
