"""The queue goes on after its scheduler, its framework or the whole machine was lost."""

import signal
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import urllib3

import meslab
from meslab.base import home
from meslab.jobs.scheduler.database import Database
from meslab.jobs.scheduler.table import JobTable
from tests.support.cli import finish, spawn
from tests.support.jobs import await_start, gated, starts
from tests.support.nodes import kill_node, scheduler
from tests.support.observe import eventually, is_alive, pid_in, state


def kill_for_good(cluster):
    """Kills the scheduler and the shell that would start it again."""
    process = scheduler(cluster)
    for each in process.parent(), process:
        each.kill()
    eventually(lambda: not is_alive(process.pid))


def test_runs_and_jobs_outlast_a_killed_scheduler(cluster):
    run = spawn("run", "--name", cluster.name, "--gpus", 2, *gated("run", "echo end; exit 3"))
    await_start("run")
    jobs = [cluster.submit(gated(name, "exit 5"), gpus=2) for name in ("one", "two")]
    await_start("one")
    scheduler(cluster).kill()
    for name in "run", "one", "two":
        Path(name).touch()
    assert finish(run, 3).stdout == "end\n"
    assert [cluster.wait(job.id, 30).exit_code for job in jobs] == [5, 5]
    assert list(map(starts, ("run", "one", "two"))) == [1, 1, 1]


def test_a_task_that_ends_while_there_is_no_scheduler_keeps_its_code_and_output(cluster):
    job = cluster.submit(gated("gate", "echo last; exit 6"))
    await_start("gate")
    kill_for_good(cluster)
    Path("gate").touch()
    eventually(lambda: not cluster.agents[0].used["cpus"])
    assert cluster.wait(job.id, 30).exit_code == 6
    assert b"".join(cluster.logs(job.id)) == b"last\n"


def test_a_run_that_died_with_the_scheduler_never_starts(cluster):
    first = cluster.submit(gated("first"), gpus=4)
    await_start("first")
    run = spawn("run", "--name", cluster.name, "--gpus", 4, *gated("run"))
    eventually(lambda: cluster.jobs(all=True, state="waiting"))
    run.send_signal(signal.SIGSTOP)
    kill_for_good(cluster)
    run.kill()
    run.communicate()
    Path("first").touch()
    assert cluster.wait(first.id, 30).exit_code == 0
    assert (cluster.run(["true"], gpus=4).exit_code, starts("run")) == (0, 0)


@pytest.mark.parametrize("gang", [False, True])
def test_tasks_that_were_stored_but_never_launched_keep_their_place(cluster, gang):
    first = cluster.submit(gated("first"), gpus=4)
    job = cluster.submit(gated("job"), gpus=1, count=2, gang=gang)
    await_start("first")
    kill_for_good(cluster)
    # This is what a scheduler leaves if it is killed just before it sends its ACCEPT.
    with closing(Database(home.queue_folder(cluster.name))) as database:
        table = JobTable(database)
        [running], queued = table.live.values(), table.jobs[job.id]
        for index in queued.take_attempt().task, queued.take_attempt().task:
            fields = {"job": job.id, "index": index, "state": "starting", "started": time.time()}
            table.start_task(queued, replace(running, **fields))
        table.commit()
    Path("first").touch()
    Path("job").touch()
    assert [cluster.wait(each.id, 30).exit_code for each in (first, job)] == [0, 0]
    assert starts("job") == 2


@pytest.mark.slow
def test_after_a_teardown_the_queue_goes_on_and_no_gpu_is_held_twice(cluster):
    stubborn = "trap '' TERM; echo $$ >pid; while :; do sleep 0.05; done"
    first = cluster.submit(stubborn, gpus=4, workdir=".")
    second = cluster.submit(f"! kill -0 {pid_in(Path('pid'))}", gpus=4)
    [old] = state(cluster.master_url)["frameworks"]
    urllib3.request("POST", f"{cluster.master_url}/teardown", body=f"frameworkId={old['id']}")
    assert "torn down" in cluster.wait(first.id, 30).reason
    assert cluster.wait(second.id, 30).exit_code == 0


