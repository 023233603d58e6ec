"""Who gets the resources, on a real master and agent."""

import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import meslab
from tests.support.cli import finish, meslab_cli, meslab_json, spawn
from tests.support.framework import Framework
from tests.support.jobs import await_reason, await_start, gated, starts, timed_out
from tests.support.observe import eventually, is_alive, pid_in, state


@pytest.mark.parametrize("detached", [False, True])
def test_a_large_job_gets_its_turn_among_a_stream_of_small_runs(cluster, detached):
    done = threading.Event()

    def stream(seconds):
        while not done.is_set():
            assert cluster.run(["sleep", seconds], gpus=1).exit_code == 0

    with ThreadPoolExecutor(6) as pool:
        streams = [pool.submit(stream, f"0.{n + 10}") for n in range(6)]
        eventually(lambda: len(cluster.jobs(all=True, state="running")) == 4)
        try:
            if detached:
                cluster.wait(cluster.submit(["true"], gpus=4, label="large").id, 60)
            else:
                cluster.run(["true"], gpus=4, label="large", timeout=60)
        finally:
            done.set()
    assert [each.result() for each in streams] == [None] * 6
    jobs = cluster.jobs(all=True)
    at = max(index for index, job in enumerate(jobs) if job.label == "large")
    assert jobs[at].exit_code == 0
    assert [job.id for job in jobs[at:] if job.started < jobs[at].started] == []


def test_saved_gpus_go_to_no_other_framework_and_the_rest_goes_to_runs(cluster):
    small = {"cpus": 0.5, "mem": 64}
    cluster.submit(gated("first"), gpus=1, **small)
    large = cluster.submit(["true"], gpus=4, **small)
    await_reason(cluster, large, "wants 4 GPUs; the most free on one agent is 3")
    other = Framework(cluster, "GPU_RESOURCES")
    assert cluster.run(["true"], **small).exit_code == 0
    late = timed_out(cluster, gpus=1, **small)
    assert f"saved for {large.id}, which is ahead of it" in late.reason
    other.scheduler.teardown()
    assert cluster.run(["true"], gpus=1, priority=1, **small).exit_code == 0
    Path("first").touch()
    assert cluster.wait(large.id, 30).exit_code == 0


def test_a_job_never_waits_for_what_is_saved_for_a_later_job(start):
    cluster = start(agents=2, gpus=2)
    hoarder = Framework(cluster, "GPU_RESOURCES")
    eventually(lambda: len(state(cluster.master_url)["frameworks"][0]["offers"]) == 2)
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(cluster.run, ["true"], gpus=2, timeout=60) for _ in range(2)]
        try:
            eventually(lambda: len(cluster.jobs(all=True)) == 2)
            first = cluster.jobs(all=True)[0]
            await_reason(cluster, first, "keeps the offers")
        finally:
            hoarder.scheduler.teardown()
    assert [run.result().exit_code for run in runs] == [0, 0]


def test_a_job_that_waits_for_a_gpu_leaves_the_cpus_to_other_frameworks(cluster):
    cluster.submit(gated("all"), gpus=4, cpus=1, mem=64)
    await_reason(cluster, cluster.submit(["true"], gpus=1), "wants 1 GPU")
    other = Framework(cluster)
    assert other.run("true")["state"] == "TASK_FINISHED"
    other.scheduler.teardown()


def test_jobs_start_by_priority_and_then_strictly_by_arrival(cluster):
    blocker = cluster.submit(gated("blocker"), gpus=3)
    await_start("blocker")
    given = [("big", 4, 0), ("small", 1, 0), ("low", 4, -1), ("urgent", 4, 5)]
    script = "echo $0 >>order"
    jobs = [
        cluster.submit(["sh", "-c", script, name], gpus=gpus, priority=priority, workdir=".")
        for name, gpus, priority in given
    ]
    states = ["running", "queued", "queued", "queued", "waiting"]
    meslab.wait_until(lambda: [cluster.job(j.id).state for j in (blocker, *jobs)] == states)
    Path("blocker").touch()
    cluster.wait(jobs[2].id, 30)
    assert Path("order").read_text().split() == ["urgent", "big", "small", "low"]


