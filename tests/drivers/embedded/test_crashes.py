"""Whatever is killed, and whenever, meslab tells the truth and cleans up."""

import json
import signal
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

import meslab
from tests.support.cli import finish, meslab_cli, meslab_json, spawn
from tests.support.framework import Framework
from tests.support.nodes import daemon, folder_of, kill_node
from tests.support.observe import eventually, is_alive, pid_in, processes_mentioning, state, tasks

# A task that drops its environment, its session and its parent.
ESCAPE = "(env -i setsid sleep 600 & echo $! > escaped); echo $$ > task; exec sleep 600"


@pytest.fixture
def stranger():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


def job(cluster, script=ESCAPE):
    return spawn("run", "--name", cluster.name, "--gpus", 2, "--workdir", ".", "sh", "-c", script)


def leftovers(name):
    return processes_mentioning(f"/clusters/{name}/")


def test_down_ends_executors_and_tasks_however_they_hide(start, name):
    cluster = start(agents=1)
    run = job(cluster)
    pids = pid_in(Path("task")), pid_in(Path("escaped"))
    assert any("meslab.jobs.scheduler" in each.cmdline() for each in leftovers(name))
    cluster.down()
    assert not any(map(is_alive, pids))
    assert leftovers(name) == []
    assert "lost" in finish(run, 1).stderr


def test_down_finds_tasks_after_all_of_meslabs_own_processes_were_killed(start):
    cluster = start(agents=1)
    run = job(cluster, "echo $$ > task; exec sleep 600")
    task = pid_in(Path("task"))
    parents = psutil.Process(task).parents()
    ancestors = parents[: [each.name() for each in parents].index("meslab-node") + 1]
    for process in ancestors:  # first, or the scheduler would have the dead run's task killed
        process.suspend()
    run.kill()
    for process in ancestors:
        process.kill()
    assert is_alive(task)
    cluster.down()
    assert not is_alive(task)
    finish(run, -signal.SIGKILL)


@pytest.mark.slow
def test_the_master_outlives_an_agent_that_is_lost_twice_just_after_a_run(start):
    cluster = start(agents=1, quick_faults=True)
    [agent] = cluster.agents
    assert cluster.run(["true"]).exit_code == 0
    for _ in range(2):
        agent.pause()
        eventually(lambda: not state(cluster.master_url)["slaves"])
        agent.resume()
    assert cluster.run(["true"]).exit_code == 0


def test_down_removes_what_a_task_made_read_only(start, name, home):
    cluster = start(agents=1)
    assert cluster.run("mkdir -p a/b && touch a/b/c && chmod 0 a/b a").exit_code == 0
    cluster.down()
    assert not (home / "clusters" / name).exists()


def test_a_lost_agent_ends_its_task_and_those_that_wait_for_it(start):
    cluster = start(agents=1)
    first = job(cluster)
    pids = pid_in(Path("task")), pid_in(Path("escaped"))
    second = job(cluster)
    assert "Waiting" in second.stderr.readline()
    kill_node(cluster, "agent-1")
    assert "The agent agent-1 was lost" in finish(first, 1).stderr
    assert "lost or stopped: agent-1" in finish(second, 1).stderr
    eventually(lambda: not any(map(is_alive, pids)))
    assert "meslab up" in finish(job(cluster), 1).stderr


@pytest.mark.slow
def test_an_agent_that_hangs_is_lost_too(start):
    cluster = start({"master_flags": {"agent_ping_timeout": "1secs"}}, agents=1)
    run = job(cluster)
    pid_in(Path("task"))
    daemon(cluster, "agent-1").suspend()
    assert "agent-1 was lost" in finish(run, 1).stderr


@pytest.mark.slow
def test_a_lost_master_ends_the_run_and_its_task(start):
    cluster = start(agents=1)
    run = job(cluster, "trap '' TERM; echo $$ > task; echo up; while :; do sleep 1; done")
    assert run.stdout.readline() == "up\n"
    kill_node(cluster, "master")
    assert "master was lost" in finish(run, 1).stderr
    eventually(lambda: not is_alive(pid_in(Path("task"))))


def test_an_agent_that_mesos_shuts_down_is_seen_as_stopped_and_comes_back(start):
    cluster = start(agents=1)
    daemon(cluster, "agent-1").send_signal(signal.SIGUSR1)
    eventually(lambda: cluster.agents[0].state == "stopped")
    assert start(agents=1).run(["true"], gpus=2).exit_code == 0


def test_a_stranger_with_a_recorded_process_id_is_left_alone(start, name, stranger):
    cluster = start(agents=1)
    framework = Framework(cluster, checkpoint=True)
    framework.launch("sleep 600")
    framework.until("state", "TASK_RUNNING")
    for node in "master", "agent-1":
        kill_node(cluster, node)
    eventually(lambda: not leftovers(name))
    nodes = folder_of(cluster, "master").parent
    recorded = [*nodes.glob("*/pid"), *nodes.glob("*/run/**/pid"), *nodes.glob("**/forked.pid")]
    assert len(recorded) >= 4
    for path in recorded:
        path.write_text(str(stranger.pid))
    assert cluster.status()["state"] == "stopped"
    assert start(agents=1).run(["true"], gpus=2).exit_code == 0
    assert "TASK_RUNNING" not in [task["state"] for task in tasks(cluster.master_url)]
    for path in nodes.glob("*/pid"):
        path.write_text(str(stranger.pid))
    cluster.down()
    assert leftovers(name) == []
    assert stranger.poll() is None