def test_a_lost_agents_job_keeps_its_output_and_restarts_only_with_retries(cluster):
    script = "echo so far; echo >>$0.began; until [ -e go ]; do sleep 0.02; done"
    once, twice = (
        cluster.submit(["sh", "-c", script, name], retries=retries, workdir=".")
        for retries, name in enumerate(("once", "twice"))
    )
    eventually(lambda: b"".join(cluster.logs(once.id)) and starts("twice"))
    cluster.node("agent-1").kill()
    assert "agent-1 was lost" in cluster.wait(once.id, 30).reason
    assert b"".join(cluster.logs(once.id)) == b"so far\n"
    Path("go").touch()
    cluster.node("agent-1").start()
    assert cluster.wait(twice.id, 30).exit_code == 0
    assert (starts("once"), starts("twice")) == (1, 2)


def test_after_a_reboot_up_alone_resumes_the_queue(start):
    cluster = start(agents=1, gpus=1)
    jobs = [cluster.submit(gated(name), gpus=1) for name in ("running", "next", "last")]
    await_start("running")
    kill_for_good(cluster)
    for node in "master", "agent-1":
        kill_node(cluster, node)
    eventually(lambda: cluster.status()["state"] == "stopped")
    Path("next").touch()
    start(agents=1, gpus=1)
    await_start("last")
    assert [cluster.job(job.id).state for job in jobs] == ["lost", "finished", "running"]
    assert starts("running") == 1


def test_a_master_that_is_confirmed_while_the_scheduler_connects_is_not_called_lost(start, caplog):
    cluster = start(agents=1)
    cluster.submit(gated("job"))
    await_start("job")
    kill_for_good(cluster)
    with closing(Database(home.queue_folder(cluster.name))) as database:
        table = JobTable(database)
        table.set_variable("master_id", "the id before a reboot")
        table.commit()
    cluster.node("master").pause()  # so that the scheduler's first attempt lasts
    cluster.jobs()
    cluster._queue().resume()  # as `up` does
    cluster.node("master").resume()
    with caplog.at_level("INFO", "meslab"):
        assert cluster.run(["true"]).exit_code == 0
    assert "does not answer" not in caplog.text


def test_a_job_runs_after_another_that_was_killed_while_its_executor_started(start):
    cluster = start(agents=1)
    # The launcher waits, so that the kill comes first, and so that the executor ends slowly.
    launcher = home.clusters_folder() / cluster.name / "programs/mesos-containerizer"
    launcher.write_text(launcher.read_text().replace("exec ", "sleep 0.5; ") + "sleep 1\n")
    log = launcher.parent.with_name("nodes") / "agent-1/log"
    job = cluster.submit(["true"])
    eventually(lambda: "Launching container" in log.read_text())
    cluster.kill_job(job.id)
    eventually(lambda: "Shutting down executor" in log.read_text())
    result = cluster.wait(cluster.submit(["true"]).id, 30)
    assert (result.exit_code, result.reason) == (0, None)


@pytest.mark.slow
def test_a_lost_master_ends_a_run_and_spares_the_job_beside_it(start):
    cluster = start(agents=1, quick_faults=True)
    job = cluster.submit(gated("job"))
    run = spawn("run", "--name", cluster.name, *gated("run"))
    await_start("run")
    cluster.node("master").kill()
    assert "master was lost" in finish(run, 1).stderr
    cluster.node("master").start()
    Path("job").touch()
    assert (cluster.wait(job.id, 30).exit_code, starts("job")) == (0, 1)


def test_a_role_that_the_master_refuses_fails_only_its_own_job(start):
    cluster = start({"master_flags": {"roles": "ml"}}, agents=1)
    job = cluster.submit(gated("job"), role="ml")
    assert "refused the role 'other'" in cluster.run(["true"], role="other").reason
    Path("job").touch()
    assert cluster.wait(job.id, 30).exit_code == 0


def test_jobs_run_under_acls_that_allow_only_their_role(start):
    anyone = {"principals": {"type": "ANY"}}
    acls = {
        "permissive": False,
        "register_agents": [anyone | {"agents": {"type": "ANY"}}],
        "register_frameworks": [anyone | {"roles": {"values": ["ml"]}}],
        "run_tasks": [anyone | {"users": {"type": "ANY"}}],
    }
    cluster = start({"master_flags": {"acls": acls}}, agents=1)
    assert "Not authorized" in cluster.run(["true"]).reason
    assert cluster.run(["true"], role="ml").exit_code == 0


def test_down_leaves_no_scheduler(start):
    cluster = start(agents=1)
    cluster.submit(["sleep", "600"])
    process = scheduler(cluster)
    cluster.down()
    assert not is_alive(process.pid)
    with pytest.raises(meslab.MeslabError, match="not running"):
        cluster.submit(["true"])
