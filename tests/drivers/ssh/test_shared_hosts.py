"""Hosts that are not meslab's to do as it likes with."""

import json
import shutil
import subprocess
from pathlib import Path

import pexpect
import pytest

import meslab
from tests.drivers.docker.toolkit.installation import HOOK, toolkit_programs
from tests.support.cards import CARDS, DEVICES, OPENABLE, TOOLKIT, build_driver
from tests.support.cli import COMMAND, finish, meslab_cli, meslab_json, spawn
from tests.support.hosts import PASSWORD
from tests.support.observe import eventually, listens
from tests.support.playbook import play

pytestmark = pytest.mark.usefixtures("no_earlier_queues")


def at_terminal(*arguments, dialogue, expect=0):
    child = pexpect.spawn(COMMAND[0], [*COMMAND[1:], *arguments], encoding="utf-8", timeout=150)
    said = ""
    for prompt, answer in dialogue:
        child.expect(prompt)
        said += child.before
        child.sendline(answer)
    said += child.read()
    assert child.wait() == expect, said
    return said


def test_sudos_password_is_asked_for_and_written_nowhere(hosts, name, home):
    up = ["up", "--driver", "ssh", "--host", "bob@two", "--no-marathon", "--agents", "1"]
    up += ["--name", name]
    assert "there is no terminal" in meslab_cli(*up, "--yes", expect=1).stderr
    asked = "password for bob on two: "
    at_terminal(*up, dialogue=[(asked, PASSWORD), ("group docker", "n")], expect=1)
    assert hosts["two"].traces() == []
    try:
        said = at_terminal(
            *up, dialogue=[(asked, "wrong"), (asked, PASSWORD), ("Add the user", "y")]
        )
        assert meslab_cli("run", "--name", name, "echo", "hi").stdout == "hi\n"
        hosts["two"].iptables("-t mangle -F")
        assert "restoring the cluster's firewall" in meslab_cli(*up).stderr  # with no password
        files = [path for path in home.rglob("*") if path.is_file() and "cache" not in path.parts]
        assert "ansible.log" in [path.name for path in files]
        assert "bob's" not in said + "".join(path.read_text(errors="replace") for path in files)
        assert "docker" in hosts["two"].infra.user("bob").groups
    finally:
        at_terminal("down", "--name", name, dialogue=[(asked, PASSWORD)])
    assert "docker" not in hosts["two"].infra.user("bob").groups
    assert hosts["two"].traces() == []


def test_a_failure_of_ansible_names_the_host_the_task_and_the_log(hosts, name):
    Path("meslab.yaml").write_text("{driver: ssh, hosts: one, images: {base: '127.0.0.1:9/none'}}")
    message = meslab_cli("up", "--name", name, "--no-marathon", expect=1).stderr
    assert "Ansible failed on one, in the task 'Pull images':\n  Error response from" in message
    log = Path(message.partition("whole log is ")[2].splitlines()[0]).read_text()
    assert "TASK [engine : Look for an engine]" in log
    assert hosts["one"].traces() == []


def test_down_waits_for_a_host_that_is_away_and_works_with_all_state_lost(
    hosts, name, monkeypatch, tmp_path
):
    monkeypatch.setenv("MESLAB_HOME", str(tmp_path / "home"))
    Path("meslab.yaml").write_text(
        f"{{name: {name}, driver: ssh, hosts: [one, two], marathon: no}}"
    )
    url = meslab_json("up")["master_url"]
    with hosts["two"].refusing():
        assert "no answer over SSH from two" in meslab_cli("down", expect=1).stderr
    assert (hosts["one"].traces(), bool(hosts["two"].traces())) == ([], True)
    shutil.rmtree(tmp_path / "home")
    assert "This machine has no record of" in meslab_cli("up", expect=1).stderr
    assert meslab_json("down") == {"removed": [name]}
    assert hosts["two"].traces() == []
    assert not listens(url)


@pytest.fixture
def limited(hosts, monkeypatch, tmp_path):
    """`two` has the rules of `ufw limit ssh`, in a chain of their own."""
    monkeypatch.setenv("MESLAB_HOME", str(tmp_path / "home"))
    two, new = hosts["two"], "-A limit -p tcp --dport 22 -m conntrack --ctstate NEW -m recent"
    for words in "-N limit", f"{new} --set", f"{new} --update --seconds 30 --hitcount 6 -j REJECT":
        two.iptables(words)
    two.iptables("-I INPUT -j limit")
    yield two
    for words in "-D INPUT -j limit", "-F limit", "-X limit":
        two.iptables(words)