def test_a_detached_job_waits_for_its_full_default_memory(cluster):
    cluster.submit(gated("hog"), gpus=1, mem=1700)
    job = cluster.submit("echo $MESLAB_MEM", gpus=1)
    await_reason(cluster, job, "wants 512 MB of memory; the most free on one agent is 348")
    Path("hog").touch()
    assert b"".join(cluster.logs(job.id, follow=True)) == b"512\n"


def test_the_fpga_of_a_killed_run_goes_to_nobody_until_its_task_has_ended(cluster):
    stubborn = "trap '' TERM; echo $$ >pid; while :; do sleep 0.05; done"
    words = "--resources", "fpgas:1", "--grace", "1s", "--workdir", ".", "sh", "-c", stubborn
    run = spawn("run", "--name", cluster.name, *words)
    pid = pid_in(Path("pid"))
    after = cluster.submit(f"! kill -0 {pid}", resources="fpgas:1")
    assert is_alive(pid)
    run.kill()
    finish(run, -signal.SIGKILL)
    assert cluster.wait(after.id, 30).exit_code == 0
    assert cluster.jobs(all=True)[-2].state == "killed"


def test_a_gang_starts_all_tasks_or_none(cluster):
    cluster.submit(gated("two"), gpus=2)
    gang = cluster.submit(gated("gang"), count=3, gpus=1, gang=True)
    await_reason(cluster, gang, "the gang has 3 tasks, and the agents have room for 2")
    assert starts("gang") == 0
    Path("two").touch()
    eventually(lambda: starts("gang") == 3)
    with pytest.raises(meslab.InputError, match="5 tasks, and the agents could hold 4"):
        cluster.submit(["true"], count=5, gpus=1, gang=True)


def test_a_gang_ends_when_one_task_fails_and_is_retried_whole(cluster):
    script = """echo >>began; until [ $(($(wc -l <began) % 3)) = 0 ]; do sleep 0.02; done
        [ $RANK = 2 ] || exec sleep 600; exit 9"""
    job = cluster.submit(script, count=3, gpus=1, gang=True, retries=1, workdir=".")
    ended = cluster.wait(job.id, 30)
    assert (ended.state, ended.exit_code, len(Path("began").read_text())) == ("failed", 9, 6)
    assert [task.state for task in ended.tasks] == ["killed", "killed", "failed"]
    assert "task 2 of its gang failed" in ended.tasks[0].reason
    assert cluster.retry(job.id).count == 3


def test_a_retry_takes_new_sizes_from_resources_too(cluster):
    job = cluster.wait(cluster.submit(["false"], gpus=1, cpus=1).id, 30)
    assert cluster.retry(job.id, resources="gpus:2;cpus:2").gpus == 2


def test_retries_repeat_only_the_failed_task(cluster):
    script = "i=$MESLAB_TASK_INDEX; echo >>t$i; [ $(wc -l <t$i) -gt $((i * 2)) ]"
    results = cluster.run_many(script, count=3, retries=2, workdir=".")
    assert [result.exit_code for result in results] == [0, 0, 1]
    assert [len(Path(f"t{index}").read_text()) for index in range(3)] == [1, 3, 3]


def test_after_holds_up_no_other_job_and_a_failure_ends_the_chain(cluster):
    first = cluster.submit(gated("first"))
    second = cluster.submit(["false"], after=first.id.removeprefix("job-"))
    third = cluster.submit(["true"], after=[first.id, second.id])
    assert cluster.wait(cluster.submit(["true"]).id, 30).exit_code == 0
    assert (second.state, first.id in second.reason) == ("queued", True)
    Path("first").touch()
    ended = cluster.wait(third.id, 30)
    assert (ended.exit_code, ended.started, second.id in ended.reason) == (1, None, True)
    assert cluster.job(second.id).started >= cluster.job(first.id).ended


