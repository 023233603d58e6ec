"""The cases of `stop` and of a changed spec that are the same on every driver."""

import shutil
import time
from dataclasses import replace
from pathlib import Path

import pexpect
import pytest

import meslab
from meslab.clients.endpoint import Endpoint
from meslab.lifecycle.target import stored_spec_or
from meslab.spec.model import Spec
from meslab.state.store import Store
from tests.support.cli import COMMAND, finish, meslab_cli, spawn
from tests.support.jobs import await_start, gated, starts
from tests.support.observe import eventually, state
from tests.support.recorded import DATA


def test_a_spec_that_is_edited_to_match_node_add_or_remove_is_no_change(start):
    cluster = start(agents=1, gpus=0)
    cluster.add_agent()
    before = cluster.status()
    with pytest.raises(meslab.MeslabError, match="restarts agent-1, agent-2"):
        start(agents=2, gpus=1)
    assert start(agents=2, gpus=0).status() == before
    cluster.node("agent-2").remove()
    assert start(agents=1, gpus=0).status()["agents"] == before["agents"][:1]


@pytest.mark.slow
def test_tasks_and_a_foreground_run_outlast_a_change_of_the_masters_flags(start, name):
    cluster = start(agents=1, quick_faults=True)
    run = spawn("run", "--name", name, *gated("go", "echo done"))
    await_start("go")
    agent = state(cluster.agents[0].url)["start_time"]
    start({"master_flags": {"offer_timeout": "7mins"}}, agents=1, yes=True)
    assert state(cluster.master_url)["flags"]["offer_timeout"] == "7mins"
    assert state(cluster.agents[0].url)["start_time"] == agent
    Path("go").touch()
    assert (finish(run).stdout, starts("go")) == ("done\n", 1)


@pytest.mark.slow
def test_a_stop_costs_a_job_only_its_running_tasks_and_not_its_time_limit(start, name):
    cluster = start(agents=1, gpus=1)
    retried = cluster.submit(gated("first"), gpus=1, retries=1, count=2)
    await_start("first")
    assert cluster.stop() == {"name": name, "ended": [retried.id], "waiting": 1}
    meslab.up(name=name)
    Path("first").touch()
    assert (cluster.wait(retried.id).exit_code, starts("first")) == (0, 3)

    running = cluster.submit(gated("second"), gpus=1)
    await_start("second")
    dependent = cluster.submit("true", after=[running.id])
    limited = cluster.submit("true", gpus=1, timeout=10)
    past_its_limit = time.monotonic() + 11
    assert cluster.stop() == {"name": name, "ended": [running.id, dependent.id], "waiting": 1}
    eventually(lambda: cluster.job(limited.id) and time.monotonic() > past_its_limit)
    meslab.up(name=name)
    assert cluster.wait(limited.id).exit_code == 0


def test_a_stopped_cluster_takes_a_change_and_keeps_its_spec_if_that_fails(start, name):
    cluster = start(agents=2, gpus=2)
    url = cluster.master_url
    cluster.submit("sleep 600", gpus=2, count=2)
    too_large = cluster.submit("true", gpus=2)
    cluster.wait_for_tasks(count=2)
    cluster.stop()
    with pytest.raises(meslab.MeslabError, match=r"undone\. The cluster is stopped"):
        start({"agents": {"flags": {"gc_delay": "soon"}}}, yes=True)
    with pytest.raises(meslab.MeslabError, match=f"hold the waiting job {too_large.id}, which"):
        start(agents=1, gpus=1)
    start(agents=1, gpus=1, yes=True)
    assert (cluster.master_url, [a.resources["gpus"] for a in cluster.agents]) == (url, [1])
    assert cluster.wait(too_large.id, timeout=60).state == "failed"
    assert {path.name for path in (Store(name).folder / "nodes").iterdir()} == {"master", "agent-1"}


def test_up_asks_on_a_terminal_and_an_emptied_file_is_a_change(start, name):
    cluster = start(agents=1, gpus=3)
    assert "already running" in meslab_cli("up", "--name", name, "--yes").stderr
    Path("meslab.yaml").write_text(f"name: {name}")
    terminal = pexpect.spawn(COMMAND[0], [*COMMAND[1:], "up"], timeout=120)
    terminal.expect("gpus: 3 -> 2.*adds agent-2.*No task is running there.*Apply the change")
    terminal.sendline("y")
    terminal.expect(pexpect.EOF)
    assert (terminal.wait(), [agent.resources["gpus"] for agent in cluster.agents]) == (0, [2, 2])


def test_a_change_that_cannot_be_made_in_place_is_refused_even_with_yes(start, name):
    before = start(agents=1).status()
    with pytest.raises(meslab.MeslabError, match=f"(?s)`auth` cannot.*`meslab down --name {name}`"):
        start(agents=1, auth=True, yes=True)
    assert meslab.connect(name).status() == before


def test_up_reactivates_the_agents_of_a_stop_that_was_killed(start, name):
    cluster = start(agents=1)
    [agent] = cluster.agents
    Store(name).write(replace(Store(name).read(), deactivated=[agent.id]))
    master = Endpoint("master", cluster.master_url, login=None)
    master.operator("DEACTIVATE_AGENT", {"agent_id": {"value": agent.id}})
    assert cluster.agents[0].state == "unregistered"
    assert (start(agents=1).agents[0].state, Store(name).read().deactivated) == ("running", [])


@pytest.mark.parametrize(
    ("sample", "counts", "deactivated"),
    [("state.json", [2, 1], 0), ("state-asked.json", [None], 1)],
)
def test_up_without_a_spec_takes_the_stored_one(tmp_path, monkeypatch, sample, counts, deactivated):
    monkeypatch.setenv("MESLAB_HOME", str(tmp_path))
    Store("lab").folder.mkdir(parents=True)
    shutil.copy(DATA / "formats/v1" / sample, Store("lab").folder / "state.json")
    assert [group.count for group in stored_spec_or(Spec(name="lab")).agents] == counts
    assert len(Store("lab").read().deactivated) == deactivated
