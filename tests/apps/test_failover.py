"""Three masters. This needs a base with ZooKeeper, and a Mesos that uses it, as Clusterd does."""

from pathlib import Path

import pytest

import meslab
from tests.apps.test_apps import app, states
from tests.support.cli import finish, meslab_cli, spawn
from tests.support.engine import container
from tests.support.observe import eventually, tasks

OPTIONS = {"name": "quorum", "masters": 3, "agents": 1, "gpus": 3, "gpu_mode": "virtual"}


@pytest.fixture(scope="module")
def started(real_marathon):
    with meslab.up(**OPTIONS):
        yield


@pytest.fixture
def cluster(started):
    return meslab.up(**OPTIONS)  # which restarts what the last test killed


def masters(cluster):
    return {each["name"]: each["state"] for each in cluster.status()["masters"]}


def kill_leader(cluster):
    [leader] = [name for name, state in masters(cluster).items() if state == "leading"]
    container(cluster.name, leader).kill()
    return leader


def test_status_run_and_apps_carry_on(cluster):
    assert sorted(masters(cluster).values()) == ["leading", "standby", "standby"]
    cluster.deploy(app("steady", gpus=1))
    [before], old_url = tasks(cluster.master_url), cluster.master_url
    dead = kill_leader(cluster)
    assert cluster.run(["true"], gpus=1).exit_code == 0
    status = cluster.status()
    assert (status["state"], status["master_state"]) == ("degraded", "running")
    assert (masters(cluster)[dead], status["master_url"] != old_url) == ("stopped", True)
    eventually(lambda: cluster.status()["marathon_state"] == "running", 120)
    assert [task["id"] for task in tasks(cluster.master_url)] == [before["id"]]
    cluster.deploy(app("later"))
    assert states(cluster) == {"/later": ("running", 1), "/steady": ("running", 1)}
    assert "Elected as the leading master" in meslab_cli("logs", "--name", cluster.name).stdout
    for each in "later", "steady":
        cluster.undeploy(each)


def test_a_run_under_way_carries_on(cluster):
    script = "echo begun; until [ -e release ]; do sleep 0.1; done; echo ended; exit 7"
    options = "--name", cluster.name, "--gpus", 2, "--count", 2, "--workdir", "."
    run = spawn("run", *options, "sh", "-c", script)
    assert run.stdout.readline() == "begun\n"
    kill_leader(cluster)
    Path("release").touch()  # so that one task ends while there is no leader
    assert finish(run, 7).stdout == "ended\nbegun\nended\n"


def test_without_a_quorum_commands_fail_and_up_mends_it(cluster):
    standby = next(name for name, state in masters(cluster).items() if state == "standby")
    container(cluster.name, standby).kill()
    kill_leader(cluster)  # which, left alive, would go on until it next wrote to the registry
    eventually(lambda: cluster.status()["master_state"] != "running", 120)
    meslab_cli("run", "--name", cluster.name, "true", expect=1)
    assert meslab.up(**OPTIONS).run(["true"]).exit_code == 0


def test_start_and_resume_each_mean_their_own_kind_of_master(cluster):
    cluster.node("master-1").kill()
    cluster.node("master-2").pause()
    assert "master-2" in meslab_cli("node", "resume", "master", "--name", cluster.name).stderr
    assert "master-1" in meslab_cli("node", "start", "master", "--name", cluster.name).stderr
