"""What every driver promises about faults, as a framework sees them."""

import pytest

import meslab
from tests.support.cli import meslab_cli, meslab_json
from tests.support.engine import NO_CARDS
from tests.support.framework import TASK_ID, Framework
from tests.support.observe import eventually, state

TICKING = "while sleep 0.05; do echo tick; done"


@pytest.fixture(scope="module")
def cluster(driver, on_driver):
    with meslab.up(name="faults", gpu_mode=NO_CARDS[driver], quick_faults=True, **on_driver) as up:
        yield up


@pytest.fixture
def victim(cluster):
    """A partition-aware framework, and the agent that has its task."""
    framework = Framework(cluster, "PARTITION_AWARE", checkpoint=True)
    framework.launch(TICKING)
    framework.until("state", "TASK_RUNNING")
    [task] = cluster.wait_for_tasks(framework=framework.scheduler.framework_id)
    yield framework, next(agent for agent in cluster.agents if agent.name == task.agent)
    framework.scheduler.teardown()
    assert cluster.status()["state"] == "running"


def next_other_than(framework, *states):
    while (status := framework.status())["state"] in states:
        pass
    return status["state"]


def test_a_paused_agent_is_unreachable_and_comes_back_with_its_task(cluster, victim):
    framework, agent = victim
    agent.pause()
    agent.pause()
    assert next_other_than(framework, "TASK_RUNNING") == "TASK_UNREACHABLE"
    assert cluster.status()["faults"] == {agent.name: "paused"}
    with pytest.raises(meslab.MeslabError, match="is paused"):
        cluster.exec(agent.name, ["true"])
    with pytest.raises(meslab.MeslabError, match="is paused, not stopped"):
        agent.start()
    with pytest.raises(meslab.MeslabError, match="is paused"):
        agent.restart()
    agent.resume()
    assert next_other_than(framework, "TASK_UNREACHABLE") == "TASK_RUNNING"


@pytest.mark.slow
def test_an_agent_that_is_cut_off_runs_its_task_on_and_is_healed(cluster, victim):
    framework, agent = victim
    folder = state(agent.url)["flags"]["work_dir"]
    output = f"{folder}/slaves/latest/frameworks/{framework.scheduler.framework_id}/executors"
    output = output.replace("latest", agent.id) + "/probe/runs/latest/stdout"
    assert meslab_json("node", "cut", agent.name, "--name", cluster.name) == {"node": agent.name}
    assert next_other_than(framework, "TASK_RUNNING") == "TASK_UNREACHABLE"
    size = agent.host.file(output).size
    meslab.wait_until(lambda: agent.host.file(output).size > size)
    assert f"{agent.name} is cut off" in meslab_cli("status", "--name", cluster.name).stdout
    meslab_cli("node", "heal", agent.name, "--name", cluster.name)
    assert next_other_than(framework, "TASK_UNREACHABLE") == "TASK_RUNNING"


@pytest.mark.parametrize("action", ["kill", "stop"])
@pytest.mark.slow
def test_an_agent_that_ends_loses_its_task_and_starts_again(cluster, victim, action):
    framework, agent = victim
    getattr(agent, action)()
    assert cluster.wait_for_agent(agent.name, "stopped", timeout=0).state == "stopped"
    assert next_other_than(framework, "TASK_RUNNING") == "TASK_UNREACHABLE"
    agent.start() if action == "kill" else agent.restart()
    assert cluster.wait_for_agent(agent.name, timeout=0).id == agent.id


@pytest.mark.slow
def test_a_checkpointed_task_outlives_restarts_of_its_agent(cluster, victim):
    framework, agent = victim
    for _ in range(2):
        started = state(agent.url)["start_time"]
        words = "node", "restart", agent.name, "--name", cluster.name
        assert meslab_json(*words) == {"node": agent.name}
        assert state(agent.url)["start_time"] > started
        assert cluster.wait_for_agent(agent.name, timeout=0).id == agent.id
    framework.kill()
    # Only an executor that has reconnected can report this.
    while (status := framework.status())["state"] in ("TASK_RUNNING", "TASK_UNREACHABLE"):
        pass
    assert (status["state"], status["source"]) == ("TASK_KILLED", "SOURCE_EXECUTOR")


