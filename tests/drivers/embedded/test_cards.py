"""Counted GPUs on a workstation. nvidia-smi is the stand-in of tests/drivers/docker/toolkit."""

import os
from pathlib import Path

import pytest

import meslab
from meslab.base.reporter import Reporter
from meslab.drivers import scripts
from meslab.lifecycle.down import remove_cluster
from tests.support.cards import CARDS, install_nvidia_smi
from tests.support.cli import finish, meslab_cli, spawn
from tests.support.observe import eventually
from tests.support.tasks import launched

UUIDS = [card["uuid"] for card in CARDS]


@pytest.fixture(autouse=True)
def _four_cards(monkeypatch, tmp_path):
    install_nvidia_smi(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


def test_each_task_is_shown_its_own_cards_and_one_without_gpus_none(start):
    cluster = start({"agents": [{"gpus": 3}, {"name": "small", "share": 2}]})
    script = "echo $CUDA_VISIBLE_DEVICES; sleep 600"
    runs = [spawn("run", "--name", cluster.name, "--gpus", 1, "sh", "-c", script) for _ in range(5)]
    assert sorted(run.stdout.readline().strip() for run in runs) == [*UUIDS, UUIDS[3]]
    for run in runs:
        run.terminate()
        finish(run, 143)
    assert cluster.run("echo $CUDA_VISIBLE_DEVICES", gpus=3).stdout == ",".join(UUIDS[:3]) + "\n"
    assert cluster.run('echo "[${CUDA_VISIBLE_DEVICES-unset}]"').stdout == "[]\n"
    picked = cluster.run(["true"], gpus=1, constraints={"gpu_model": "NVIDIA A100-SXM4-40GB"})
    assert picked.agent == "small-1"


def test_top_shows_each_card_with_its_holder_and_its_figures(start):
    cluster = start({"agents": [{"gpus": 3}, {"name": "small", "share": 2}]})
    run = spawn(
        *("run", "--name", cluster.name, "--gpus", 3),
        *("sh", "-c", "echo $CUDA_VISIBLE_DEVICES; sleep 600"),
    )
    assert run.stdout.readline().strip() == ",".join(UUIDS[:3])
    keys = "card", "slot", "state", "utilization", "memory_used", "memory_total"
    assert [tuple(row[key] for key in keys) for row in cluster.top()["gpus"]] == [
        (UUIDS[0], None, "held", 87, 9120, 15_360),
        (UUIDS[1], None, "held", 0, 3, 15_360),
        (UUIDS[2], None, "held", 42, 20_480, 40_960),
        (UUIDS[3], 0, "free", None, 37, 40_960),
        (UUIDS[3], 1, "free", None, 37, 40_960),
    ]
    line = meslab_cli("top", "--name", cluster.name).stdout.splitlines()[3]
    assert line.split()[:5] == ["agent-1", "GPU-aaaaaaaa", "held", "87%", "9120/15360"]
    run.terminate()
    finish(run, 143)
    # This framework takes a GPU without its name, so it may be using any card.
    with launched(cluster, cluster.agents[0], {"command": {"value": "sleep 600"}}, gpus=1):
        eventually(lambda: cluster.top()["gpus"][0]["state"] == "held")
        rows = [(row["card"], row["state"], row["utilization"]) for row in cluster.top()["gpus"]]
    assert rows[:3] == [(None, "held", None), (None, "free", None), (None, "free", None)]


def test_a_script_that_hangs_stops_up_with_its_output(start, monkeypatch):
    monkeypatch.setattr(scripts, "MAX_WAIT", 1)
    Path("find").write_text("#!/bin/sh\necho probing; sleep 600")
    with pytest.raises(meslab.MeslabError, match=r"did not end within.*\n  probing"):
        start({"agents": {"discover": "find"}})


def test_a_group_can_be_kept_off_the_cards(start):
    agents = start({"agents": {"cards": False}}).agents
    assert [(each.resources["gpus"], each.cards) for each in agents] == [(2, 0)] * 2


@pytest.fixture
def second(name):
    yield f"{name}-second"
    remove_cluster(f"{name}-second", Reporter())


def visible(cluster, gpus):
    return cluster.run('echo "${CUDA_VISIBLE_DEVICES-all}"', gpus=gpus).stdout.strip()


def test_two_clusters_that_start_at_once_get_different_cards(embedded, name, second):
    ups = [spawn("up", "--driver", "embedded", "--gpus", 2, "--name", n) for n in (name, second)]
    for process in ups:
        finish(process)
    cards = sorted(visible(meslab.connect(each), 2) for each in (name, second))
    assert cards == [",".join(UUIDS[:2]), ",".join(UUIDS[2:])]


def test_a_cluster_without_free_cards_says_who_has_them_and_shows_its_tasks_none(start, second):
    first = start()
    holders = f"The cluster '{first.name}' of the user .* holds the cards 0, 1, 2, 3"
    with pytest.warns(meslab.MeslabWarning, match=f"gets GPUs without cards. {holders}"):
        cluster = meslab.up(name=second, driver="embedded")
    assert visible(cluster, 1) == ""
    with launched(first, first.agents[0], {"command": {"value": "env"}}, gpus=1) as task:
        assert task.says("CUDA_VISIBLE_DEVICES") == ",".join(UUIDS)


def test_a_stopped_agent_frees_its_cards_and_cannot_take_them_from_another(start, second):
    first = start({"agents": {"count": 2, "gpus": 2}})
    first.agents[0].stop()
    with pytest.raises(meslab.InputError, match=r"not free\. The cluster .* holds the card 3\."):
        meslab.up({"agents": {"gpu_devices": [0, 3]}}, name=second, driver="embedded")
    with pytest.warns(meslab.MeslabWarning, match="takes only free cards"):
        cluster = meslab.up(name=second, driver="embedded")
    assert visible(cluster, 2) == ",".join(UUIDS[:2])
    refusal = f"agent-1 cannot start without its cards. The cluster '{second}'"
    with pytest.raises(meslab.MeslabError, match=refusal):
        first.agents[0].start()
    cluster.down()
    first.agents[0].start()
    assert first.status()["state"] == "running"