def test_a_stopped_cluster_moves_if_its_port_is_taken_and_a_running_one_says_so(start):
    cluster = start(agents=1)
    url = cluster.master_url
    kill_node(cluster, "master")
    with socket.create_server(("127.0.0.1", urlsplit(url).port)):
        with pytest.raises(meslab.MeslabError, match="taken its port"):
            start(agents=1)
        kill_node(cluster, "agent-1")
        moved = start(agents=1)
    assert moved.master_url == cluster.master_url != url
    assert moved.run(["true"], gpus=2).exit_code == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_rolls_up_back(embedded, name, home, number):
    # These agents put off registering, so that `up` is still waiting.
    Path("meslab.yaml").write_text("agents: {flags: {registration_backoff_factor: 1days}}")
    up = spawn("up", "--name", name)
    eventually((home / "clusters" / name / "nodes/agent-2/pid").exists)
    up.send_signal(number)
    finish(up, 128 + number)
    assert leftovers(name) == []
    assert meslab_json("ls", "--name", name) == []
    assert (home / "failed" / name / "master.log").exists()


@pytest.mark.parametrize("moment", [".", "state.json", "nodes/master", "nodes/agent-3/pid"])
@pytest.mark.parametrize("then", ["down", "up"])
def test_after_kill_9_of_up_both_down_and_up_work(embedded, name, home, moment, then):
    up = ["up", "--name", name, "--agents", 3]
    process = spawn(*up)
    while process.poll() is None and not (home / "clusters" / name / moment).exists():
        pass
    process.kill()
    process.communicate()
    recorded = (home / "clusters" / name / "state.json").exists()
    assert len(meslab_json("ls", "--name", name)) == recorded
    if then == "up":
        assert len(state(meslab_json(*up)["master_url"])["slaves"]) == 3
        assert len(leftovers(name)) == 8
    meslab_cli("down", "--name", name)
    assert leftovers(name) == []
    assert not (home / "clusters" / name).exists()


def test_a_second_ctrl_c_does_not_cut_the_rollback_short(embedded, name, home):
    Path("meslab.yaml").write_text("agents: {flags: {registration_backoff_factor: 1days}}")
    process = spawn("up", "--name", name, "--agents", 8)
    eventually((home / "clusters" / name / "nodes/agent-1").exists)
    for _ in range(10):
        process.send_signal(signal.SIGINT)
        time.sleep(0.02)
    assert "Interrupted." in process.communicate()[1]
    assert leftovers(name) == []
    assert meslab_json("ls", "--name", name) == []


def test_a_stopped_cluster_without_its_state_file_is_still_removed(start, name, home):
    cluster = start(agents=1)
    for node in "master", "agent-1":
        kill_node(cluster, node)
    (home / "clusters" / name / "state.json").unlink()
    assert [row["state"] for row in meslab_json("ls", "--name", name)] == ["damaged"]
    cluster.down()
    assert not (home / "clusters" / name).exists()


def test_detached_jobs_outlast_an_outage_of_the_master(start):
    cluster = start(agents=1, gpus=1, quick_faults=True)
    sweep = "run", "--name", cluster.name, "--detach", "--count", 2, "--gpus", 1

    def wait_for(*states):
        meslab.wait_until(cluster.jobs, lambda jobs: [job.state for job in jobs] == list(states))

    meslab_cli(*sweep, "--workdir", ".", "sh", "-c", "until [ -e go ]; do sleep 0.05; done")
    for _ in range(3):
        cluster.submit(["true"], gpus=1)
    cluster.wait_for_tasks("TASK_RUNNING", 1)
    wait_for("running", "queued", "queued", "queued")
    cluster.node("master").kill()
    meslab.wait_until(lambda: cluster.jobs()[0].reason, lambda why: "master" in (why or ""))
    assert cluster.kill_job("job-2").state == "killed"
    Path("go").touch()  # the first task ends while there is no master to tell
    start(agents=1, gpus=1, quick_faults=True)
    wait_for("finished", "killed", "finished", "finished")


@pytest.mark.parametrize(
    "command", [["up"], ["node", "start", "agent-1"], ["up", "--file", "two.yaml", "--yes"]]
)
@pytest.mark.slow
def test_an_agent_that_returns_in_its_last_missed_ping_keeps_a_new_task(start, name, command):
    pause = 3
    pings = {"agent_ping_timeout": f"{pause}secs", "max_agent_ping_timeouts": "2"}
    cluster = start({"master_flags": pings}, agents=1)
    groups = [{"name": "agent", "count": 1}, {"name": "cpu", "gpus": 0}]
    spec = {"driver": "embedded", "master_flags": pings, "agents": groups}
    Path("two.yaml").write_text(json.dumps(spec))
    [agent] = state(cluster.master_url)["slaves"]
    cluster.agents[0].kill()
    # The master pings from the registration on, so by then the agent has missed two pings.
    time.sleep(max(agent["registered_time"] + 2 * pause + 0.1 - time.time(), 0))
    meslab_cli(*command, "--name", name)
    result = cluster.run(["sleep", str(pause)], gpus=1)
    assert (result.exit_code, result.reason) == (0, None)
    # With Mesos's default pings, the agent would take 75 s to find out for itself.
    assert b"No pings from master" not in b"".join(cluster.logs("agent-1"))