def test_a_task_that_is_not_checkpointed_ends_when_its_agent_restarts(cluster):
    framework = Framework(cluster)
    framework.launch("sleep 6016")
    framework.until("state", "TASK_RUNNING")
    [task] = cluster.wait_for_tasks(framework=framework.scheduler.framework_id)
    agent = cluster.node(task.agent)
    look = "grep -qsx '601[6]' -z /proc/[0-9]*/cmdline"
    meslab.wait_until(lambda: agent.host.run(look).rc == 0)
    agent.restart()
    assert next_other_than(framework, "TASK_RUNNING") == "TASK_LOST"
    meslab.wait_until(lambda: agent.host.run(look).rc != 0)
    framework.scheduler.teardown()


def test_a_restart_of_the_master_leaves_tasks_running(cluster, victim):
    framework, _ = victim
    before = state(cluster.master_url)["id"]
    cluster.node("master").restart()
    assert state(cluster.master_url)["id"] != before
    identity = {"value": framework.scheduler.framework_id}
    assert [each.state for each in cluster.tasks(framework=identity["value"])] == ["TASK_RUNNING"]
    framework.scheduler = Framework(cluster, checkpoint=True, id=identity).scheduler


def test_the_leader_is_killed_and_started(cluster):
    leader = cluster.kill_leader()
    assert (leader.name, cluster.status()["master_state"]) == ("master", "stopped")
    leader.start()
    assert cluster.run(["true"], gpus=1).exit_code == 0


def test_up_mends_every_fault(cluster, driver, on_driver):
    cluster.agents[0].cut()
    cluster.agents[1].pause()
    # Otherwise the master may drop an agent just after `up`, for the pings that it has missed.
    eventually(lambda: not state(cluster.master_url)["slaves"])
    cluster.node("master").pause()
    assert cluster.status()["master_state"] == "unresponsive"
    meslab.up(name="faults", gpu_mode=NO_CARDS[driver], **on_driver)
    assert cluster.status()["faults"] == {}
    results = cluster.run_many(["true"], gpus=2, count=2)
    assert [result.exit_code for result in results] == [0, 0]


def test_each_node_is_a_testinfra_host(cluster):
    host = cluster.agents[1].host
    assert host.run("printf '\\377%%s' %s", "a 'b' $c").stdout_bytes == b"\xffa 'b' $c"
    assert (host.file("/etc/passwd").contains("root"), host.file("/none").exists) == (True, False)
    assert cluster.node("master").host.run("exit 3").rc == 3


@pytest.mark.slow
def test_agents_come_and_go(cluster, driver, victim):
    framework, agent = victim
    if driver == "ssh":
        with pytest.raises(meslab.InputError, match="cannot add or remove agents"):
            cluster.add_agent()
        return
    words = "node", "add", "--name", cluster.name, "--gpus", 5, "--attributes", "rack:new"
    assert meslab_json(*words) == {"node": "agent-3"}
    agent.kill()
    assert next_other_than(framework, "TASK_RUNNING") == "TASK_UNREACHABLE"
    agent.remove()
    framework.scheduler.call(
        "RECONCILE", tasks=[{"task_id": TASK_ID, "agent_id": {"value": agent.id}}]
    )
    assert next_other_than(framework, "TASK_UNREACHABLE") == "TASK_GONE_BY_OPERATOR"
    framework.scheduler.teardown()
    assert cluster.run(["true"], gpus=5).agent == "agent-3"
    again = cluster.add_agent()
    assert (again.name, again.resources["gpus"]) == (agent.name, 2)
    assert again.id != agent.id
    assert len({each.resources["ports"] for each in cluster.agents}) == 3
    assert len({state(each.url)["hostname"] for each in cluster.agents}) == 3
    with pytest.raises(meslab.InputError, match="not an agent"):
        cluster.node("master").remove()
