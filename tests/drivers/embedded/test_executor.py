"""The command executor and the launcher, under the real agent."""

import socket
import sys

import pytest

from tests.support.framework import seconds
from tests.support.observe import eventually, is_alive, pid_in
from tests.support.server import serving

QUICKLY = {"delay_seconds": 0, "interval_seconds": 0.05, "timeout_seconds": 5}
STUBBORN = "trap 'echo term' TERM; echo $$ > pid; while :; do sleep 0.05; done"


def variables(**values):
    return {"variables": [{"name": name, "value": value} for name, value in values.items()]}


def test_a_shell_command_runs_in_its_sandbox_with_its_environment(framework):
    script = 'echo "$A $MESOS_ALLOCATION_ROLE"; [ "$PWD" = "$MESOS_SANDBOX" ]'
    framework.launch({"value": script, "environment": variables(A="b")})
    states = [framework.status()["state"] for _ in range(3)]
    assert states == ["TASK_STARTING", "TASK_RUNNING", "TASK_FINISHED"]
    assert (framework.read("stdout"), framework.read("stderr")) == ("b *\n", "")


def test_an_argv_command_gets_its_arguments_from_the_zeroth_on(framework):
    framework.run({"shell": False, "value": "sh", "arguments": ["zero", "-c", "echo $0"]})
    assert framework.read("stdout") == "zero\n"


def test_a_secret_in_the_environment_is_resolved(framework):
    secret = {"type": "VALUE", "value": {"data": "aHVzaA=="}}
    environment = {"variables": [{"name": "S", "type": "SECRET", "secret": secret}]}
    framework.run({"value": "echo $S", "environment": environment})
    assert framework.read("stdout") == "hush\n"


def test_no_signal_starts_out_ignored(framework):
    framework.run("grep SigIgn /proc/self/status")
    assert int(framework.read("stdout").split()[1], 16) & (2**31 - 1) == 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("exit 3", "Command exited with status 3"),
        ("kill -9 $$", "Command terminated with signal Killed"),
        ({"shell": False, "value": "/no/such"}, "No such file or directory: '/no/such'"),
    ],
)
def test_a_failure_is_told_in_the_words_of_mesos(framework, command, message):
    status = framework.run(command)
    assert status["state"] == "TASK_FAILED"
    assert status["message"].endswith(message)


def test_what_a_task_leaves_running_ends_with_it(framework):
    assert framework.run("(env -i setsid sleep 600 & echo $! > pid)")["state"] == "TASK_FINISHED"
    eventually(lambda: not is_alive(pid_in(framework.sandbox / "pid")))


def test_a_kill_gives_the_grace_period_and_a_second_kill_shortens_it(framework):
    framework.launch(STUBBORN, kill_policy={"grace_period": seconds(600)})
    framework.until("state", "TASK_RUNNING")
    pid = pid_in(framework.sandbox / "pid")
    framework.kill()
    assert framework.status()["state"] == "TASK_KILLING"
    eventually(lambda: framework.read("stdout") == "term\n")
    assert is_alive(pid)
    framework.kill(kill_policy={"grace_period": seconds(0.1)})
    status = framework.ending()
    assert (status["state"], status["message"]) == (
        "TASK_KILLED",
        "Command terminated with signal Killed",
    )


def test_a_task_may_use_more_than_the_default_grace_period(framework):
    script = "trap 'sleep 3.5; exit 0' TERM; echo $$ > pid; sleep 600 & wait"
    framework.launch(script, kill_policy={"grace_period": seconds(600)})
    framework.until("state", "TASK_RUNNING")
    pid_in(framework.sandbox / "pid")
    framework.kill()
    status = framework.ending()
    assert (status["state"], status["message"]) == ("TASK_KILLED", "Command exited with status 0")


def test_a_teardown_ends_the_task(framework):
    framework.launch(STUBBORN)
    framework.until("state", "TASK_RUNNING")
    pid = pid_in(framework.sandbox / "pid")
    framework.scheduler.teardown()
    eventually(lambda: not is_alive(pid))
    assert framework.read("stdout") == "term\n"


def test_max_completion_time(framework):
    status = framework.run("sleep 600", max_completion_time=seconds(0.1))
    assert (status["state"], status["reason"]) == (
        "TASK_FAILED",
        "REASON_MAX_COMPLETION_TIME_REACHED",
    )


def test_other_frameworks_tasks_are_not_held_to_their_memory(framework):
    hog = f"{sys.executable} -c 'import time; x = b\"x\" * 10**8; time.sleep(1.2)'"
    assert framework.run(hog)["state"] == "TASK_FINISHED"


