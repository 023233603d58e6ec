"""Real cards, as far as a stand-in for NVIDIA's software can show. See toolkit/README.md."""

import json
import os
import stat
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import meslab
from tests.support.cards import CARDS, DEVICES, TOOLKIT, build_driver
from tests.support.cli import meslab_cli, meslab_json
from tests.support.engine import container, made_for, restart_engine

# The lab's usual engine is too old for CDI.
WAYS = ["runtime", "request", *(["cdi"] if os.environ.get("MESLAB_LAB_HAS_CDI") else [])]


@pytest.fixture(scope="module")
def driver_files(lab, tmp_path_factory):
    """A host with four cards and their driver, but no toolkit."""
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("this host has a real driver")
    out = tmp_path_factory.mktemp("driver")
    build_driver(out)
    for name, minor in DEVICES.items():
        os.mknod(f"/dev/{name}", stat.S_IFCHR | 0o666, os.makedev(195, minor))
    yield out
    for name in DEVICES:
        os.unlink(f"/dev/{name}")


@contextmanager
def installed(way, driver_files, folder):
    def program(name, *words):
        (folder / name).write_text(
            f'#!/bin/sh\nPATH={os.environ["PATH"]} exec {" ".join(map(str, words))} "$@"\n'
        )
        (folder / name).chmod(0o755)
        return folder / name

    hook = program(
        "nvidia-container-runtime-hook", sys.executable, TOOLKIT / "hook.py", driver_files
    )
    if way == "runtime":
        runtime = program("runtime", sys.executable, TOOLKIT / "runtime.py", hook)
        restart_engine("--add-runtime", f"nvidia={runtime}")
    elif way == "request":
        restart_engine(path=folder)
    else:
        (folder / "cdi").mkdir()
        (folder / "cdi/nvidia.json").write_text(json.dumps(cdi_spec(driver_files)))
        (folder / "daemon.json").write_text('{"features": {"cdi": true}}')
        restart_engine("--config-file", folder / "daemon.json", "--cdi-spec-dir", folder / "cdi")
    try:
        yield way
    finally:
        restart_engine()


def cdi_spec(driver_files):
    def edits(*names):
        return {"deviceNodes": [{"path": f"/dev/{name}"} for name in names]}

    names = [f"nvidia{card['minor']}" for card in CARDS]
    devices = [{"name": str(i), "containerEdits": edits(name)} for i, name in enumerate(names)]
    mounts = [
        {"hostPath": str(path), "containerPath": f"/{path.relative_to(driver_files)}"}
        | {"options": ["ro", "bind"]}
        for path in driver_files.rglob("*")
        if path.is_file()
    ]
    ldconfig = ["chroot", ".", "/sbin/ldconfig"]
    hooks = [{"hookName": "createContainer", "path": "/usr/sbin/chroot", "args": ldconfig}]
    return {
        **{"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu"},
        "devices": [*devices, {"name": "all", "containerEdits": edits(*names)}],
        "containerEdits": edits("nvidiactl", "nvidia-uvm") | {"mounts": mounts, "hooks": hooks},
    }


def devices_of(cluster, node):
    return cluster.exec(node, "echo /dev/nvidia[0-9]*").stdout.replace("/dev/nvidia", "").split()


def test_cards_without_the_toolkit_get_the_fix(driver_files, name):
    fix = "Install nvidia-container-toolkit"
    assert (
        fix
        in meslab_cli(
            "up", "--no-marathon", "--name", name, "--gpu-mode", "nvidia", expect=2
        ).stderr
    )
    assert made_for(name) == []
    result = meslab_cli("up", "--no-marathon", "--name", name, "--agents", 1)
    assert fix in result.stderr
    assert "virtual (no card)" in result.stdout


@pytest.fixture(scope="class", params=WAYS)
def way(request, driver_files, tmp_path_factory):
    with installed(request.param, driver_files, tmp_path_factory.mktemp("toolkit")) as way:
        yield way