def test_grace_is_the_time_that_a_killed_task_has(cluster):
    script = "trap 'sleep 3.5; echo saved; exit' TERM; echo >>slow.began; sleep 600 & wait"
    job = cluster.submit(script, grace=60, workdir=".")
    await_start("slow")
    assert cluster.kill_job(job.id).exit_code == 143
    assert b"".join(cluster.logs(job.id)) == b"saved\n"


@pytest.mark.slow
def test_the_commands_list_wait_and_kill(cluster):
    name = "--name", cluster.name
    ids = [cluster.submit(gated("gate"), gpus=4, label=f"l{n}").id for n in range(3)]
    await_start("gate")
    assert "goes on" in meslab_cli("wait", ids[0], "--timeout", "0.1", *name, expect=124).stderr
    heading, row = meslab_cli("jobs", "--state", "running", *name).stdout.splitlines()
    assert dict(zip(heading.split(), row.split(), strict=False))["LABEL"] == "l0"
    assert "no job 'job-0'" in meslab_cli("kill", ids[0], "job-0", *name, expect=2).stderr
    assert [job["state"] for job in meslab_json("kill", *ids, *name)] == ["killed"] * 3
    assert starts("gate") == 1
    cluster.run(["echo", "kept"])
    assert meslab_json("jobs", *name)[-1]["id"] == ids[-1]
    last = meslab_json("jobs", "--all", *name)[-1]["id"]
    assert (last[:4], meslab_cli("logs", last, *name).stdout) == ("run-", "kept\n")
    assert "no failed task" in meslab_cli("retry", last, *name, expect=2).stderr


def test_the_framework_is_torn_down_when_idle(cluster):
    cluster.run(["true"])
    assert cluster.tasks() == []
    eventually(lambda: not state(cluster.master_url)["frameworks"])
    assert state(cluster.master_url)["completed_frameworks"][-1]["name"] == "meslab-run"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--label", "a\nb"], "--label must be one line"),
        (["--retries", "-1"], "--retries must be a whole number of at least 0"),
        (["--priority", "9999999"], "--priority 9999999 is past the limit"),
        (["--grace", "soon"], "--grace: 'soon' is not a time"),
        (["--after", "job-99999"], "There is no job 'job-99999'"),
        (["--mount", "absent"], "absent is not a folder"),
        (["--mount", ".:relative"], "must start with '/'"),
        (["--mount", ".:/data"], "in place, and writable"),
        (["-i", "--count", "2"], "for one task"),
        (["-it"], "needs a terminal"),
        (["-id"], "no stdin"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_queued(cluster, words, message):
    before = cluster.jobs(all=True)
    assert message in meslab_cli("run", "--name", cluster.name, *words, "true", expect=2).stderr
    assert cluster.jobs(all=True) == before


def test_whole_numbers_may_be_floats(cluster):
    job = cluster.submit(["true"], count=2.0, priority=1.0, retries=1.0, gang=True)
    assert [task.exit_code for task in cluster.wait(job.id, 30).tasks] == [0, 0]


def test_text_that_has_no_encoding_is_refused(cluster):
    with pytest.raises(meslab.InputError, match=r"cannot hold '\\ud800'"):
        cluster.submit(["echo", "\ud800"])


def test_two_installations_of_meslab_share_a_cluster(cluster, tmp_path):
    shutil.copytree(Path(meslab.__file__).parent, tmp_path / "other/meslab")
    first = cluster.submit(gated("first"))
    await_start("first")
    submit = [sys.executable, "-m", "meslab", "run", "--name", cluster.name, "-d", "true"]
    job_id = subprocess.check_output(submit, cwd=tmp_path / "other", text=True).strip()
    assert (cluster.wait(job_id, 30).exit_code, cluster.job(first.id).state) == (0, "running")
