"""`meslab with`, and the private clusters of the library."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

import meslab
from meslab.base import home
from meslab.state.clusters import cluster_names
from tests.support.cli import COMMAND, finish, meslab_cli, spawn
from tests.support.observe import eventually, is_alive, listens, pid_in, processes_mentioning

SMALL = "--no-marathon", "--agents", "1"
WITH = "with", "--driver", "embedded", *SMALL
COUNTS_SIGNALS = """
import signal, sys, time
seen = []
for number in signal.SIGINT, signal.SIGTERM:
    signal.signal(number, lambda number, frame: seen.append(number))
print("ready", flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.3)
print("signals", seen, flush=True)
sys.exit(40)
"""


@pytest.fixture(params=["embedded", pytest.param("docker", marks=pytest.mark.docker)])
def here(request):
    return request.getfixturevalue(request.param)


def traces(prefix="with-"):
    walk = os.walk(home.state_folder())  # which, unlike rglob, outlasts a folder's removal
    paths = [Path(parent, name) for parent, folders, files in walk for name in folders + files]
    found = [path for path in paths if prefix in path.name]
    return found + [name for name in cluster_names() if name.startswith(prefix)]


@pytest.fixture(autouse=True)
def _nothing_is_left(embedded):
    yield
    assert traces() == []


def test_the_command_gets_its_own_cluster_and_all_of_stdin_and_stdout(here):
    Path("meslab.yaml").write_text("name: theirs")
    script = """
        cat; cd /
        meslab env --json; meslab run --gpus 1 -- echo ran
        "$0" -c 'import meslab; print(meslab.connect().name)'
        echo "$MESOS_MASTER_URL ${MARATHON_URL-none}" >&3
        sleep 600 & echo $! >"$OLDPWD/pid"
        until [ "$(ps -o comm= -p $!)" = sleep ]; do :; done
        exit 7
    """
    line = shlex.join(
        [*COMMAND, "with", "--driver", here, *SMALL, "sh", "-c", script, sys.executable]
    )
    done = subprocess.run(
        f"{line} 3>extra",
        shell=True,
        input="typed\n",
        capture_output=True,
        text=True,
        env=os.environ
        | {"MARATHON_URL": "stale", "MESLAB_HOME": os.path.relpath(home.state_folder())},
    )
    assert done.returncode == 7, done.stderr
    typed, *variables, ran, name = done.stdout.splitlines()
    url = json.loads("".join(variables))["MESOS_MASTER_URL"]
    assert (typed, ran, name[:5]) == ("typed", "ran", "with-")
    assert Path("extra").read_text() == f"{url} none\n"
    assert "the command left running: sleep." in done.stderr
    assert not is_alive(pid_in(Path("pid")))
    assert not listens(url)


def test_several_run_at_once_on_their_own_ports():
    meet = "echo $MESOS_MASTER >$0; until [ -s a ] && [ -s b ]; do sleep 0.05; done; kill -USR2 $$"
    for process in [spawn(*WITH, "--name", "with-ci", "--", "sh", "-c", meet, n) for n in "ab"]:
        assert finish(process, 128 + signal.SIGUSR2).stdout == ""
    assert Path("a").read_text() != Path("b").read_text()


def test_what_cannot_run_has_a_shells_exit_code():
    Path("plain").write_text("exit 9")
    for words, code, why in [
        ([], 2, "no command"),
        (["nonesuch"], 127, "'nonesuch' was not found"),
        (["go test"], 127, "sh -c"),
        (["./plain"], 126, "Permission denied"),
    ]:
        said = meslab_cli(*WITH, "--", *words, expect=code).stderr
        assert (why in said, "is running" in said) == (True, False)
    Path("plain").chmod(0o755)
    meslab_cli(*WITH, "--", "./plain", expect=9)


def test_a_signal_is_passed_on_once():
    process = spawn(*WITH, "--", sys.executable, "-c", COUNTS_SIGNALS)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGINT)
    assert finish(process, 40).stdout == "signals [2]\n"


def test_the_command_has_the_terminal_with_its_keys():
    Path("counts.py").write_text(f"print('got', input().upper())\n{COUNTS_SIGNALS}")
    shell = pexpect.spawn("bash", ["--norc"], encoding="utf-8", timeout=60)
    try:
        shell.sendline(shlex.join([*COMMAND, *WITH, "--", sys.executable, "counts.py"]))
        shell.expect("is running at")
        shell.sendline("word")
        shell.expect(r"got WORD\s+ready")
        shell.sendcontrol("z")
        shell.expect("Stopped")
        shell.sendline('fg; echo "code $?"')
        eventually(lambda: os.tcgetpgrp(shell.child_fd) != shell.pid)
        shell.sendcontrol("c")
        shell.expect(r"signals \[2\]\s+code 40")
    finally:
        shell.close(force=True)


@pytest.mark.slow
def test_kill_9_leaves_neither_the_cluster_nor_the_command(here):
    # The first process drops the variables and ignores SIGTERM, and another leaves its session.
    script = """
        meslab run --detach -- sleep 600; echo $MESLAB_NAME $MESOS_MASTER_URL >cluster
        (setsid sleep 600 & echo $! >orphan)
        trap '' TERM; exec env -i /bin/sh -c '/bin/sleep 600 & echo $! >child; echo $$ >first; wait'
    """
    with spawn("with", "--driver", here, *SMALL, "--", "sh", "-c", script) as process:
        pids = [pid_in(Path(each)) for each in ("first", "child", "orphan")]
        process.kill()
    name, url = Path("cluster").read_text().split()
    eventually(lambda: not traces() and not processes_mentioning(name))
    assert not any(map(is_alive, pids))
    assert not listens(url)
    eventually(lambda: not processes_mentioning(f"lifecycle.reaper {process.pid}"))


def test_a_cluster_that_fails_to_start_keeps_only_its_logs():
    Path("meslab.yaml").write_text("master_flags: {allocation_interval: soon}")
    said = meslab_cli(*WITH, "--", "touch", "ran", expect=1).stderr
    [logs] = traces()
    assert (str(logs) in said, Path("ran").exists()) == (True, False)
    meslab_cli("down", "--name", logs.name)
    (home.state_folder() / "locks" / logs.name).unlink(missing_ok=True)


def test_the_library_has_private_clusters_too():
    with meslab.up(driver="embedded", agents=0, private=True) as cluster:
        assert (cluster.name[:5], cluster.status()["state"]) == ("with-", "running")
    assert traces() == []
    code = "import meslab; print(meslab.up(driver='embedded', agents=0, private=True).master_url)"
    process = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)
    url = process.communicate()[0].strip()
    eventually(lambda: not processes_mentioning(f"lifecycle.reaper {process.pid}"))
    assert not listens(url)
