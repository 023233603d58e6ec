"""Virtual GPUs under Mesos's own isolator."""

import json
import re

import pytest

from tests.support.cards import OPENABLE
from tests.support.cli import finish, meslab_cli, meslab_json, spawn
from tests.support.framework import RESOURCES, Framework
from tests.support.observe import eventually

HOLD = f"{OPENABLE} sleep 600"


def statuses(report):
    return {check["id"]: check["status"] for check in report["checks"]}


@pytest.mark.every_engine
def test_four_tasks_at_once_each_open_their_own_device_and_no_other(cluster):
    options = "--name", cluster.name, "--gpus", 1, "--count", 4
    run = spawn("run", *options, "sh", "-c", HOLD)
    opened = sorted(run.stdout.readline().split() for _ in range(4))
    assert opened == [[f"/dev/nvidia{minor}"] for minor in range(1000, 1004)]
    run.terminate()
    finish(run, 143)


@pytest.mark.parametrize("gpus", [0, 1, 2])
def test_a_task_opens_and_lists_as_many_as_it_asked_for(cluster, gpus):
    minors = re.findall(r"\d+", cluster.run(OPENABLE, gpus=gpus).stdout)
    listed = cluster.run(["nvidia-smi", "-L"], gpus=gpus)
    assert len(minors) == listed.stdout.count("virtual GPU") == gpus
    assert listed.exit_code == (0 if gpus else 6)


@pytest.mark.every_engine
def test_a_task_cannot_make_itself_a_real_cards_device(cluster):
    result = cluster.run("mknod /dev/mine c 195 0; cat /dev/mine; rm /dev/mine", gpus=2)
    assert "Operation not permitted" in result.stderr


def test_another_frameworks_task_is_fenced_whatever_user_it_names(cluster):
    framework = Framework(cluster, "GPU_RESOURCES", user="alice")
    gpu = {"name": "gpus", "type": "SCALAR", "scalar": {"value": 1}}
    script = f"set -- $({OPENABLE}); exit $((10 + $#))"
    status = framework.run(script, resources=[*RESOURCES, gpu])
    framework.scheduler.teardown()
    assert status["message"] == "Command exited with status 11"


def test_a_restarted_agent_knows_which_gpu_a_checkpointed_task_holds(cluster):
    framework = Framework(cluster, "GPU_RESOURCES", checkpoint=True)
    gpu = {"name": "gpus", "type": "SCALAR", "scalar": {"value": 1}}
    framework.launch(f"({OPENABLE}) >/tmp/held; sleep 600", resources=[*RESOURCES, gpu])
    [task] = cluster.wait_for_tasks(framework=framework.scheduler.framework_id)
    held = eventually(lambda: cluster.exec(task.agent, "cat /tmp/held").stdout.split())
    framework.scheduler.call("SUPPRESS")
    for agent in cluster.agents:  # which also takes the framework's offers back
        agent.restart()
    run = spawn("run", "--name", cluster.name, "--gpus", 1, "--count", 3, "sh", "-c", HOLD)
    others = [name for _ in range(3) for name in run.stdout.readline().split()]
    run.terminate()
    finish(run, 143)
    framework.scheduler.teardown()
    assert sorted(held + others) == [f"/dev/nvidia{minor}" for minor in range(1000, 1004)]


def test_status_and_up_say_that_the_gpus_are_not_real(docker, name):
    result = meslab_cli(
        "up", "--no-marathon", "--name", name, "--agents", 1, "--gpu-mode", "virtual"
    )
    assert "on the docker driver" in result.stdout
    assert "virtual (no card)" in result.stdout


def test_verify_passes_with_more_gpus_than_it_starts_tasks(start):
    assert statuses(start(gpus=10).verify()) == {
        **dict.fromkeys(["resources", "tasks", "gpu-fencing", "no-gpu-task", "queueing"], "ok"),
        **{"cuda": "skip", "marathon": "skip"},
    }


@pytest.mark.parametrize(
    ("isolation", "without_gpus"),
    [("cgroups/cpu,cgroups/mem", "fail"), ("filesystem/linux,cgroups/devices", "ok")],
)
def test_verify_fails_when_the_isolator_was_taken_out(start, name, isolation, without_gpus):
    start({"agents": {"count": 1, "gpu_mode": "virtual", "flags": {"isolation": isolation}}})
    found = statuses(json.loads(meslab_cli("verify", "--name", name, "--json", expect=1).stdout))
    assert (found["gpu-fencing"], found["no-gpu-task"]) == ("fail", without_gpus)
    assert "not fenced" in meslab_cli("status", "--name", name).stdout


def test_counted_and_virtual_agents_mix(start, name):
    start({"agents": [{"gpu_mode": "counted", "gpus": 1}, {"gpu_mode": "virtual"}, {"gpus": 0}]})
    [fencing] = [
        each for each in meslab_json("verify", "--name", name)["checks"] if "fencing" in each["id"]
    ]
    assert (fencing["status"], fencing["detail"][:8]) == ("warn", "agent-1:")
