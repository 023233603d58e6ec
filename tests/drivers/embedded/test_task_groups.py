"""The default executor and nested containers, under the real agent."""

import socket

import pytest

import meslab
from meslab.drivers.embedded.runtime.tree import describe
from tests.support.framework import RESOURCES, Framework, seconds
from tests.support.observe import eventually, is_alive, pid_in

QUICKLY = {"delay_seconds": 0, "interval_seconds": 0.05, "timeout_seconds": 60}
STUBBORN = "trap 'echo term' TERM; echo $$ > pid; while :; do sleep 0.05; done"


@pytest.fixture(scope="module")
def one_agent(embedded):
    with meslab.up(name="groups", driver="embedded", agents=1) as cluster:
        yield cluster


def task(script, **fields):
    return {"command": {"value": script}, **fields}


def outcomes(endings):
    return {name: (status["state"], status["message"]) for name, status in endings.items()}


def test_each_task_has_a_container_and_a_sandbox_below_the_executors(framework, tmp_path):
    (tmp_path / "fetched").write_text("file\n")
    script = 'echo "$A $MESOS_ALLOCATION_ROLE $MESOS_CONTAINER_IP"; cat "$MESOS_SANDBOX/fetched"'
    command = {"value": script, "uris": [{"value": str(tmp_path / "fetched")}]}
    command["environment"] = {"variables": [{"name": "A", "value": "b"}]}
    framework.launch_group(one={"command": command})
    updates = [framework.status() for _ in range(3)]
    assert [each["state"] for each in updates] == ["TASK_STARTING", "TASK_RUNNING", "TASK_FINISHED"]
    container = updates[1]["container_status"]["container_id"]
    assert container["parent"]["value"] == framework.sandbox.resolve().name
    assert (framework.sandbox / "tasks/one").resolve().name == container["value"]
    address = framework.cluster.agents[0].url.removeprefix("http://").partition(":")[0]
    assert framework.read("tasks/one/stdout") == f"b * {address}\nfile\n"
    assert framework.event("FAILURE")["status"] == 0  # the executor's own exit


def test_a_failure_kills_the_rest_of_its_group_and_a_success_does_not(framework):
    gate = "until [ -e go ]; do sleep 0.05; done; exit 3"
    framework.launch_group(quick="true", failing=gate, other="echo $$ > pid; exec sleep 600")
    assert framework.endings(1)["quick"]["state"] == "TASK_FINISHED"
    framework.launch_group(apart=gate)
    pid_in(framework.sandbox / "tasks/other/pid")
    (framework.sandbox / "tasks/failing/go").touch()
    assert outcomes(framework.endings(2)) == {
        "failing": ("TASK_FAILED", "Command exited with status 3"),
        "other": ("TASK_KILLED", "Command terminated with signal Terminated"),
    }
    eventually((framework.sandbox / "tasks/apart").exists)
    (framework.sandbox / "tasks/apart/go").touch()
    assert framework.endings(1)["apart"]["state"] == "TASK_FAILED"


@pytest.mark.parametrize("more", [{}, {"container": {"type": "MESOS", "tty_info": {}}}])
def test_a_kill_gives_the_grace_period_and_leaves_no_process(framework, more):
    script = f"trap '' HUP; (env -i setsid sleep 600 & echo $! > orphan); {STUBBORN}"
    framework.launch_group(one=task(script, kill_policy={"grace_period": seconds(600)}, **more))
    framework.until("state", "TASK_RUNNING")
    pids = [pid_in(framework.sandbox / "tasks/one" / name) for name in ("pid", "orphan")]
    framework.kill("one", kill_policy={"grace_period": seconds(3)})
    assert framework.status()["state"] == "TASK_KILLING"
    assert outcomes(framework.endings(1)) == {
        "one": ("TASK_KILLED", "Command terminated with signal Killed")
    }
    assert framework.read("tasks/one/stdout").split() == ["term"]
    eventually(lambda: not any(map(is_alive, pids)), seconds=10)


def test_a_task_may_use_the_grace_period_of_its_kill_policy(framework):
    script = "trap 'sleep 3.5; exit 0' TERM; echo $$ > pid; sleep 600 & wait"
    framework.launch_group(one=task(script, kill_policy={"grace_period": seconds(600)}))
    framework.until("state", "TASK_RUNNING")
    pid_in(framework.sandbox / "tasks/one/pid")
    framework.kill("one")
    assert outcomes(framework.endings(1)) == {
        "one": ("TASK_KILLED", "Command exited with status 0")
    }


