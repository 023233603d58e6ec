"""Counted GPUs on a workstation. nvidia-smi is the stand-in of tests/drivers/docker/toolkit."""

import os
from pathlib import Path

import pytest

import meslab
from meslab.drivers import scripts
from tests.support.cards import CARDS, TOOLKIT
from tests.support.cli import finish, meslab_cli, spawn
from tests.support.observe import eventually
from tests.support.tasks import launched

UUIDS = [card["uuid"] for card in CARDS]


@pytest.fixture(autouse=True)
def _four_cards(monkeypatch, tmp_path):
    source = (TOOLKIT / "nvidia_smi.py").read_text().replace("os.path.exists", "bool")
    source = source.replace("/usr/share/stand-in-cards.json", str(TOOLKIT / "cards.json"))
    (tmp_path / "nvidia-smi").write_text(source)
    (tmp_path / "nvidia-smi").chmod(0o755)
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
