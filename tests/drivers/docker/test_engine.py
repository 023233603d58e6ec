"""What meslab asks of an engine, and how it copes with one."""

import os
import pty
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
import urllib3

import meslab
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.node_image import default_base, node_image_name
from meslab.drivers.loopback import is_free
from tests.support.cli import COMMAND, finish, meslab_cli, meslab_json, spawn
from tests.support.engine import client, container, engine_stopped, made_for
from tests.support.observe import eventually, state


def test_nodes_are_unprivileged_and_publish_on_loopback_only(cluster):
    for node in "master", "agent-1":
        attributes = container(cluster.name, node).attrs
        assert not attributes["HostConfig"]["Privileged"]
        added = set(attributes["HostConfig"]["CapAdd"] or [])
        dockers_defaults = {"MKNOD", "NET_RAW", "AUDIT_WRITE"}  # which Podman must be asked for
        assert added - dockers_defaults <= {"SYS_ADMIN", "NET_ADMIN", "SYS_PTRACE", "IPC_LOCK"}
        [[binding]] = filter(None, attributes["NetworkSettings"]["Ports"].values())
        assert binding["HostIp"] == "127.0.0.1"
    assert "CapEff:\t0000000000000000" in cluster.exec("master", "cat /proc/self/status").stdout


@pytest.mark.every_engine
def test_the_web_uis_sandbox_links_are_the_same_inside_and_outside(cluster):
    """The UI links to the agent's hostname, and to the port in its pid."""
    for agent in state(cluster.master_url)["slaves"]:
        host, port = agent["hostname"], agent["pid"].rpartition(":")[2]
        assert host.endswith(".localhost")
        assert urllib3.request("GET", f"http://127.0.0.1:{port}/state").json()["id"] == agent["id"]
        inside = cluster.exec("master", ["bash", "-c", f": < /dev/tcp/{host}/{port}"])
        assert inside.exit_code == 0
        assert cluster.exec("master", ["getent", "hosts", host.partition(".")[0]]).exit_code == 0


@pytest.mark.every_engine
def test_a_tasks_port_is_reached_from_the_host(cluster):
    ports = {
        agent.name: agent.resources["ports"].strip("[]").split("-") for agent in cluster.agents
    }
    port = int(ports["agent-2"][1])
    serve = f"""perl -MIO::Socket::INET -e '
        $server = IO::Socket::INET->new(LocalPort => {port}, Listen => 1); $| = 1; print "on\\n";
        $client = $server->accept; sleep 1; print $client scalar reverse scalar <$client>'"""
    server = spawn("exec", "--name", cluster.name, "agent-2", "--", "sh", "-c", serve)
    assert server.stdout.readline() == "on\n"
    eventually(lambda: not is_free(port))
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"abc\n")
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile().read() == "\ncba"
    finish(server)


@pytest.mark.every_engine
def test_exec_passes_the_terminal_on(cluster):
    ours, theirs = pty.openpty()
    words = "exec", "--name", cluster.name, "agent-1", "--", "sh", "-c", "tty; read x; exit $x"
    with subprocess.Popen([*COMMAND, *words], stdin=theirs, stdout=theirs) as process:
        assert os.read(ours, 100).startswith(b"/dev/pts/")
        os.write(ours, b"7\r")
    assert process.returncode == 7


def test_down_without_the_state_folder_removes_all_that_is_labelled_and_no_more(start, name, home):
    start()
    network = next(iter(container(name, "master").attrs["NetworkSettings"]["Networks"]))
    image = node_image_name(default_base())
    guest = client().containers.run(
        image, entrypoint=["sleep", "600"], network=network, detach=True
    )
    try:
        assert len(made_for(name)) == 6
        assert meslab_json("ls", env={"MESLAB_HOME": "another-home"}) == []
        shutil.rmtree(home / "clusters" / name)
        assert meslab_json("down", "--name", name) == {"removed": [name]}
        assert made_for(name) == []
        guest.reload()
        assert guest.status == "running"
    finally:
        guest.remove(force=True)


def keep_up_waiting():
    Path("meslab.yaml").write_text("agents: {flags: {registration_backoff_factor: 1days}}")


