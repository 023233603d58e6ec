"""compose/src/task.c, through TaskInfos that call it directly."""

from contextlib import closing, contextmanager

import pytest

import meslab
from meslab.clients.attach import TerminalInput
from meslab.plan.container import TOOLS_FOLDER
from tests.support.observe import eventually
from tests.support.tasks import launched

PROGRAM = f"{TOOLS_FOLDER}/meslab-task"
MARKER = "\036meslab\036"
USER = "--user", "1234,1234"


@pytest.fixture(scope="module")
def node(docker):
    with meslab.up(
        name="task-program", driver="docker", marathon=False, agents=1, gpus=2, gpu_mode="virtual"
    ) as cluster:
        yield cluster


def on_agent(cluster, script):
    result = cluster.exec(cluster.agents[0].name, script)
    assert result.exit_code == 0, result
    return result.stdout


@contextmanager
def task(cluster, options, script, gpus=0, container=None, **variables):
    words = [PROGRAM, *options, "--", "sh", "-c", script]
    listed = [{"name": name, "value": value} for name, value in variables.items()]
    command = {"shell": False, "value": PROGRAM, "arguments": words}
    fields = {"command": command | {"environment": {"variables": listed}}}
    if container:
        fields["container"] = {"type": "MESOS"} | container
    with launched(cluster, cluster.agents[0], fields, gpus=gpus) as started:
        yield started


def said(started):
    """Returns the lines KEY=VALUE on a task's stdout, once the task has finished."""
    status = started.framework.ending()
    assert status["state"] == "TASK_FINISHED", started.read("stderr")
    return dict(line.split("=", 1) for line in started.read().splitlines() if "=" in line)


def fifo_of(cluster, started):
    runs = f"{started.framework.scheduler.framework_id}/executors/probe/runs"
    pattern = f"/var/lib/meslab/*/work/slaves/*/frameworks/{runs}/latest/stdin"
    return on_agent(cluster, f"until [ -p {pattern} ]; do sleep 0.02; done; echo {pattern}").strip()


def test_mounts_in_any_order_with_their_modes(node):
    on_agent(
        node,
        "mkdir -p /tmp/work /tmp/data /tmp/out /tmp/offered; chmod 777 /tmp/work /tmp/data /tmp/out"
        "; echo d > /tmp/data/file; echo o > /tmp/offered/file; echo s > /tmp/single"
        f"; (sleep 60 | {TOOLS_FOLDER}/meslab-share /tmp/offered /tmp/socket) >/dev/null 2>&1 &"
        " until [ -S /tmp/socket ]; do sleep 0.02; done",
    )
    options = [
        *("--mount-copy", "/tmp/data", "/mnt/work/data", "ro"),
        *("--copy", "/tmp/work", "/mnt/work"),
        *("--mount-copy", "/tmp/out", "/mnt/out", "rw"),
        *("--mount-copy", "/tmp/single", "/mnt/single", "ro"),
        *("--mount", "/tmp/socket", "/mnt/offered", "ro"),
        *USER,
    ]
    script = """echo where=$PWD $(pwd -P); echo read=$(cat data/file /mnt/offered/file /mnt/single)
        echo refused=$(touch data/new 2>&1); echo new > /mnt/out/new
        [ $HOME = $MESOS_SANDBOX ]"""
    with task(node, options, script) as started:
        seen = said(started)
    assert (seen["where"], seen["read"]) == ("/mnt/work /mnt/work", "d o s")
    assert seen["refused"].endswith("Read-only file system")
    assert on_agent(node, "cat /tmp/out/new; ls -A /tmp/work/data /mnt/out").split() == [
        *("new", "/mnt/out:", "/tmp/work/data:")
    ]


