"""A cluster with `auth`: what its owner still can do, and what another user cannot."""

import json
import os
import re
import subprocess
import sys

import pexpect
import pytest
import urllib3

import meslab
from tests.support.cli import COMMAND, meslab_cli, meslab_json
from tests.support.engine import unavailable
from tests.support.framework import Framework
from tests.support.observe import eventually, processes_mentioning

FURTHER = {"principal": "mine", "secret": 'a "sécret" {{ $x'}
NOBODY = 65534
CALL = ["--header", "Content-Type: application/json", "--data"]
SUBSCRIBE = {"type": "SUBSCRIBE", "subscribe": {"framework_info": {"name": "x", "user": "root"}}}


@pytest.fixture(scope="module")
def cluster(on_driver):
    with meslab.up(name="auth", agents=1, auth=[FURTHER], **on_driver) as cluster:
        yield cluster


@pytest.fixture
def secret(cluster):
    return cluster.env()["MESOS_SECRET"]


def as_nobody(*words):
    if os.geteuid():
        unavailable("only root can act as another user")
    options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": "/"}
    return subprocess.run(words, capture_output=True, text=True, timeout=60, **options)


def status_for_nobody(url, *options):
    words = "--silent", "--max-time", "20", "--output", os.devnull, "--write-out", "%{http_code}"
    return int(as_nobody("curl", "--disable", *words, *options, url).stdout)


def get(url, login=None):
    headers = urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8")
    return urllib3.request("GET", url, headers=headers, retries=False)


@pytest.mark.slow
def test_each_daemon_asks_for_a_login(cluster, secret):
    [agent], logins = cluster.agents, [None, "meslab:wrong", f"meslab:{secret}"]
    logins.append("{principal}:{secret}".format(**FURTHER))
    urls = [f"{cluster.master_url}/{path}" for path in ("state", "weights", "metrics/snapshot")]
    for url in *urls, f"{agent.url}/state", f"{agent.url}/files/debug":
        assert [get(url, login).status for login in logins] == [401, 401, 200, 200], url
    flags = get(f"{cluster.master_url}/flags", logins[2]).json()["flags"]
    assert (flags["authenticate_agents"], flags["authenticate_frameworks"]) == ("true", "true")


def test_another_user_can_neither_read_nor_run(cluster, home):
    job = cluster.submit("echo private", gpus=0)
    assert cluster.wait(job.id).exit_code == 0
    master, agent = cluster.master_url, cluster.agents[0].url
    statuses = {
        status_for_nobody(f"{master}/state"),
        status_for_nobody(f"{master}/api/v1/scheduler", *CALL, json.dumps(SUBSCRIBE)),
        status_for_nobody(f"{agent}/files/browse?path=/"),
        status_for_nobody(f"{agent}/api/v1", *CALL, '{"type": "GET_STATE"}'),
    }
    assert statuses == {401 if cluster.driver == "docker" else 403}

    # pytest's own folders are private. A state folder's parents need not be.
    folder = os.open(home, os.O_RDONLY)
    words = ["find", "clusters/auth", "hosts/auth", "-type", "f", "-readable"]
    options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "pass_fds": [folder]}
    found = subprocess.run(
        words, cwd=f"/proc/self/fd/{folder}", capture_output=True, text=True, **options
    )
    os.close(folder)
    assert found.stdout == ""
    assert re.search("clusters/auth.{,2} Permission denied", found.stderr)


def test_an_agent_takes_no_message_in_its_masters_name_from_another_user(cluster, secret):
    """Mesos's authentication does not cover these messages. This one has no handler."""
    pid = get(f"{cluster.master_url}/state", f"meslab:{secret}").json()["pid"]
    url = f"{cluster.agents[0].url}/slave(1)/meslab.NoSuchMessage"
    status = status_for_nobody(url, "--header", f"Libprocess-From: {pid}", "--data", "")
    assert status == (400 if cluster.driver == "docker" else 403)


