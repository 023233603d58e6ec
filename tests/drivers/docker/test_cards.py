"""Real cards, as far as NVIDIA's toolkit on a made-up driver shows. See toolkit/README.md."""

import json
import os
import re
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import meslab
from meslab.drivers.engine.connection import Engine, chosen_engine
from tests.drivers.docker.toolkit.installation import generate_cdi_file, installed
from tests.support.cards import CARDS, DEVICES, build_driver
from tests.support.cli import meslab_cli, meslab_json
from tests.support.engine import CHECKOUT, container, made_for, python_image
from tests.support.observe import eventually
from tests.support.tasks import launched

# The lab's usual engine is too old for CDI.
WAYS = ["runtime", "request", *(["cdi"] if os.environ.get("MESLAB_LAB_HAS_CDI") else [])]
PROBE = "/opt/meslab/bin/meslab-gpus"


def make_device(name, minor):
    Path("/dev", name).unlink(missing_ok=True)
    os.mknod(f"/dev/{name}", stat.S_IFCHR, os.makedev(195, minor))
    os.chmod(f"/dev/{name}", 0o666)


@pytest.fixture(scope="module")
def driver_files(lab, tmp_path_factory):
    """A host with four cards and their driver, but no toolkit."""
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("this host has a real driver")
    if Engine(chosen_engine()).is_podman:
        pytest.skip("these tests register the toolkit with options that only dockerd has")
    out = tmp_path_factory.mktemp("driver")
    build_driver(out)
    (out / "dev").symlink_to("/dev")  # the toolkit looks for devices beside the driver's files
    for name, minor in DEVICES.items():
        make_device(name, minor)
    yield out
    for name in DEVICES:
        os.unlink(f"/dev/{name}")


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
    listed = meslab.connect(name).run(["/usr/bin/nvidia-smi", "-L"], gpus=1).stdout
    assert listed.count("meslab virtual GPU") == 1


def test_a_cdi_file_that_is_out_of_date_gets_the_fix(driver_files, name, tmp_path):
    def refusal():
        with pytest.raises(meslab.InputError, match="nvidia-ctk cdi generate") as raised:
            meslab.up(marathon=False, name=name, gpu_mode="nvidia")
        return str(raised.value)

    with installed("runtime", driver_files, tmp_path, mode="cdi"):
        make_device("nvidia-uvm", 297)  # its number changes when the driver is loaded again
        try:
            generate_cdi_file(tmp_path, driver_files)
        finally:
            make_device("nvidia-uvm", DEVICES["nvidia-uvm"])
        assert "but CUDA fails with error 999" in refusal()
        generate_cdi_file(tmp_path, driver_files)
        assert meslab_json("render", "plan", "--no-marathon", "--gpu-mode", "nvidia")["nodes"]
        file = tmp_path / "cdi/nvidia.yaml"
        file.write_text(file.read_text().replace("550.54.14", "535.183.01"))
        assert ".so.535.183.01, which its host lacks" in refusal()


class TestWithTheRuntime:
    """What does not depend on the way in which the engine hands out cards."""

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _toolkit(cls, driver_files, tmp_path_factory):
        with installed("runtime", driver_files, tmp_path_factory.mktemp("toolkit")):
            yield

    def test_the_limits_of_a_slot_reach_every_kind_of_task(self, name, image):
        spec = {"agents": {"gpus": 1, "share": 4, "share_limits": True}}
        with pytest.warns(meslab.MeslabWarning, match="never been tried on a real card"):
            cluster = meslab.up(spec, marathon=False, name=name)
        allocate = [PROBE, "3840", "3841"]
        for options in {}, {"image": image}, {"image": image, "workdir": ".", "mem": 256}:
            report = json.loads(cluster.run(allocate, gpus=1, **options).stdout)
            assert report["allocations"] == [0, 2]
        task = {"command": {"value": f"{' '.join(allocate)} >/tmp/report; sleep 600"}}
        with launched(cluster, cluster.agents[0], task, gpus=1):
            eventually(lambda: "[0, 2]" in cluster.exec("agent-1", "cat /tmp/report || :").stdout)

        def verdict():
            eventually(lambda: not cluster.agents[0].used["cpus"])
            [check] = [each for each in cluster.verify()["checks"] if each["id"] == "share-limits"]
            return check["status"], check["detail"].removeprefix("agent-1: ")

        assert verdict() == ("ok", "A task cannot allocate past its 3840 MB of GPU memory.")
        cluster.exec("agent-1", "rm /dev/shm/cuda.shm")  # as if MPS had ended
        assert verdict() == ("fail", "Each slot should have 3840 MB. A task has allocated 4320 MB.")

    def test_a_second_cluster_takes_the_free_cards_and_stop_frees_the_rest(self, name):
        first = meslab.up(marathon=False, name=name, agents=1, gpus=3)
        with pytest.warns(meslab.MeslabWarning, match=f"only free cards.*{name}"):
            second = meslab.up(marathon=False, name="second")
        with second:
            cards = [devices_of(each, "agent-1") for each in (first, second)]
            assert cards == [["300", "302", "303"], ["301"]]
            first.stop()
            meslab.up(marathon=False, name="second", gpus=2, yes=True)
            assert devices_of(second, "agent-1") == ["301", "302"]
            with pytest.raises(meslab.MeslabError, match="second"):
                meslab.up(name=name)

    def test_limits_without_mps_are_refused(self, driver_files, name):
        program = driver_files / "usr/bin/nvidia-cuda-mps-control"
        hidden = program.rename(program.with_name("hidden"))
        try:
            with pytest.raises(meslab.InputError, match="lacks NVIDIA's nvidia-cuda-mps-control"):
                meslab.up({"agents": {"share": 2, "share_limits": True}}, marathon=False, name=name)
        finally:
            hidden.rename(program)
        assert made_for(name) == []

    @pytest.mark.timeout(900)
    def test_the_checks_for_real_cards_pass_on_made_up_ones(self, driver_files):
        variables = {
            "PATH": f"{driver_files}/usr/bin:{os.environ['PATH']}",
            "MESLAB_TEST_GPU_IMAGE": python_image("meslab-test/python"),
        }
        # The embedded driver's tasks find libcuda as on a real host, through the loader's cache.
        script = 'ldconfig -X -C "$PWD/cache" "$0"; mount --bind cache /etc/ld.so.cache; exec "$@"'
        command = ["unshare", "-m", "sh", "-ec", script, driver_files / "usr/lib/x86_64-linux-gnu"]
        command += [sys.executable, "-m", "pytest", CHECKOUT / "tests/gpu", "-k", "not pytorch"]
        result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout
        rows = [line for line in result.stdout.splitlines() if line.startswith("| 2 x Tesla T4")]
        not_run = [re.findall(r"Not run \((.*?)\)", row) for row in rows]
        assert sorted(not_run) == [[], ["The embedded driver has no share_limits"]], result.stdout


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
        assert {"libcuda.so.1", "libnvidia-ml.so.1", "libnvidia-nvvm.so.4"} <= set(libraries)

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

    @pytest.mark.filterwarnings("error:.*counted")
    def test_cuda_starts_in_the_tasks_of_a_counted_agent(self, way, name, image):
        group = {"gpu_mode": "counted", "gpu_devices": [1, 2]}
        cluster = meslab.up({"agents": group}, marathon=False, name=name)
        for within in None, image:
            report = json.loads(cluster.run([PROBE], gpus=1, image=within).stdout)
            assert report == {"opens": ["/dev/nvidia300", "/dev/nvidia303"], "cuda": 2}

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
