"""Results that a command could not fetch are recorded, and come back later."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

import meslab
from meslab.base.reporter import Reporter
from meslab.jobs.folder_records import FolderRecords
from meslab.lifecycle.results import fetch_results
from tests.support.cli import finish, meslab_cli, spawn
from tests.support.hosts import OUR_ADDRESS
from tests.support.observe import eventually

NAME = "results"


@pytest.fixture(scope="module")
def cluster(hosts):
    with meslab.up(name=NAME, driver="ssh", hosts=["one"], agents=1, marathon=False) as up:
        yield up


@contextmanager
def running(script):
    """Yields a foreground run that has done what the script says, and goes on."""
    run = spawn("run", "--name", NAME, "--workdir", ".", "sh", "-c", f"{script}; echo; sleep 600")
    try:
        assert run.stdout.readline() == "\n"
        yield run
    finally:
        run.kill()
        run.communicate()


def copies(cluster):
    return cluster.exec("agent-1", "ls /var/lib/meslab/shared | grep copy-").stdout.split()


def files():
    return {str(path): path.read_text() for path in Path().rglob("*") if path.is_file()}


def test_ignored_files_stay_here_and_what_tasks_write_in_their_place_comes_back(cluster):
    before = {".meslabignore": "out/\n__pycache__\n", "code": "x" * 1983, "out/old": "mine"}
    for name, text in (before | {"__pycache__/a.pyc": "mine"}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    script = "ls; mkdir out __pycache__; printf new | tee out/old out/new >__pycache__/a.pyc"
    done = meslab_cli("run", "--name", NAME, "--workdir", ".", "sh", "-c", script)
    assert done.stdout == "code\n"
    assert f"Sending {os.getcwd()} to one: 2 files, 2.0 kB, without" in done.stderr
    written = "out/old.from-one", "out/new", "__pycache__/a.pyc"
    assert files() == before | dict.fromkeys(written, "new")
    assert (FolderRecords(NAME).all(), copies(cluster)) == ([], [])


def test_the_results_of_a_killed_run_come_at_the_next_contact_beside_newer_work(cluster):
    Path("notes").write_text("first")
    with running("printf task | tee notes >result"):
        cluster.status()
        assert (files(), len(copies(cluster))) == ({"notes": "first"}, 2)
        Path("notes").write_text("newer")
    eventually(lambda: "notes.from-one" in meslab_cli("status", "--name", NAME).stderr)
    assert files() == {"notes": "newer", "notes.from-one": "task", "result": "task"}
    assert (FolderRecords(NAME).all(), copies(cluster)) == ([], [])


def test_a_running_job_keeps_its_copy_when_its_results_so_far_are_fetched(cluster):
    with running("printf 1 >result; trap 'printf 22 >result; exit' TERM") as run:
        assert (fetch_results(NAME, Reporter()), files()) == ([], {"result": "1"})
        assert len(copies(cluster)) == 2
        run.send_signal(signal.SIGINT)
        finish(run, 130)
    assert (files(), copies(cluster)) == ({"result": "22"}, [])


def test_results_outlast_a_silent_host_and_stopped_nodes(cluster, hosts):
    one, of_cluster = hosts["one"], f"--filter label=meslab.cluster={NAME}"
    with running("printf 1 >result"):
        with one.refusing(OUR_ADDRESS):
            [problem] = fetch_results(NAME, Reporter())
            assert "give --yes" in meslab_cli("down", "--name", NAME, expect=1).stderr
        assert problem.startswith(f"The results for {os.getcwd()} are still on one: ")
        nodes = one.sh(f"docker stop -t0 $(docker ps -q {of_cluster})").split()
        eventually(lambda: fetch_results(NAME, Reporter()) == [])
    assert files() == {"result": "1"}
    assert one.sh(f"docker ps -aq {of_cluster}").split() == nodes
    Path("result").unlink()
    meslab_cli("up", "--name", NAME)
    eventually(lambda: cluster.status() and not FolderRecords(NAME).all())
    assert (files(), copies(cluster)) == ({"result": "1"}, [])


def test_down_first_fetches_what_a_running_job_has_written(cluster):
    job = cluster.submit("printf 1 >result; echo written; sleep 600", workdir=".")
    eventually(lambda: b"written" in b"".join(cluster.logs(job.id)))
    assert files() == {}
    assert f"the running job {job.id}" in meslab_cli("down", "--name", NAME).stderr
    assert files() == {"result": "1"}
