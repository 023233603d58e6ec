"""Tasks on a terminal: the I/O switchboard, the executor, and the client that types."""

import socket
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from urllib3.connection import HTTPConnection

from meslab.clients.attach import TerminalInput
from meslab.drivers.embedded import programs
from tests.support import web
from tests.support.framework import Framework
from tests.support.observe import eventually, is_alive

TERMINAL = {"type": "MESOS", "tty_info": {"window_size": {"rows": 31, "columns": 97}}}
BASH = "PS1='ready> ' exec bash --norc --noediting"


def attach(framework, command):
    """Launches a command, and returns a function that opens its terminal's input."""
    framework.launch(command, container=TERMINAL)
    container = framework.until("state", "TASK_RUNNING")["container_status"]["container_id"]
    return lambda: TerminalInput(framework.cluster.agents[0].url, container)


def shows(framework, text):
    eventually(lambda: text in framework.read("stdout"), seconds=20)


def switchboard_of(framework):
    """Returns the process, and the path of its socket."""
    container = framework.sandbox.resolve().name
    [record] = framework.sandbox.parents[8].glob(f"*/containers/{container}/io_switchboard")
    return psutil.Process(int((record / "pid").read_text())), Path((record / "socket").read_text())


def test_all_output_is_stored_before_the_task_ends(framework):
    status = framework.run("stty size </dev/tty; echo two >&2; seq 20000", container=TERMINAL)
    lines = ["31 97", "two", *map(str, range(1, 20_001)), ""]
    assert (framework.sandbox / "stdout").read_bytes() == "\r\n".join(lines).encode()
    assert (status["state"], framework.read("stderr")) == ("TASK_FINISHED", "")


def test_a_shell_has_job_control_and_follows_the_window(framework):
    with closing(attach(framework, BASH)()) as keys:
        shows(framework, "ready> ")
        switchboard, path = switchboard_of(framework)
        [(ip, port)] = [c.laddr for c in switchboard.net_connections() if c.status == "LISTEN"]
        foreign = web.head("GET", "/help", {"Host": "evil.test"})
        assert web.refusal(f"http://{ip}:{port}", foreign) == web.HOST("evil.test")
        keys.resize(40, 120)
        keys.send(b"sh -c 'stty size; exec sleep 600'\n")
        shows(framework, "40 120")
        keys.send(b"\x1a")
        shows(framework, "Stopped")
        keys.send(b"kill -9 %1; wait; sh -c 'echo $((6 * 7))s; exec sleep 600'\n")
        shows(framework, "42s")
        keys.send(b"\x03")
        shows(framework, "^C")
        keys.send(b"exit $?\n")
        assert framework.ending()["message"] == "Command exited with status 130"
    assert not is_alive(switchboard.pid)
    assert not path.exists()


def test_ctrl_c_ends_the_command_and_not_the_executor(framework):
    with closing(attach(framework, "exec sleep 600")()) as keys:
        keys.send(b"\x03")
        assert framework.ending()["message"] == "Command terminated with signal Interrupt"


@pytest.mark.parametrize("refusal", [409, 500])
def test_input_that_is_refused_while_another_client_types_arrives_once_afterwards(
    framework, monkeypatch, refusal
):
    get_response = HTTPConnection.getresponse

    def with_refusal(connection):
        # A busy agent answered 23 of 665 refused calls with 500, "Broken pipe".
        response = get_response(connection)
        if response.status == 409:
            response.status = refusal
        return response

    monkeypatch.setattr(HTTPConnection, "getresponse", with_refusal)
    connect = attach(framework, "stty -echo; echo on; grep .")
    shows(framework, "on")
    log = framework.sandbox.parents[8] / "log"

    def calls():
        return log.read_text().count("Processing ATTACH_CONTAINER_INPUT")

    with closing(connect()) as first, closing(connect()) as second:
        first.send(b"first\n")
        eventually(lambda: first.send(b"\n") or "first" in framework.read("stdout"))
        before = calls()
        second.send(b"second\n")
        eventually(lambda: first.send(b"\n") or calls() > before + 1)
        second.send(b"third\n\x04")
        shows(framework, "third")
        assert framework.ending()["state"] == "TASK_FINISHED"
    assert framework.read("stdout").split() == ["on", "first", "second", "third"]


def test_an_idle_client_has_no_connection_to_lose_and_outlasts_an_outage(framework, monkeypatch):
    open_input = attach(framework, "read a; echo got $a; read b; echo got $b")
    attempts, connect = [], socket.socket.connect

    def flaky(self, address):
        if threading.current_thread() is not threading.main_thread():
            attempts.append(self)
            if len(attempts) in (2, 3):
                raise ConnectionRefusedError
        connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", flaky)
    with closing(open_input()) as keys:
        keys.send(b"one\n")
        shows(framework, "got one")
        eventually(lambda: attempts[0].fileno() == -1)
        keys.send(b"two\n")
        assert framework.ending()["state"] == "TASK_FINISHED"
    assert framework.read("stdout").split() == ["one", "got", "one", "two", "got", "two"]
    assert len(attempts) == 4


@pytest.mark.parametrize("end", ["down", "crash"])
def test_no_switchboard_or_socket_outlives_its_agent(start, end):
    framework = Framework(cluster := start(agents=1))
    attach(framework, "echo on; sleep 600")
    shows(framework, "on")
    switchboard, path = switchboard_of(framework)
    assert path.is_socket()
    if end == "down":
        cluster.down()
    else:
        switchboard.parent().kill()
        eventually(lambda: not path.exists())
    assert not path.exists()
    assert not is_alive(switchboard.pid)


@pytest.mark.parametrize("name", ["plain", "needs quoting"])
def test_installing_again_adds_what_is_missing_and_touches_nothing_else(tmp_path, name):
    folder = tmp_path / name
    variables = programs.install(folder)
    (folder / "mesos-io-switchboard").unlink()
    before = {path.name: path.lstat().st_ino for path in folder.iterdir()}
    assert programs.install(folder) == variables
    after = {path.name: path.lstat().st_ino for path in folder.iterdir()}
    assert after.pop("mesos-io-switchboard")
    assert after == before
