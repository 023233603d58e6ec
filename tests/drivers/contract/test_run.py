"""What every driver promises about `run`."""

import json
import os
import secrets
import signal
from pathlib import Path

import pytest

import meslab
from tests.support.cli import finish, meslab_cli, spawn
from tests.support.engine import NO_CARDS
from tests.support.framework import Framework
from tests.support.jobs import timed_out
from tests.support.observe import eventually, state, tasks

UNTIL_RELEASED = "until [ -e $RELEASE ]; do sleep 0.05; done"


@pytest.fixture(scope="module")
def shared(driver, on_driver):
    group = {"count": 2, "resources": "cpus:4;mem:2048;gpus:2", "gpu_mode": NO_CARDS[driver]}
    with meslab.up({"agents": group}, name="runs", **on_driver) as up:
        yield up


@pytest.fixture
def cluster(shared):
    """Idle before the test, and checked to become idle after it."""
    yield shared
    eventually(lambda: not state(shared.master_url)["frameworks"])


@pytest.fixture
def run(cluster):
    return ["run", "--name", cluster.name]


def running(cluster):
    return [task for task in tasks(cluster.master_url) if task["state"] == "TASK_RUNNING"]


def test_output_and_exit_code_are_the_tasks_own(run):
    result = meslab_cli(
        *run, "--gpus", 1, "--", "sh", "-c", "echo out; echo err >&2; exit 7", expect=7
    )
    assert (result.stdout, result.stderr) == ("out\n", "err\n")


def test_the_library_returns_them(cluster):
    result = cluster.run("echo out; echo 1 >/dev/stderr; echo 2 >/dev/stderr", gpus=1)
    assert (result.exit_code, result.stdout, result.stderr) == (0, "out\n", "1\n2\n")
    assert result.agent in ("agent-1", "agent-2")


def test_json_holds_the_output(run):
    report = json.loads(meslab_cli(*run, "--json", "--", "echo", "hi").stdout)
    assert (report["exit_code"], report["tasks"][0]["stdout"]) == (0, "hi\n")


@pytest.mark.parametrize(
    ("command", "exit_code"),
    [
        (["no-such-program"], 127),
        (["/etc/passwd"], 126),
        ("kill -SEGV $$", 139),
        ("kill -USR2 $$", 140),
        ("kill -35 $$", 163),
    ],
)
def test_exit_codes_are_as_in_a_shell(cluster, command, exit_code):
    assert cluster.run(command).exit_code == exit_code


def test_arguments_pass_as_they_are(run):
    words = [
        "",
        "a  b",
        "$HOME",
        "`id`",
        "'\"\\",
        "*",
        "--gpus",
        "--",
        "l1\nl2",
        "é",
        "\udcff",
        "[b]",
    ]
    assert meslab_cli(*run, "--", "printf", "%s\\0", *words).stdout.split("\0")[:-1] == words


def test_variables_pass_as_they_are(run):
    given = ["A=$HOME 'x'", "B=", "C=a=b\nc", "odd.name=1", "IFS=,", "PYTHONHOME=/nowhere"]
    options = [word for each in [*given, "MINE"] for word in ("--env", each)]
    result = meslab_cli(
        *run, *options, "--workdir", ".", "env", "-0", env={"MINE": "1", "NOT": "2"}
    )
    seen = result.stdout.split("\0")
    assert {*given, "MINE=1"} <= set(seen)
    assert "NOT=2" not in seen


def test_output_is_whole_and_may_be_any_bytes(cluster):
    data = bytes(range(256)) * 2000 + "é€".encode() * 50_000
    Path("data").write_bytes(data)
    with open("copy", "wb") as copy:
        result = cluster.run(["cat", "data"], workdir=".", stdout=copy)
    assert (result.exit_code, result.stdout) == (0, "")
    assert Path("copy").read_bytes() == data


def test_output_streams_while_the_task_runs(run):
    process = spawn(*run, "--", "sh", "-c", "printf early; sleep 600")
    assert process.stdout.read(5) == "early"
    process.terminate()
    finish(process, 128 + signal.SIGTERM)


def test_workdir_is_the_users_folder_and_its_files_are_the_users(cluster):
    folder = Path("-my 'wörk' $dir")
    folder.mkdir()
    (folder / "lr=0.1.sh").write_text("#!/bin/sh\nmkdir out; echo $1 > out/result; exit 3")
    (folder / "lr=0.1.sh").chmod(0o755)
    assert cluster.run(["./lr=0.1.sh", "done"], workdir=folder).exit_code == 3
    assert (folder / "out/result").read_text() == "done\n"
    assert (folder / "out/result").stat().st_uid == os.getuid()
    assert sorted(path.name for path in folder.iterdir()) == ["lr=0.1.sh", "out"]
    with pytest.raises(meslab.InputError, match="not a folder"):
        cluster.run(["true"], workdir="absent")


def test_ctrl_c_lets_the_task_clean_up_and_kills_it(run, cluster):
    script = "trap 'echo cleaned; exit' TERM; echo ready; sleep 600 & wait"
    process = spawn(*run, "--gpus", 1, "--", "sh", "-c", script)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGINT)
    assert finish(process, 130).stdout == "cleaned\n"
    assert running(cluster) == []


def test_a_killed_run_frees_its_gpus(run, cluster):
    process = spawn(*run, "--gpus", 2, "--count", 2, "sleep", 600)
    eventually(lambda: len(running(cluster)) == 2)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert cluster.run(["true"], gpus=2).exit_code == 0


