"""A cluster and its jobs go on working when the released version is upgraded in place."""

import shutil
import subprocess

import pytest

from meslab.drivers.engine.connection import Engine, chosen_engine
from tests.support.cli import finish, meslab_cli, meslab_json, spawn
from tests.support.engine import CHECKOUT, NO_CARDS, unavailable
from tests.support.hosts import HOSTS, firewall_finding
from tests.support.observe import eventually, listens, processes_mentioning, state

RELEASED = "dfcec89"
FOLDERS = "meslab", "compose", "ansible"


class Installation:
    """A folder that holds meslab as site-packages would, and the variables that select it."""

    def __init__(self, folder):
        self.folder, self.env = folder, {"PYTHONPATH": str(folder)}

    def install_release(self):
        archive = subprocess.run(
            ["git", "-C", CHECKOUT, "archive", RELEASED, *FOLDERS], capture_output=True
        )
        if archive.returncode:
            unavailable(f"this needs the commit {RELEASED}, which a shallow clone lacks")
        self.folder.mkdir()
        subprocess.run(["tar", "-x", "-C", self.folder], input=archive.stdout, check=True)

    def upgrade(self):
        for name in FOLDERS:
            shutil.rmtree(self.folder / name)
            shutil.copytree(CHECKOUT / name, self.folder / name)


@pytest.fixture
def installed(tmp_path):
    installation = Installation(tmp_path / "site-packages")
    installation.install_release()
    return installation


@pytest.mark.slow
def test_a_cluster_and_its_jobs_survive(installed, driver, name, request):
    def cli(*words):
        return meslab_cli(words[0], "--name", name, *words[1:], env=installed.env).stdout

    def states():
        return [job["state"] for job in meslab_json("jobs", "--name", name, env=installed.env)]

    def agent_ids():
        return [agent["id"] for agent in state(url)["slaves"]]

    if driver == "docker" and Engine(chosen_engine()).is_podman:
        pytest.skip(f"the release {RELEASED} cannot start a cluster on Podman")
    shape = "--agents", 1, "--gpus", 2, "--gpu-mode", NO_CARDS[driver], "--no-marathon"
    hosts = [f"--host={host}" for host in HOSTS] if driver == "ssh" else []
    cli("up", "--driver", driver, *shape, *hosts)
    url = meslab_json("status", "--name", name, env=installed.env)["master_url"]
    agents = agent_ids()
    script = "sh", "-c", "echo up; sleep 600"
    foreground = spawn("run", "--name", name, "--gpus", 1, *script, env=installed.env)
    assert foreground.stdout.readline() == "up\n"
    for command in "sleep 600", "echo second", "echo third":
        cli("run", "--detach", "--gpus", 1, *command.split())
    eventually(lambda: states() == ["running", "waiting", "queued"])
    assert len(processes_mentioning(f"meslab.job_process {name} ")) == 2

    installed.upgrade()

    if driver == "ssh":  # the released shell starts the tunnels again, by their released name
        found = processes_mentioning(f"meslab.drivers.ssh.tunnels {name}")
        [tunnels] = [each for each in found if "python" in each.name()]
        tunnels.kill()
        tunnels.wait()
        eventually(lambda: listens(url))

    # The released process of job-2 hands job-3 to the scheduler. Only `kill` runs meanwhile.
    cli("kill", "job-1")
    eventually(lambda: not processes_mentioning(f"meslab.job_process {name} "))
    assert cli("wait", "job-3") == ""
    assert states() == ["killed", "finished", "finished"]
    assert cli("run", "--detach", "true") == "job-4\n"
    assert (cli("logs", "job-2"), cli("logs", "job-3")) == ("second\n", "third\n")

    # On remote hosts, it takes meslab.jobs.undertaker to end the task of a killed `run`.
    foreground.kill()
    finish(foreground, -9)
    eventually(lambda: not state(url)["frameworks"])

    assert cli("run", "--gpus", 2, "echo", "after") == "after\n"
    with_env = meslab_cli("run", "--name", name, "-e", "A=b", "printenv", "A", env=installed.env)
    assert (with_env.stdout, "show in `ps`" in with_env.stderr) == ("b\n", driver != "embedded")
    if driver == "ssh":
        assert "those of an earlier meslab" in firewall_finding(name, installed.env)[1]
    cli("up", "--driver", driver, *shape, *hosts)
    assert agent_ids() == agents
    doctor = spawn("doctor", "--timeout", 60, "--name", name, env=installed.env)
    report = doctor.communicate(timeout=120)[0]
    assert "can send commands to master, agent-1." in " ".join(report.split())
    if driver == "ssh":
        one, _, outsider = request.getfixturevalue("hosts").values()
        with one.accepting_all():
            assert not outsider.reaches(one.address, url.rpartition(":")[2])
        assert "An earlier meslab started agent-1" in firewall_finding(name, installed.env)[1]
    node = "agent-1", "--name", name
    refusal = meslab_cli("node", "restart", *node, env=installed.env, expect=1).stderr
    assert "agent-1 was started by an earlier meslab" in refusal
    assert "`meslab node stop agent-1`" in refusal
    for action in "stop", "start", "restart":
        meslab_cli("node", action, *node, env=installed.env)
    assert agent_ids() == agents
    assert driver != "ssh" or firewall_finding(name, installed.env)[0] == "ok"
    cli("down")
    assert not listens(url)
