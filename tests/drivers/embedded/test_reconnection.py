"""The executors of a framework that checkpoints, while their agent restarts."""

import pytest

import meslab
from tests.support.framework import Framework
from tests.support.nodes import daemon
from tests.support.observe import eventually, is_alive, pid_in

GATE = "echo $$ > pid; until [ -e go ]; do sleep 0.05; done; echo still; exit 3"
CHECK = {"type": "COMMAND", "command": {"value": "[ ! -e sick ]"}, "consecutive_failures": 1}
CHECK |= {"delay_seconds": 0, "interval_seconds": 0.05, "timeout_seconds": 60}


@pytest.fixture(scope="module")
def cluster(embedded):
    # A restarted agent waits this long for its executors. Mesos's 2 s are few on a busy machine.
    agents = {"count": 1, "flags": {"executor_reregistration_timeout": "4secs"}}
    with meslab.up({"agents": agents}, name="reconnection", driver="embedded") as cluster:
        yield cluster


@pytest.fixture
def framework(cluster):
    framework = Framework(cluster, checkpoint=True)
    yield framework
    framework.scheduler.teardown()


def ending_of(framework, task):
    """Skips the updates that a restarted agent sends again."""
    while (status := framework.ending())["task_id"]["value"] != task:
        pass
    return status["state"], status["message"]


@pytest.mark.parametrize("container", [{"type": "MESOS"}, {"type": "MESOS", "tty_info": {}}])
def test_an_exit_that_the_old_agent_never_heard_of_is_reported(cluster, framework, container):
    framework.launch(GATE, container=container)
    framework.until("state", "TASK_RUNNING")
    pid = pid_in(framework.sandbox / "pid")
    daemon(cluster, "agent-1").suspend()
    (framework.sandbox / "go").touch()
    eventually(lambda: not is_alive(pid))
    cluster.node("agent-1").restart()
    assert ending_of(framework, "probe") == ("TASK_FAILED", "Command exited with status 3")
    assert framework.read("stdout").split() == ["still"]


def test_an_exit_while_the_new_agent_recovers_is_reported(cluster, framework):
    log = f"{daemon(cluster, 'agent-1').cwd()}/log"
    subscriptions = '$(grep -c "Subscribe request.*$MESOS_FRAMEWORK_ID" "$LOG")'
    command = {"value": f"until [ {subscriptions} -gt 1 ]; do sleep 0.05; done"}
    framework.launch(command | {"environment": {"variables": [{"name": "LOG", "value": log}]}})
    framework.until("state", "TASK_RUNNING")
    cluster.node("agent-1").restart()
    assert ending_of(framework, "probe") == ("TASK_FINISHED", "Command exited with status 0")


def test_a_group_goes_on_and_its_checks_do_not_count_the_outage(cluster, framework):
    checked = {"command": {"value": "echo $$ > pid; exec sleep 600"}, "health_check": CHECK}
    framework.launch_group(early=GATE.replace("exit 3", "exit 0"), checked=checked, late=GATE)
    framework.until("healthy", True)
    tasks = framework.sandbox / "tasks"
    early, late = (pid_in(tasks / name / "pid") for name in ("early", "late"))
    daemon(cluster, "agent-1").suspend()
    (tasks / "early/go").touch()
    eventually(lambda: not is_alive(early))
    cluster.node("agent-1").restart()
    assert ending_of(framework, "early") == ("TASK_FINISHED", "Command exited with status 0")
    assert is_alive(late)
    assert is_alive(pid_in(tasks / "checked/pid"))
    (tasks / "checked/sick").touch()
    assert ending_of(framework, "checked")[0] == "TASK_KILLED"
    assert ending_of(framework, "late")[0] == "TASK_KILLED"