@pytest.mark.parametrize("things", [1, 4, 6])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_up_leaves_nothing(docker, name, number, things):
    keep_up_waiting()
    process = spawn("up", "--no-marathon", "--name", name, "--agents", 3)
    eventually(lambda: len(made_for(name)) >= things)
    process.send_signal(number)
    finish(process, 130 if number == signal.SIGINT else -number)
    if number == signal.SIGKILL:
        time.sleep(2)  # in which the engine completes the dead process's requests
        meslab_cli("down", "--name", name)
    assert made_for(name) == []


def test_up_after_a_prune_makes_the_nodes_anew(start, name):
    start()
    for node in "master", "agent-1":
        container(name, node).stop(timeout=0)
    container(name, "master").remove()
    client().networks.prune({"label": f"meslab.cluster={name}"})
    assert start().run(["true"], gpus=1).exit_code == 0


@pytest.mark.every_engine
def test_up_after_an_engine_restart_brings_the_cluster_back(lab, start, name):
    before = start().status()
    with engine_stopped():
        assert [row["state"] for row in meslab_json("ls", "--name", name)] == ["unreachable"]
        for command in "status", "up", "down":
            assert "Start the engine" in meslab_cli(command, "--name", name, expect=1).stderr
    assert meslab.connect(name).status()["state"] == "stopped"
    cluster = start()
    assert cluster.status() == before
    assert "virtual GPU" in cluster.run(["nvidia-smi", "-L"], gpus=1).stdout


def test_an_engine_that_stops_midway_is_named_and_nothing_is_left(lab, start, name):
    start()
    run = spawn("run", "--name", name, "--", "sh", "-c", "echo on; sleep 600")
    assert run.stdout.readline() == "on\n"
    keep_up_waiting()
    up = spawn("up", "--no-marathon", "--name", late := f"{name}-late", "--agents", 4)
    eventually(lambda: len(made_for(late)) >= 4)
    up.send_signal(signal.SIGSTOP)  # an engine takes longer to stop than `up` to end
    with engine_stopped():
        up.send_signal(signal.SIGCONT)
        assert "Docker engine" in finish(up, 1).stderr
        assert "lost" in finish(run, 1).stderr
    meslab_cli("down", "--name", late)
    assert made_for(late) == []


def test_a_context_is_followed_and_a_cluster_stays_with_its_engine(lab, name, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(Path("config").resolve()))
    with monkeypatch.context() as patch:
        host = os.environ["DOCKER_HOST"]
        patch.delenv("DOCKER_HOST")
        for context, address in ("lab", host), ("other", "unix:///nowhere"):
            subprocess.run(["docker", "context", "create", context, f"--docker=host={address}"])
        subprocess.run(["docker", "context", "use", "lab"], check=True)
        assert (
            meslab_json("up", "--no-marathon", "--name", name, "--agents", 1)["driver"] == "docker"
        )
        subprocess.run(["docker", "context", "use", "other"], check=True)
        meslab_cli("run", "--name", name, "true")
        meslab_cli("down", "--name", name)
    assert made_for(name) == []


def test_an_engine_that_publishes_on_another_loopback_is_reached_through_its_api(lab, name):
    script = """
        ip link set lo up
        "$@" up --no-marathon --name $0 --agents 1 >&2
        "$@" run --name $0 --gpus 1 -- seq 100000 | tail -n 1
        "$@" run --name $0 --gpus 2 -- sh -c 'echo on; sleep 600' > started &
        until [ -s started ]; do sleep 0.1; done; kill -9 $!
        "$@" run --name $0 --gpus 2 --timeout 60 -- echo freed
        "$@" down --name $0
        for _ in $(seq 100); do [ -n "$(ss -Hltn)" ] || exit 0; sleep 0.1; done; exit 1
    """
    output = subprocess.check_output(["unshare", "--net", "sh", "-ec", script, name, *COMMAND])
    assert output == b"100000\nfreed\n"


def test_an_engine_without_root_counts_its_gpus_and_says_why(docker, name, monkeypatch, caplog):
    """The engine is an ordinary one, so this shows only that agents do without cgroups."""
    monkeypatch.setattr(Engine, "is_rootless", True)
    caplog.set_level("INFO", "meslab")
    cluster = meslab.up(marathon=False, name=name, agents=1)
    assert "GPUs are counted" in caplog.text
    assert "is rootless" in caplog.text
    assert cluster.run("echo hi > file", gpus=1, workdir=".").exit_code == 0
    assert Path("file").read_text() == "hi\n"
    with pytest.raises(meslab.InputError, match="rootless"):
        cluster.run(["true"], image="any")
