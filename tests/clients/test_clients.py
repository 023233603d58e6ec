"""Other people's clients, unmodified, on clusters with meslab's default flags."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pexpect
import pytest

import meslab
from tests.support.engine import unavailable
from tests.support.framework import Framework
from tests.support.observe import eventually

SCHEDULERS = Path(__file__).with_name("schedulers")
LAGGING = "avmesos", "mesoshttp"
# These clients connect to an offer's host name, which on Docker must then be an address.
NAMES = {"embedded": {}, "docker": {"ip_hostnames": True}}
MAX_WAIT = 120


@pytest.fixture(scope="module", autouse=True)
def lagging(driver):
    """Starts the schedulers that see each event 15 s late, to run beside the other tests."""
    with ExitStack() as stack:
        schedulers = {}
        for package in LAGGING:
            options = {"name": package, "driver": driver, "agents": 1, "marathon": False}
            cluster = stack.enter_context(meslab.up(**options))
            words = [sys.executable, SCHEDULERS / "one_task.py", package, cluster.master_url]
            schedulers[package] = stack.enter_context(
                subprocess.Popen(words, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(schedulers[package].kill)
        yield schedulers


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def cluster(driver, clients, shared):
    """The default cluster. Toil's jobs need its programs and its job store on the agent."""
    spec = {"mounts": [str(clients), str(shared)]}
    with meslab.up(spec, driver=driver, agents=1, marathon=False, **NAMES[driver]) as cluster:
        yield cluster


@pytest.fixture
def msh(cluster, clients):
    return [str(clients / "msh"), "-master", cluster.env()["MESOS_MASTER"]]


def run(words, **options):
    return subprocess.run(words, capture_output=True, text=True, timeout=MAX_WAIT, **options)


def on_terminal(words, **options):
    return pexpect.spawn(
        words[0], words[1:], dimensions=(31, 97), timeout=MAX_WAIT, encoding="utf-8", **options
    )


def exit_code(terminal):
    terminal.expect(pexpect.EOF)
    return terminal.wait()


@pytest.mark.parametrize("options", [[], ["-pod"]], ids=["plain", "pod"])
def test_msh_runs_a_command_and_reports_a_failure(msh, options, shared, tmp_path):
    file = shared / tmp_path.name
    result = run([*msh, *options, "--", "touch", file])
    assert (result.returncode, file.exists()) == (0, True), result.stderr
    result = run([*msh, *options, "--", "sh", "-c", "exit 5"])
    assert result.returncode == 3
    assert "with message 'Command exited with status 5'" in result.stderr


# Not both options: Apache's launcher exits if msh sets the window's size while it starts.
@pytest.mark.parametrize("options", [[], ["-tty"], ["-pod"]], ids=["plain", "tty", "pod"])
def test_msh_attaches_to_its_task(cluster, msh, options):
    if not cluster.agents[0].url.endswith(":5051"):
        unavailable("msh attaches only on port 5051, which another program has")

    def attachments():
        return b"".join(cluster.logs("agent-1")).count(b"Processing ATTACH_CONTAINER_OUTPUT")

    before = attachments()
    script = 'read word; echo "got $word"; stty size; read last'
    with on_terminal([*msh, "-interactive", *options, "--", "sh", "-c", script]) as terminal:
        # msh shows only the output that follows its attachment, which it does not announce.
        eventually(lambda: attachments() > before)
        terminal.sendline("hello")
        terminal.expect_exact("got hello")
        terminal.expect_exact("31 97" if "-tty" in options else "0 0")
        terminal.sendline()
        assert exit_code(terminal) == 0


@pytest.fixture(params=["command", "group"])
def task_exec(request, cluster, clients, tmp_path):
    """Starts the task `probe`. Yields the words of `task exec`, and the CLI's environment."""
    framework = Framework(cluster)
    variables = {"variables": [{"name": "A", "value": "b"}]}
    command = {"value": "echo here > file; sleep 600", "environment": variables}
    if request.param == "group":
        framework.launch_group(probe={"command": command})
    else:
        framework.launch(command)
    framework.until("state", "TASK_RUNNING")
    config = tmp_path / "config.toml"
    config.write_text(f'[master]\naddress = "{cluster.master_url}"\n')
    environment = {"MESOS_CLI_CONFIG": str(config), "PATH": f"{clients}/cli/bin:{os.defpath}"}
    environment["PYTHONWARNINGS"] = "ignore"
    yield [str(clients / "cli/bin/mesos-cli"), "task", "exec"], environment
    framework.scheduler.teardown()


def test_mesos_cli_runs_commands_in_a_task(task_exec):
    words, environment = task_exec
    script = 'read word; echo "$word $A $(cat file)"; echo oops >&2; exit 4'
    result = run([*words, "-i", "probe", "sh", "-c", script], input="hello\n", env=environment)
    assert result.stderr == "oops\n"
    assert (result.returncode, result.stdout) == (4, "hello b here\n")
    with on_terminal([*words, "-it", "probe", "sh"], env=environment) as terminal:
        terminal.expect("[#$] ")
        terminal.sendline("stty size </dev/tty; exit 6")
        terminal.expect_exact("31 97")
        assert exit_code(terminal) == 6


def test_toil_runs_a_workflow(driver, cluster, clients, shared, tmp_path):
    words = [clients / "toil/bin/python", SCHEDULERS / "toil_workflow.py", shared / tmp_path.name]
    words += ["--batchSystem=mesos", f"--mesosEndpoint={cluster.env()['MESOS_MASTER']}"]
    words += ["--defaultMemory=256Mi", "--defaultDisk=16Mi"]
    # With cgroups, Mesos ends Toil's executor whenever it is idle, since it has no resources. So a
    # job can be lost each time that another ends, which here is twice at most.
    words += [f"--retryCount={2 if driver == 'docker' else 0}", "--retryBackoffSeconds=0.1"]
    # With these two, Toil names its executor by its full path, which agents do not have in PATH.
    full_paths = {"TOIL_CHECK_ENV": "True", "CONDA_DEFAULT_ENV": str(clients / "toil")}
    result = run(words, env={"HOME": str(tmp_path), "PATH": os.defpath} | full_paths)
    assert (result.returncode, result.stdout) == (0, "25\n"), result.stderr


@pytest.mark.parametrize("package", LAGGING)
@pytest.mark.slow
def test_a_client_that_sees_each_event_late_runs_a_task(lagging, package):
    states, _ = lagging[package].communicate(timeout=MAX_WAIT)
    assert states.split() == ["TASK_STARTING", "TASK_RUNNING", "TASK_FINISHED"]