def test_a_limit_on_ssh_connections_is_never_reached(limited, name):
    def attempts_and_refusals():
        return [int(line.split()[0]) for line in limited.iptables("-vnxL limit").splitlines()[2:4]]

    with meslab.up(name=name, driver="ssh", hosts=["two"], marathon=False, agents=1) as cluster:
        cluster.submit("sleep 600", workdir=".")  # whose watcher keeps asking the host
        run = spawn("run", "--name", name, "sh", "-c", "echo up; sleep 600")
        assert run.stdout.readline() == "up\n"
        before = attempts_and_refusals()[0]
        limited.iptables("-A limit -p tcp --dport 22 -j REJECT --reject-with tcp-reset")
        eventually(lambda: attempts_and_refusals()[0] >= before + 3, 90)  # as while sshd is down
        limited.iptables("-D limit 3")
        assert "Tasks run on" in run.stderr.readline()
        assert "answers again" in run.stderr.readline()
        run.terminate()
        finish(run, 143)
    assert limited.traces() == []  # which is the user's own `ssh`
    assert attempts_and_refusals()[1] == 0


@pytest.fixture
def with_cards(hosts, tmp_path):
    """`one` has four cards and the toolkit, which came after its engine had started."""
    one, driver = hosts["one"], tmp_path / "driver"
    driver.mkdir()
    build_driver(driver)
    parts = ["-C", tmp_path, "driver", "-C", toolkit_programs(), HOOK]
    parts += ["-C", TOOLKIT, "container_cli.py", "cards.json"]
    files = subprocess.check_output(["tar", "-c", *parts])
    one.sh("mkdir /opt/nvidia; tar -xC /opt/nvidia", input=files, text=False)
    settings = 'root = "/opt/nvidia/driver", path = "/opt/nvidia/container_cli.py"'
    one.sh("cat >/opt/nvidia/config.toml", input=f"nvidia-container-cli = {{{settings}}}")
    hook = f"/usr/bin/{HOOK}"
    script = f'#!/bin/sh\nexec /opt/nvidia/{HOOK} -config /opt/nvidia/config.toml "$@"'
    one.sh(f"cat >{hook}; chmod +x {hook}", input=script)
    nodes = "; ".join(f"mknod -m 666 /dev/{name} c 195 {minor}" for name, minor in DEVICES.items())
    one.sh(f"cd /opt/nvidia/driver; cp --parents usr/bin/nvidia-smi /; {nodes}")
    yield one
    one.sh(f"rm -r /opt/nvidia {hook} /usr/bin/nvidia-smi /dev/nvidia*")


def test_cards_need_a_restart_of_the_engine_which_is_asked_for(with_cards, name):
    options = {"name": name, "driver": "ssh", "hosts": ["one"], "marathon": False}
    engine = with_cards.sh("cat /run/docker.pid")
    with pytest.raises(meslab.MeslabError, match="only after a restart, and was left running"):
        meslab.up(**options)
    assert with_cards.sh("cat /run/docker.pid") == engine
    cluster = meslab.up(**options, yes=True)
    assert with_cards.sh("cat /run/docker.pid") != engine
    [agent] = cluster.agents
    assert (agent.gpu_mode, agent.resources["gpus"]) == ("nvidia", 4)
    opened = [
        each.stdout.split() for each in cluster.run_many(f"{OPENABLE} sleep 3", gpus=1, count=4)
    ]
    assert sorted(opened) == sorted([f"/dev/nvidia{card['minor']}"] for card in CARDS)
    assert json.loads(cluster.run(["/opt/meslab/bin/meslab-gpus"], gpus=3).stdout)["cuda"] == 3
    with pytest.raises(meslab.InputError, match=f"{name}.* holds the cards 0, 1, 2, 3"):
        meslab.up(**options | {"name": "second"}, gpu_mode="nvidia").down()
    inventory = meslab_cli("render", "inventory", "--name", name).stdout
    with_cards.sh("rm /dev/nvidia300; sed -i s/550.54.14/570.86.10/ /usr/bin/nvidia-smi")
    said, _ = play(inventory, expect=2)
    left = ", ".join(card["uuid"] for card in CARDS if card["minor"] != 300)
    assert f"550.54.14, but the host has the GPUs {left} and the driver 570.86.10" in said


def test_down_leaves_no_queue_although_a_client_follows_a_job(hosts, name):
    with meslab.up(name=name, driver="ssh", hosts=["one"], marathon=False, agents=1) as cluster:
        following = spawn("run", "--name", name, "sh", "-c", "echo began; sleep 600")
        assert following.stdout.readline() == "began\n"
        cluster.submit("sleep 600", workdir=".")
    finish(following, 1)
    assert hosts["one"].traces() == []
