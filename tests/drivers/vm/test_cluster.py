"""From end to end, with the lab's real engine behind the socket that Lima would forward."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import meslab
from meslab.base.reporter import Reporter
from meslab.drivers.docker.folders import FolderSharing
from meslab.drivers.engine.connection import Engine, chosen_engine
from meslab.drivers.engine.labels import Labels
from meslab.drivers.vm import instance, machine
from meslab.drivers.vm.driver import VmDriver
from meslab.lifecycle import down
from meslab.spec.model import Spec
from meslab.state import clusters
from tests.support.engine import container, made_for


@pytest.fixture
def behind_lima(lab, lima, monkeypatch):
    (lima.home / "engine").symlink_to(os.environ["DOCKER_HOST"].removeprefix("unix://"))
    yield lima
    for name in clusters.cluster_names():
        down.remove_cluster(name, Reporter())


def up(name, **keys):
    return meslab.up(keys, name=name, driver="vm", marathon=False, agents=1)


def stop_machine(name):
    for node in "master", "agent-1":
        container(name, node).stop(timeout=0)
    machine.stop()


def test_a_cluster_outlives_a_restart_and_keeps_the_machine_until_it_is_gone(behind_lima, caplog):
    caplog.set_level("INFO", "meslab")
    cluster = up("first")
    before = cluster.status()
    assert (before["driver"], before["agents"][0]["fenced"]) == ("vm", True)
    assert cluster.run("nvidia-smi -L > seen", gpus=1, workdir=".").exit_code == 0
    assert "virtual GPU" in Path("seen").read_text()
    with pytest.raises(meslab.InputError, match="tasks of 'first'"):
        up("second", vm={"memory": "12G"})

    stop_machine("first")
    assert cluster.status()["state"] == clusters.summary("first", Reporter())["state"] == "stopped"
    with pytest.raises(meslab.MeslabError, match="still has these clusters: 'first'"):
        VmDriver("any").remove_machine()
    assert up("first").status() == before

    stop_machine("first")
    behind_lima.changes()
    cluster.down()
    assert behind_lima.changes() == []
    assert "`meslab down --vm` removes it" in caplog.text
    assert made_for("first")
    VmDriver("second").prepare(Spec(marathon=False))
    assert made_for("first") == []
    VmDriver("any").remove_machine()
    assert not instance.folder().exists()


UNSHARED = """
import platform, sys
from pathlib import Path
from meslab.base.errors import InputError
from meslab.drivers.docker import folders
from meslab.drivers.engine import connection, node_image
platform.release = lambda: "not the engine's"
image = node_image.node_image_name(node_image.default_base())
found = connection.Engine(connection.chosen_engine())
for path in map(Path, sys.argv[1:]):
    try:
        folders.check_shared(found, image, {}, path.resolve(), "x")
    except InputError as error:
        print(path, "does not share" in error.cause)
"""


def test_a_folder_that_the_engine_would_mount_empty_is_refused(lab):
    """In a mount namespace, the folders under `mine` are not those that the engine sees."""
    script = """
        mkdir -p mine/full mine/empty mine/file shared/empty; touch "shared/it's"
        mount -t tmpfs tmpfs mine; mkdir mine/full mine/empty mine/new; touch mine/full/a mine/file
        "$@" mine/* shared shared/*; ls -A shared/empty
    """
    command = ["unshare", "--mount", "sh", "-ec", script, "sh", sys.executable, "-c", UNSHARED]
    refused = subprocess.check_output(command, text=True).splitlines()
    assert refused == [f"mine/{name} True" for name in ("empty", "file", "full", "new")]


def test_mounts_and_the_workdir_are_both_looked_for(lab, name, monkeypatch):
    monkeypatch.setattr(platform, "release", lambda: "not the engine's")
    monkeypatch.setattr("meslab.drivers.docker.folders.run_once", lambda *_, **__: "")
    with pytest.raises(meslab.InputError, match=r"--workdir: .* does not share"):
        FolderSharing(Engine(chosen_engine()), Labels(name), "any", Path.cwd(), "--workdir")
    with pytest.raises(meslab.InputError, match=r"mounts: .* does not share"):
        meslab.up({"mounts": ["."]}, name=name, driver="docker", marathon=False)