class TestWithTheToolkit:
    def test_the_default_is_one_agent_with_every_card(self, way, name, image):
        cluster = meslab.up(marathon=False, name=name)
        [agent] = cluster.agents
        assert (agent.gpu_mode, agent.fenced, agent.resources["gpus"]) == ("nvidia", True, 4)
        assert {check["status"] for check in cluster.verify()["checks"][:-1]} == {"ok"}
        settings = container(name, "agent-1").attrs["HostConfig"]
        asked = settings["Runtime"], *(each["Driver"] for each in settings["DeviceRequests"] or [])
        assert (
            asked == {"runtime": ("nvidia",), "request": ("runc", ""), "cdi": ("runc", "cdi")}[way]
        )
        script = "/opt/meslab/bin/meslab-gpus; ls /usr/local/nvidia/lib64"
        report, *libraries = cluster.run(script, gpus=3, image=image).stdout.splitlines()
        assert json.loads(report)["cuda"] == 3
        assert libraries == ["libcuda.so.1", "libnvidia-ml.so.1", "libnvidia-nvvm.so.4"]

    def test_each_agent_has_exactly_its_cards(self, way, name):
        groups = [
            {"name": "rest", "gpus": 1},
            {"name": "big", "count": 2, "gpu_devices": [3, CARDS[2]["uuid"]]},
            {"name": "virtual", "gpus": 1, "gpu_mode": "virtual"},
        ]
        cluster = meslab.up({"agents": groups}, marathon=False, name=name)
        devices = [devices_of(cluster, agent.name) for agent in cluster.agents]
        assert devices == [["302"], ["301"], ["303"], ["1000"]]
        assert cluster.agents[1].attributes == {
            **{"gpu_model": "NVIDIA_A100-SXM4-40GB", "gpu_memory": 40_960},
            **{"gpu_driver": "550.54.14", "gpu_mode": "nvidia"},
        }
        keys = "card", "real", "uuid", "utilization", "memory_used"
        assert [tuple(row[key] for key in keys) for row in cluster.top()["gpus"]] == [
            ("/dev/nvidia302", True, CARDS[0]["uuid"], 87, 9120),
            ("/dev/nvidia301", True, CARDS[3]["uuid"], None, 37),
            ("/dev/nvidia303", True, CARDS[2]["uuid"], 42, 20_480),
            ("/dev/nvidia1000", False, None, None, None),
        ]

    def test_a_counted_agent_that_has_nvml_starts(self, way, name):
        cluster = meslab.up(marathon=False, name=name, agents=1, gpus=1, gpu_mode="counted")
        assert CARDS[0]["uuid"] in cluster.exec("agent-1", "nvidia-smi").stdout
        assert cluster.run(["true"], gpus=1).exit_code == 0

    def test_more_cards_than_there_are(self, way, name):
        message = meslab_cli(
            "up", "--no-marathon", "--name", name, "--agents", 2, "--gpus", 3, expect=2
        ).stderr
        assert "ask for 6 cards in all, and the host has 4" in message
        assert meslab_json("ls", "--name", name) == []

    def test_compose_asks_for_the_same_cards(self, way, name, compose):
        Path("meslab.yaml").write_text("agents: {gpu_devices: '1,2'}")
        meslab_cli("render", "compose", "--no-marathon", "--name", name, "--output", "out")
        try:
            compose("up", "--detach")
            report = compose("exec", "-T", "agent-1", "nvidia-smi")
        finally:
            compose("down", "--volumes", "--timeout", "0")
        assert [card["uuid"] in report for card in CARDS] == [False, True, True, False]

    def test_jobs_on_a_shared_card_open_it_and_no_other(self, way, name, image):
        groups = [{"name": "whole", "gpus": 2}, {"name": "small", "share": 3}]
        cluster = meslab.up({"agents": groups}, marathon=False, name=name)
        shapes = [(each.gpu_mode, each.resources["gpus"], each.cards) for each in cluster.agents]
        assert shapes == [("nvidia", 2, 2), ("shared", 3, 1), ("shared", 3, 1)]
        assert {check["status"] for check in cluster.verify()["checks"][:-1]} == {"ok"}
        slots = [(row["card"], row["slot"], row["utilization"]) for row in cluster.top()["gpus"]]
        assert slots[2:5] == [("/dev/nvidia303", slot, 42) for slot in range(3)]
        script = "/opt/meslab/bin/meslab-gpus; echo $LD_LIBRARY_PATH"
        small = {"gpus": 1, "constraints": {"gpu_shared": True, "gpu_model": "NVIDIA A100*"}}
        for within in None, image:
            result = cluster.run(script, image=within, **small)
            report, libraries = result.stdout.splitlines()
            minor = CARDS[int(result.agent[-1]) + 1]["minor"]
            assert json.loads(report) == {"opens": [f"/dev/nvidia{minor}"], "cuda": 1}
            assert "meslab/virtual" not in libraries
