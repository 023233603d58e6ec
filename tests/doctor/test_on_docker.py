"""The gathering on a real engine, and with NVIDIA's toolkit over a made-up driver."""

import os

import pytest

import meslab
from tests.doctor.command import doctor
from tests.drivers.docker.test_cards import driver_files  # noqa: F401
from tests.drivers.docker.toolkit.installation import HOOK, installed
from tests.support.engine import client, made_for
from tests.support.observe import eventually


def test_no_toolkit_and_an_agent_without_the_isolator(driver_files, name):  # noqa: F811
    group = {"count": 1, "gpu_mode": "virtual", "flags": {"isolation": "cgroups/cpu,cgroups/mem"}}
    with pytest.warns(meslab.MeslabWarning):
        meslab.up({"agents": group}, name=name, driver="docker", marathon=False)
    found = doctor("--name", name, expect=1)
    assert found["engine"].startswith(f"ok Version {client().version()['Version']} answers")
    assert found["gpu-mode"].startswith("warn `auto` takes the GPU mode virtual")
    assert "Install nvidia-container-toolkit" in found["toolkit"]
    assert found["agent-flags"].startswith("fail agent-1: The agent's --isolation lacks gpu/nvidia")
    assert found["master-view"].startswith("ok The master counts 2 GPUs on 1 agent")


def test_a_container_gets_the_cards_and_is_never_left_behind(driver_files, name, tmp_path):  # noqa: F811
    with installed("request", driver_files, tmp_path):
        found = doctor("--name", name)
        assert found["driver"].startswith("ok `auto` takes the docker driver")
        assert found["gpu-mode"].startswith("ok `auto` takes the GPU mode nvidia")
        assert found["runtime"].startswith("ok A container gets 4 GPUs")
        assert made_for(name) == []

        # The container waits for the test, so doctor has ended while it is still there.
        hook, gate = tmp_path / "bin" / HOOK, tmp_path / "gate"
        wait = f"until [ -e {gate} ]; do /bin/sleep 0.05; done"
        hook.write_text(hook.read_text().replace("\n", f"\n{wait}\n", 1))
        try:
            found = doctor(
                "--name", name, timeout=1, env={"PATH": f"{hook.parent}:{os.environ['PATH']}"}
            )
            eventually(
                lambda: client().api.containers(
                    all=True, filters={"label": f"meslab.cluster={name}"}
                )
            )
        finally:
            gate.touch()
        assert found["runtime"].startswith("warn A container that asks for the GPUs gave no")
        eventually(lambda: not made_for(name))