def test_the_settings_in_the_environment(node):
    script = """echo shm=$(($(stat -fc '%b * %S' /dev/shm))); echo stream=one >&2; echo home=$HOME
        echo hidden=$MESLAB_ONE_STREAM$MESLAB_NAME_GPUS; echo gpus=$(nvidia-smi -L)"""
    settings = {"MESLAB_MEM": "200.5", "MESLAB_ONE_STREAM": "1", "MESLAB_NAME_GPUS": "1"}
    with task(node, [], script, gpus=1, **settings) as started:
        seen = said(started)
        [gpu] = started.read("task-gpus").splitlines()
        assert started.read("task-stderr") == ""
    assert seen["gpus"].endswith(f"GPU-virtual-{gpu.removeprefix('nvidia')})")
    assert int(seen["shm"]) == 200.5 * 2**20
    assert (seen["stream"], seen["home"], seen["hidden"]) == ("one", "/root", "")
    assert on_agent(node, "echo $(($(stat -fc '%b * %S' /dev/shm)))") != f"{seen['shm']}\n"


def test_stdin_comes_from_the_fifo_and_can_be_opened_again(node):
    script = "read a; echo a=$a; sleep 0.2; echo rest=$(cat /dev/stdin); echo home=$HOME"
    with task(node, ["--stdin", "--env", "HOME=/mine", *USER], script) as started:
        on_agent(node, f"seq 3 > {fifo_of(node, started)}")
        seen = said(started)
    assert (seen["a"], seen["rest"], seen["home"]) == ("1", "2 3", "/mine")


def test_sigterm_ends_the_wait_for_stdin(node):
    with task(node, ["--stdin"], "true") as started:
        fifo_of(node, started)
        started.framework.until("state", "TASK_RUNNING")
        started.framework.kill()
        assert started.framework.ending()["message"] == "Command terminated with signal Terminated"


def test_output_that_cannot_be_written_fails_the_task(node):
    script = f"MESOS_SANDBOX=/tmp {PROGRAM} -- echo lost >/dev/full; echo $?"
    assert on_agent(node, script) == "1\n"


@contextmanager
def on_terminal(cluster, options, script, **container):
    """Yields the task, its keyboard, and a function that waits for text after the marker."""
    container |= {"tty_info": {}}
    options = ["--tty", "31,97", *options]
    with task(cluster, options, script, container=container) as started:
        status = started.framework.until("state", "TASK_RUNNING")
        identity = status["container_status"]["container_id"]

        def shows(text):
            eventually(lambda: text in started.read().partition(MARKER)[2], seconds=20)

        with closing(TerminalInput(cluster.agents[0].url, identity)) as keys:
            yield started, keys, shows


def test_a_users_shell_has_the_terminal_and_job_control(node):
    bash = "stty size </dev/tty >/dev/stderr; PS1='ready> ' exec bash --norc --noediting"
    with on_terminal(node, USER, bash) as (started, keys, shows):
        shows("31 97\r\nready> ")
        keys.resize(40, 120)
        keys.send(b"sh -c 'stty size; exec sleep 600'\n")
        shows("40 120")
        keys.send(b"\x1a")
        shows("Stopped")
        keys.send(b"kill -9 %1; wait; exit 7\nexit 7\n")
        assert started.framework.ending()["message"] == "Command exited with status 7"


def test_in_an_image_ctrl_z_is_undone_and_ctrl_c_ends_the_command_alone(node, image):
    node.load_image(image)
    volume = {"host_path": TOOLS_FOLDER, "container_path": TOOLS_FOLDER, "mode": "RO"}
    mesos = {"image": {"type": "DOCKER", "docker": {"name": image}}}
    script = "echo $HOME >/dev/tty; read a; echo got $a; exec sleep 600"
    with on_terminal(node, [], script, mesos=mesos, volumes=[volume]) as (started, keys, shows):
        shows("/mnt/mesos/sandbox")
        keys.send(b"\x1a")
        shows("^Z")
        keys.send(b"on\n")
        shows("got on")
        keys.send(b"\x03")
        assert started.framework.ending()["message"] == "Command terminated with signal Interrupt"
        shows("^C")
        screen = started.read().partition(MARKER)[2]
    assert screen == "/mnt/mesos/sandbox\r\n^Zon\r\ngot on\r\n^C"