def test_a_closed_pipe_ends_the_task(run):
    process = spawn(*run, "--", "sh", "-c", "while echo y; do sleep 0.01; done")
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (141, "")


@pytest.mark.slow
def test_timeout_kills_even_a_task_that_ignores_sigterm(run, cluster):
    result = meslab_cli(*run, "--timeout", "2s", "sh", "-c", "trap '' TERM; sleep 600", expect=124)
    assert "timed out after 2 s" in result.stderr
    assert running(cluster) == []


@pytest.mark.slow
def test_a_task_gets_its_gpus_share_and_status_shows_it(run, cluster):
    process = spawn(*run, "--gpus", 1, "sleep", 600)
    [task] = eventually(lambda: running(cluster))
    assert task["resources"] == {"cpus": 2, "mem": 1024, "gpus": 1, "disk": 0}
    table = meslab_cli("status", "--name", cluster.name).stdout
    rows = sorted(line.split()[1:5] for line in table.splitlines() if line.startswith("agent-"))
    assert rows == [["running", "0/4", "0/2048", "0/2"], ["running", "2/4", "1024/2048", "1/2"]]
    process.terminate()
    finish(process, 143)


def test_a_task_killed_for_memory_is_told_about_mem(run):
    hog = "head -c 400000000 /dev/zero | sort | sleep 600"
    result = meslab_cli(*run, "--mem", 64, "sh", "-c", hog, expect=137)
    assert "64 MB" in result.stderr
    assert "--mem" in result.stderr


@pytest.mark.parametrize(("shells", "count"), [(1, 8), (8, 1)])
@pytest.mark.not_on_hosts
def test_eight_one_gpu_jobs_on_four_gpus_run_four_at_a_time(run, cluster, shells, count):
    script = f"echo $(date +%s%N; {UNTIL_RELEASED}; date +%s%N) $MESLAB_TASK_INDEX"
    release = f"/tmp/release-{secrets.token_hex(8)}"
    options = ["--gpus", 1, "--count", count, "--env", f"RELEASE={release}"]
    processes = [spawn(*run, *options, "sh", "-c", script) for _ in range(shells)]
    eventually(lambda: len(cluster.jobs(all=True, state=["waiting", "running"])) == shells)
    eventually(lambda: len(running(cluster)) == 4)
    late = timed_out(cluster, gpus=1)
    assert (late.exit_code, late.agent) == (124, None)
    assert "wants 1 GPU; the most free on one agent is 0" in late.reason
    assert len(tasks(cluster.master_url)) == 4
    for agent in cluster.agents:
        cluster.exec(agent.name, ["touch", release])
    results = [finish(process) for process in processes]
    for agent in cluster.agents:
        cluster.exec(agent.name, ["rm", "-f", release])
    lines = [list(map(int, line.split())) for each in results for line in each.stdout.splitlines()]
    assert sorted(index for _, _, index in lines) == list(range(count)) * shells
    assert any("Waiting" in result.stderr and "GPU" in result.stderr for result in results)
    assert max(sum(a <= start < b for a, b, _ in lines) for start, _, _ in lines) == 4


@pytest.mark.not_on_hosts
def test_tasks_side_by_side_do_not_tear_each_others_lines(run):
    script = "printf a$MESLAB_TASK_INDEX; sleep 0.3; echo b; exit $((MESLAB_TASK_INDEX * 5))"
    result = meslab_cli(*run, "--count", 3, "sh", "-c", script, expect=5)
    assert sorted(result.stdout.split()) == ["a0b", "a1b", "a2b"]
    assert "Task 2 failed: The command exited with status 10" in result.stderr


@pytest.mark.not_on_hosts
@pytest.mark.slow
def test_a_framework_that_hoards_offers_is_named_as_the_cause(run, cluster):
    hoarder = Framework(cluster)
    eventually(lambda: len(state(cluster.master_url)["frameworks"][0]["offers"]) == 2)
    process = spawn(*run, "echo", "done")
    named = f"the framework 'test' ({hoarder.scheduler.framework_id}) keeps the offers"
    assert named in process.stderr.readline()
    hoarder.scheduler.teardown()
    assert finish(process).stdout == "done\n"


@pytest.mark.not_on_hosts
def test_a_last_line_without_its_end_does_not_join_another_tasks(run):
    assert sorted(meslab_cli(*run, "--count", 2, "printf", "x").stdout.split()) == ["x", "x"]


def test_output_that_the_task_removed_is_not_passed_over_in_silence(cluster):
    assert "output is lost" in cluster.run("rm ./*; echo result").reason


@pytest.mark.not_on_hosts
def test_a_task_that_settles_for_less_than_its_share_is_told(run, cluster):
    hogs = spawn(*run, "--gpus", 1, "--mem", 1400, "--count", 2, "sleep", 600)
    eventually(lambda: len(running(cluster)) == 2)
    assert "648 MB of memory, not its share of 1024" in meslab_cli(*run, "--gpus", 1, "true").stderr
    assert cluster.verify()["checks"][1]["status"] == "warn"
    hogs.terminate()
    finish(hogs, 143)


@pytest.mark.not_on_hosts
def test_what_no_agent_could_hold_is_refused_with_the_numbers(run):
    result = meslab_cli(*run, "--gpus", 3, "true", expect=2)
    assert "wants 3 GPUs; the most on one agent is 2" in result.stderr
