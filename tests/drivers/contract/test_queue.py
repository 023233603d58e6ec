"""What every driver promises about job control. tests/jobs tests the order and the crashes."""

import json
import os
import secrets
import subprocess
import time
from pathlib import Path

import pexpect
import pytest

import meslab
from tests.support.cards import OPENABLE
from tests.support.cli import COMMAND, finish, meslab_cli, meslab_json, spawn
from tests.support.engine import NO_CARDS
from tests.support.observe import eventually

MEET = """
import os, socket, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
if rank == 0:
    server = socket.create_server(("", address[1]))
    print(sorted(server.accept()[0].recv(9).decode() for _ in range(size - 1)))
else:
    while (peer := socket.socket()).connect_ex(address):
        time.sleep(0.05)
    peer.sendall(os.environ["NODE_RANK"].encode())
"""


@pytest.fixture(scope="module")
def cluster(driver, on_driver):
    group = {"count": 2, "resources": "cpus:4;mem:2048;gpus:2", "gpu_mode": NO_CARDS[driver]}
    with meslab.up({"agents": group}, name="queue", **on_driver) as up:
        yield up


@pytest.fixture
def name(cluster):
    return "--name", cluster.name


def test_stdin_passes_whole_with_i_and_gets_a_hint_without(name):
    data = bytes(range(256)) * 1000
    words = [*COMMAND, "run", *name]
    done = subprocess.run(
        [*words, "-i", "sh", "-c", "cat; echo e >&2"], input=data, capture_output=True
    )
    assert (done.returncode, done.stdout == data, done.stderr) == (0, True, b"e\n")
    done = subprocess.run([*words, "cat"], input=b"lost", capture_output=True)
    assert (done.stdout, b"add -i" in done.stderr) == (b"", True)


def test_it_gives_a_shell_on_a_gpu_with_resizing_and_ctrl_c(name, driver):
    words = [
        *COMMAND[1:],
        "run",
        *name,
        "-it",
        "--gpus",
        "1",
        "-e",
        "PS1=ready> ",
        "bash",
        "--norc",
    ]
    with pexpect.spawn(COMMAND[0], words, dimensions=(31, 97), timeout=60) as shell:
        shell.expect("ready> ")
        assert b"mesos" not in shell.before.lower()
        shell.sendline("stty size")
        shell.expect("31 97")
        shell.setwinsize(40, 120)
        shell.sendline("until [ $(stty size | tr -d ' ') = 40120 ]; do sleep 0.1; done; stty size")
        shell.expect("40 120")
        shell.sendline("sh -c 'echo sleep$((1))ng; exec sleep 600'")
        shell.expect("sleep1ng")
        shell.sendintr()
        shell.expect("ready> ")
        if driver != "embedded":
            shell.sendline(f"{OPENABLE.strip()}")
            shell.expect(r"/dev/nvidia100\d")
        shell.sendline("exit 5")
        shell.expect(pexpect.EOF)
        assert shell.wait() == 5


def test_a_gangs_tasks_find_each_other_across_agents(cluster):
    results = cluster.run_many(["python3", "-c", MEET], count=3, gpus=1, gang=True)
    assert [result.exit_code for result in results] == [0] * 3, results
    assert results[0].stdout == "['1', '2']\n"
    assert {result.agent for result in results} == {"agent-1", "agent-2"}


@pytest.mark.slow
def test_a_job_is_labelled_waited_for_and_retried_in_its_failed_tasks(name, driver):
    script = "i=$MESLAB_TASK_INDEX; echo out$i; echo err >&2; echo end; [ $i != $BAD ] || exit 4"
    options = "--label", "try [b]1", "--count", 2, "--gpus", 1, "-e", "BAD=1"
    job = meslab_cli("run", *name, "-d", *options, "sh", "-c", script).stdout.strip()
    assert "exit code 4" in meslab_cli("wait", job, *name, expect=4).stderr
    shown = meslab_json("jobs", job, *name)
    assert [(each["state"], each["exit_code"]) for each in shown["tasks"]] == [
        ("finished", 0),
        ("failed", 4),
    ]
    assert [len(each["cards"]) for each in shown["tasks"]] == [driver != "embedded"] * 2
    assert shown["submitted"] <= shown["started"] <= shown["ended"]
    assert meslab_cli("logs", job, "--task", 1, *name).stdout == "out1\nerr\nend\n"
    again = meslab_cli("retry", job, "-e", "BAD=9", *name).stdout.strip()
    [retried] = meslab_json("wait", again, *name)
    assert (retried["label"], [each["index"] for each in retried["tasks"]]) == ("try [b]1", [1])
    assert meslab_cli("logs", again, *name).stdout == "out1\nerr\nend\n"


def test_a_detached_job_has_its_folders_until_it_ends(cluster, driver):
    for folder in "work", "my $data":
        Path(folder).mkdir()
    Path("my $data/input").write_text("read\n")
    target = Path("my $data").resolve() if driver == "embedded" else "/data"
    mount = f"my $data:{target}" + ":ro" * (driver != "embedded")
    script = f"cat '{target}/input' >result; touch '{target}/new'"
    blocker = cluster.submit("sleep 600")
    first = cluster.submit(script, workdir="work", mounts=[mount], timeout=60)
    second = cluster.submit("echo 2 >second", workdir="work", after=blocker.id)
    assert cluster.wait(first.id).exit_code == (driver != "embedded")
    assert Path("work/result").read_text() == "read\n"
    assert Path("my $data/new").exists() == (driver == "embedded")
    cluster.kill_job(blocker.id)
    assert f"because {blocker.id} ended as killed" in cluster.wait(second.id).reason
    cluster.retry(second.id)
    eventually(Path("work/second").exists)  # with no further command


@pytest.mark.slow
def test_a_silent_task_causes_no_polling(cluster, name):
    def reads():
        return sum(
            b"".join(cluster.logs(each)).count(b"/files/") for each in ("agent-1", "agent-2")
        )

    gate = f"/tmp/gate-{secrets.token_hex(8)}"
    script = f"sleep 2; echo a; sleep 3; echo b; until rm {gate} 2>/dev/null; do sleep 0.1; done"
    run = spawn("run", *name, "sh", "-c", script)
    detached = cluster.submit("sleep 600")
    assert run.stdout.readline() == "a\n"
    time.sleep(1.2)  # a client that heard late of the start may still make its first polls
    before = reads()
    assert (before > 0, run.stdout.readline(), reads()) == (True, "b\n", before)
    cluster.kill_job(detached.id)
    run.terminate()
    finish(run, 143)


def test_much_output_is_kept_whole(cluster):
    job = cluster.wait(cluster.submit("seq 300000").id)
    assert b"".join(cluster.logs(job.id)).split() == [b"%d" % n for n in range(1, 300_001)]


def test_containers_have_shm_and_home_and_explain_a_missing_python(cluster, name, driver):
    if driver == "embedded":
        assert cluster.run("echo $PATH").stdout == os.environ["PATH"] + "\n"
        return
    script = (
        "echo $HOME; head -c 100000000 /dev/zero >/dev/shm/batch && df -m --output=size /dev/shm"
    )
    assert cluster.run(script, mem=300).stdout.split()[::2] == ["/root", "300"]
    assert "--image python" in meslab_cli("run", *name, ".venv/bin/python", expect=127).stderr
    job = cluster.wait(cluster.submit([".venv/bin/python"]).id)
    assert "--image python" in json.dumps(job.notices)