def test_rlimits(framework):
    limits = {"rlimits": [{"type": "RLMT_NOFILE", "soft": 77, "hard": 99}]}
    framework.run("ulimit -n", container={"type": "MESOS", "rlimit_info": limits})
    assert framework.read("stdout") == "77\n"


def watch_health(framework, check, make_sick):
    """Asserts that a task is healthy at first, and is killed as unhealthy after two failures."""
    rules = QUICKLY | {"consecutive_failures": 2, "grace_period_seconds": 600}
    framework.launch("sleep 600", health_check=check | rules)
    status = framework.until("healthy", True)
    assert status["reason"] == "REASON_TASK_HEALTH_CHECK_STATUS_UPDATED"
    make_sick()
    updates = [framework.status() for _ in range(4)]
    assert [(each["state"], each["healthy"]) for each in updates] == [
        ("TASK_RUNNING", False),
        ("TASK_RUNNING", False),
        ("TASK_KILLING", False),
        ("TASK_KILLED", False),
    ]


def test_a_command_health_check_whose_early_failures_fall_in_the_grace_period(framework):
    command = {"value": "echo >> tries; [ $(wc -l < tries) -gt 3 ] && [ ! -e sick ]"}
    check = {"type": "COMMAND", "command": command}
    watch_health(framework, check, lambda: (framework.sandbox / "sick").touch())


def test_an_http_health_check(framework, tmp_path):
    (tmp_path / "health").touch()
    with serving(tmp_path) as server:
        check = {"type": "HTTP", "http": {"port": server.server_port, "path": "/health"}}
        watch_health(framework, check, (tmp_path / "health").unlink)


def test_a_tcp_health_check(framework):
    with socket.create_server(("127.0.0.1", 0)) as server:
        watch_health(
            framework, {"type": "TCP", "tcp": {"port": server.getsockname()[1]}}, server.close
        )


def test_a_health_check_that_hangs_has_failed(framework):
    check = {"type": "COMMAND", "command": {"value": "sleep 600"}, **QUICKLY}
    check |= {"timeout_seconds": 0.1, "consecutive_failures": 1, "grace_period_seconds": 0}
    status = framework.run("sleep 600", health_check=check)
    assert (status["state"], status["healthy"]) == ("TASK_KILLED", False)


def test_a_general_check_reports_each_change(framework):
    command = {"command": {"value": "[ -e ready ] || exit 4"}}
    framework.launch("sleep 600", check={"type": "COMMAND", "command": command, **QUICKLY})
    framework.until("check_status", {"type": "COMMAND", "command": {"exit_code": 4}})
    (framework.sandbox / "ready").touch()
    assert framework.status()["check_status"]["command"] == {"exit_code": 0}


def test_a_frameworks_own_executor_is_launched_and_its_exit_is_reported(framework):
    command = {"value": 'echo "$MESOS_EXECUTOR_ID $A"; exit 5', "environment": variables(A="b")}
    status = framework.run(executor={"executor_id": {"value": "own"}, "command": command})
    assert (status["state"], status["reason"]) == ("TASK_FAILED", "REASON_EXECUTOR_TERMINATED")
    assert framework.read("stdout") == "own b\n"
    assert framework.event("FAILURE")["status"] == 5 << 8


IMAGE = {"type": "DOCKER", "docker": {"name": "busybox"}}
VOLUME = {"mode": "RW", "container_path": "/data", "host_path": "/tmp"}


@pytest.mark.parametrize(
    ("container", "reason"),
    [
        ({"type": "DOCKER", "docker": {"image": "busybox"}}, "--driver docker"),
        ({"type": "MESOS", "mesos": {"image": IMAGE}}, "image"),
        ({"type": "MESOS", "volumes": [VOLUME]}, "olume"),
        ({"type": "MESOS", "network_infos": [{"name": "bridge"}]}, "network"),
    ],
)
def test_a_container_that_needs_root_fails_with_a_reason(framework, container, reason):
    status = framework.run("true", container=container)
    assert status["state"] == "TASK_FAILED"
    assert reason in status["message"]


def test_tasks_that_share_an_executor_do_not_share_their_fates(start):
    script = """case $MESLAB_TASK_INDEX in
        0) env -i setsid sleep 600 & echo $!;;
        1) kill -9 $PPID; sleep 600;;
        2) head -c 400000000 /dev/zero | sort | sleep 600;;
        3) sleep 1.5; touch mine; ls "$MESOS_SANDBOX";;
    esac"""
    escaped, orphaned, hog, last = start(agents=1).run_many(script, count=4, mem=64)
    assert not is_alive(int(escaped.stdout))
    assert "The task's executor terminated with signal Killed" in orphaned.reason
    assert hog.exit_code == 137
    assert (last.exit_code, last.stdout.split()) == (0, ["mine", "stderr", "stdout"])