@pytest.mark.parametrize("who", ["meslab", "mine"])
def test_another_persons_client_logs_in(cluster, who):
    variables = cluster.env()
    if who == "mine":
        variables |= {"MESOS_PRINCIPAL": who, "MESOS_SECRET": FURTHER["secret"]}
    script = (
        "import os, requests; from mesoshttp.client import MesosClient; e = os.environ\n"
        "client = MesosClient([e['MESOS_MASTER_URL']], max_reconnect=1)\n"
        "client.set_credentials(e['MESOS_PRINCIPAL'], e['MESOS_SECRET'])\n"
        "client.requests_auth = e['MESOS_PRINCIPAL'].encode(), e['MESOS_SECRET'].encode()\n"
        "client.on(client.SUBSCRIBED, lambda driver: os._exit(42))\n"
        "client.register()"
    )
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | variables, timeout=60)
    assert done.returncode == 42


def test_a_task_group_starts_through_the_agents_api(cluster):
    check = {"type": "COMMAND", "command": {"value": "touch checked"}, "delay_seconds": 0}
    command = {"value": "until [ -e checked ]; do sleep 0.1; done; exit 7"}
    framework = Framework(cluster)
    framework.launch_group(one={"command": command, "health_check": check})
    assert framework.endings(1)["one"]["message"] == "Command exited with status 7"
    assert "framework" in cluster.reset()["changes"][0]["message"]


@pytest.mark.slow
def test_commands_work_and_none_shows_the_secret(cluster, secret, home):
    variables = {"MESLAB_NAME": cluster.name}
    job = cluster.submit("echo started; sleep 600", gpus=1)
    eventually(lambda: b"started" in b"".join(cluster.logs(job.id)))
    assert processes_mentioning(secret) == []
    assert meslab_cli("run", "--gpus", 0, "--", "echo", "ran", env=variables).stdout == "ran\n"
    top = meslab_json("top", env=variables)
    assert [row["agent"] for row in top["gpus"] if job.id in json.dumps(row)] == ["agent-1"]
    shown = [top, cluster.status(), meslab_json("jobs", env=variables)]
    cluster.kill_job(job.id)

    shown.append(verified := cluster.verify())
    assert [each for each in verified["checks"] if each["status"] == "fail"] == []
    doctor = subprocess.run([*COMMAND, "doctor", "--json", "--name", "auth"], capture_output=True)
    shown.append(json.loads(doctor.stdout))
    assert b"Unauthorized" not in doctor.stdout
    for node, url in ("master", cluster.master_url), ("agent-1", cluster.agents[0].url):
        shown += [b"".join(cluster.logs(node)), get(f"{url}/flags", f"meslab:{secret}").data]
    shown.append(plan := meslab_json("render", "plan", "--agents", 1, env=variables))
    assert set(plan["nodes"][0]["secrets"].values()) == {"(hidden)"}
    assert secret not in str(shown)

    # The agent removes some folders when the queue's framework has gone.
    agent_state = f"{cluster.agents[0].url}/state"
    meslab.wait_until(lambda: not get(agent_state, f"meslab:{secret}").json()["frameworks"])
    files = (each for each in home.rglob("*") if each.is_file() and "cache" not in each.parts)
    holders = {each: each.stat().st_mode for each in files if secret.encode() in each.read_bytes()}
    assert home / "clusters/auth/state.json" in holders
    assert [str(each) for each, mode in holders.items() if mode & 0o077] == []


def test_a_terminal_takes_input(cluster):
    words = ["run", "--name", cluster.name, "--gpus", "0", "-it", "--", "sh", "-c"]
    script = 'echo ready; read -r line; echo "got $line"'
    with pexpect.spawn(COMMAND[0], [*COMMAND[1:], *words, script], timeout=60) as terminal:
        terminal.expect("ready")
        terminal.sendline("this")
        terminal.expect("got this")
        terminal.expect(pexpect.EOF)


def test_nodes_that_come_later_have_the_same_secret(cluster, secret, on_driver):
    cluster.node("agent-1").kill()
    assert meslab.up(name="auth", agents=1, **on_driver).env()["MESOS_SECRET"] == secret
    cluster.node("agent-1").restart()
    agent = cluster.agents[0] if cluster.driver == "ssh" else cluster.add_agent()
    assert get(f"{agent.url}/state").status == 401
    assert cluster.run_many("true", count=2, gpus=2)[1].exit_code == 0