def test_a_task_can_be_killed_while_its_uri_is_fetched(framework):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uris = [{"value": f"http://127.0.0.1:{silent.getsockname()[1]}/file"}]
        framework.launch_group(one={"command": {"value": "true", "uris": uris}})
        with silent.accept()[0]:
            framework.kill("one")
            assert framework.ending()["state"] == "TASK_KILLED"


def test_a_teardown_ends_the_tasks(framework):
    framework.launch_group(one="trap 'echo term; exit' TERM; echo $$ > pid; sleep 600 & wait")
    framework.until("state", "TASK_RUNNING")
    pid = pid_in(framework.sandbox / "tasks/one/pid")
    framework.scheduler.teardown()
    eventually(lambda: not is_alive(pid))
    assert framework.read("tasks/one/stdout") == "term\n"


def test_max_completion_time(framework):
    framework.launch_group(one=task("sleep 600", max_completion_time=seconds(0.1)))
    status = framework.ending()
    assert status["state"] == "TASK_FAILED"
    assert status["reason"] == "REASON_MAX_COMPLETION_TIME_REACHED"


IMAGE = {"image": {"type": "DOCKER", "docker": {"name": "busybox"}}}
VOLUME = {"mode": "RW", "container_path": "data", "host_path": "/tmp"}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"command": {"value": "true", "uris": [{"value": "/no/such"}]}}, "Failed to fetch"),
        (task("true", container={"type": "MESOS", "mesos": IMAGE}), "image"),
        (task("true", container={"type": "MESOS", "volumes": [VOLUME]}), "--driver docker"),
    ],
)
def test_a_task_that_cannot_be_launched_fails_with_a_reason(framework, fields, reason):
    framework.launch_group(bad=fields, other="sleep 600")
    endings = framework.endings(2)
    assert [endings[name]["state"] for name in ("bad", "other")] == ["TASK_FAILED", "TASK_KILLED"]
    assert reason in endings["bad"]["message"]


def test_a_command_health_check_runs_in_its_tasks_sandbox_and_environment(framework):
    check = {"type": "COMMAND", "command": {"value": '[ "$A" = b ] && [ ! -e sick ]'}, **QUICKLY}
    check |= {"consecutive_failures": 2, "grace_period_seconds": 600}
    command = {"value": "sleep 600", "environment": {"variables": [{"name": "A", "value": "b"}]}}
    framework.launch_group(one={"command": command, "health_check": check})
    assert framework.until("healthy", True)["reason"] == "REASON_TASK_HEALTH_CHECK_STATUS_UPDATED"
    (framework.sandbox / "tasks/one/sick").touch()
    updates = [framework.status() for _ in range(4)]
    assert [(each["state"], each.get("healthy")) for each in updates] == [
        ("TASK_RUNNING", False),
        ("TASK_RUNNING", False),
        ("TASK_KILLING", None),
        ("TASK_KILLED", False),
    ]
    assert len(list(framework.sandbox.glob("tasks/one/containers/*"))) <= 1


def test_a_health_check_that_hangs_has_failed(framework):
    check = {"type": "COMMAND", "command": {"value": "sleep 600"}, **QUICKLY}
    check |= {"timeout_seconds": 0.5, "consecutive_failures": 1, "grace_period_seconds": 0}
    framework.launch_group(one=task("sleep 600", health_check=check))
    status = framework.ending()
    assert (status["state"], status["healthy"]) == ("TASK_KILLED", False)


def test_a_general_check_reports_its_exit_code(framework):
    check = {"type": "COMMAND", "command": {"command": {"value": "exit 4"}}, **QUICKLY}
    framework.launch_group(one=task("sleep 600", check=check))
    status = framework.until("reason", "REASON_TASK_CHECK_STATUS_UPDATED")
    assert status["check_status"] == {"type": "COMMAND", "command": {"exit_code": 4}}


def test_a_wait_status_that_names_no_signal_can_be_described():
    assert describe(-96) == "terminated with signal Unknown signal 96"


def test_a_task_finds_its_persistent_volume_in_its_sandbox(start):
    cluster = start(agents=1, resources="disk(db):64;disk:1000")
    framework = Framework(cluster, role="db")
    disk = {"persistence": {"id": "v"}, "volume": {"mode": "RW", "container_path": "data"}}
    volume = {"name": "disk", "type": "SCALAR", "scalar": {"value": 8}, "role": "db", "disk": disk}
    framework.launch_group(
        [{"type": "CREATE", "create": {"volumes": [volume]}}],
        one=task("echo kept > data/file", resources=[*RESOURCES, volume]),
    )
    assert framework.ending()["state"] == "TASK_FINISHED"
    assert (framework.sandbox.parents[7] / "volumes/roles/db/v/file").read_text() == "kept\n"
