"""What differs on a Mac, and with an engine in a virtual machine. No Mac runs these."""

import errno
import platform
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from docker.context import ContextAPI

import meslab
from meslab.base.errors import DriverDownError, InputError
from meslab.drivers import loopback
from meslab.drivers.docker.driver import DockerDriver
from meslab.drivers.engine.connection import Engine, chosen_engine
from meslab.drivers.engine.memory_check import low_memory_warning
from meslab.drivers.engine.products import UNKNOWN
from meslab.drivers.registry import choose_driver
from meslab.lifecycle import planning
from meslab.lifecycle.target import resolve
from meslab.spec.load import load_spec
from meslab.spec.model import Spec
from meslab.spec.values import Ranges
from tests.drivers.vm.empty_engine import empty_engine

SOCKETS = [
    ".docker/run/docker.sock",
    ".orbstack/run/docker.sock",
    ".colima/default/docker.sock",
    ".config/colima/default/docker.sock",
    ".colima/work/docker.sock",
    ".rd/docker.sock",
]


@pytest.fixture
def user_home(monkeypatch):
    """Yields a home folder whose current Docker context names an engine that is gone."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short enough for a socket
        for name in "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "LIMA_HOME":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HOME", folder)
        Path(folder, ".docker").mkdir()
        Path(folder, ".docker/config.json").write_text('{"currentContext": "old"}')
        ContextAPI.create_context("old", host=f"unix://{folder}/old.sock")
        yield Path(folder)


@pytest.fixture
def engine_at(user_home):
    with ExitStack() as servers:

        def serve(place, **info):
            servers.enter_context(empty_engine(user_home / place, **info))
            return f"unix://{user_home / place}"

        yield serve


@pytest.fixture
def mac(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")


def preview(**keys):
    return planning.preview(resolve(load_spec(keys, {}, pytest.fail)), pytest.fail)


@pytest.mark.parametrize("place", SOCKETS)
def test_a_products_socket_is_found(engine_at, place):
    address = engine_at(place)
    assert chosen_engine() == {"DOCKER_HOST": address}


def test_a_socket_that_nothing_listens_at_is_passed_over(engine_at, user_home):
    (user_home / SOCKETS[0]).parent.mkdir()
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(user_home / SOCKETS[0]))
    address = engine_at(SOCKETS[-1])
    assert chosen_engine() == {"DOCKER_HOST": address}


def test_an_engine_that_the_user_named_or_that_works_is_not_replaced(engine_at, monkeypatch):
    engine_at(SOCKETS[0])
    for variable, value in ("DOCKER_CONTEXT", "old"), ("DOCKER_HOST", "unix:///no/engine"):
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            assert chosen_engine() == {variable: value}
    engine_at("old.sock")
    assert chosen_engine() == {"DOCKER_CONTEXT": "old"}


def test_a_stopped_product_gets_its_own_start_command(user_home):
    with pytest.raises(DriverDownError, match="colima start"):
        Engine({"DOCKER_HOST": f"unix://{user_home}/.colima/default/docker.sock"})


def test_auto_takes_docker_else_vm_on_a_mac_else_embedded(engine_at, monkeypatch):
    def chosen():
        return choose_driver(Spec())[0].capabilities(Spec())

    assert chosen().driver == "embedded"
    monkeypatch.setattr(sys, "platform", "darwin")
    without_engine = chosen()
    engine_at(SOCKETS[0])
    assert (without_engine.driver, chosen().driver) == ("vm", "docker")
    for capabilities in without_engine, chosen():
        assert capabilities.gpu_modes[0] == "virtual"
        assert "CUDA does not run on a Mac, and `--driver ec2`" in capabilities.gpu_limit


@pytest.mark.parametrize(
    ("host_name", "fix"),
    [
        ("docker-desktop", "4 GB in Docker Desktop"),
        ("colima-work", "colima start --memory 4"),
        ("orbstack", "memory_mib 4096"),
        ("lima-rancher-desktop", "memory-in-gb 4"),
        ("other", "4 GB in its settings"),
    ],
)
def test_too_little_memory_is_refused_with_that_products_fix(mac, engine_at, host_name, fix):
    engine_at("old.sock", Name=host_name, MemTotal=1 << 30)
    with pytest.raises(InputError, match=f"(?s)has 1.0 GB of memory.*{fix}.*--no-marathon"):
        preview()
    assert preview(marathon=False).agents


def test_memory_that_leaves_tasks_little_is_a_warning():
    assert "leaves tasks less" in low_memory_warning(Spec(), True, 1950, UNKNOWN)
    assert low_memory_warning(Spec(), False, 1950, UNKNOWN) is None
    assert low_memory_warning(Spec(), True, 3900, UNKNOWN) is None


def test_an_engine_on_this_kernel_is_in_no_virtual_machine(engine_at):
    address = engine_at("old.sock", KernelVersion=platform.release())
    engine = Engine({"DOCKER_HOST": address})
    assert (engine.product, engine.forwards_ports) == (None, False)


def test_tasks_reach_the_user_by_name_from_a_virtual_machine(engine_at):
    engine_at("old.sock", SecurityOptions=["name=rootless"])
    assert DockerDriver("any").host_address() == "host.docker.internal"


@pytest.mark.parametrize(
    ("info", "why"),
    [
        ({"ServerVersion": "19.03.8"}, "Docker 19.03.8, and meslab needs 20.10"),
        (
            {"ServerVersion": "4.9.3", "BuildahVersion": "1.33.7"},
            "Podman 4.9.3, and meslab needs 5",
        ),
        ({"MemoryLimit": False}, "lacks the memory controller"),
        ({"OSType": "windows"}, "Windows containers"),
    ],
)
def test_auto_passes_over_an_engine_on_which_no_cluster_would_start(engine_at, info, why):
    engine_at("old.sock", **info)
    driver, reason = choose_driver(Spec())
    assert (driver.name, why in reason) == ("embedded", True)
    with pytest.raises(DriverDownError, match=why):
        meslab.up(driver="docker", name="refused")


@pytest.mark.parametrize(("dns", "chosen"), [({}, "vm"), ({"path": "/a/dns"}, "docker")])
def test_auto_takes_podman_only_with_its_dns_server(mac, engine_at, dns, chosen):
    """The fake engine gives one answer for Docker's `info` and for Podman's."""
    host = {"networkBackendInfo": {"backend": "netavark", "dns": dns}}
    engine_at("old.sock", ServerVersion="5.8.2", BuildahVersion="1.43.1", host=host)
    assert choose_driver(Spec())[0].name == chosen


@pytest.fixture
def bsd_listeners(monkeypatch):
    """Makes sockets follow BSD's rule: with SO_REUSEADDR, only the same address is in use."""
    taken = set()

    class Socket(socket.socket):
        def bind(self, address):
            if self.type == socket.SOCK_STREAM and address in taken:
                raise OSError(errno.EADDRINUSE, "Address already in use")

    monkeypatch.setattr(socket, "socket", Socket)
    return taken


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0"])
def test_a_port_that_is_held_on_every_address_is_not_free(mac, bsd_listeners, address):
    bsd_listeners.add((address, 8080))
    assert (loopback.is_free(8080), loopback.is_free(8081)) == (False, True)


def test_airplays_ports_are_never_taken_and_are_named_if_held(mac, bsd_listeners):
    with loopback.claim_ports(Spec(), Ranges(((5050, 6999),)), (1, 0)) as ports:
        assert ports.daemons[0] == 7001
    bsd_listeners.update({("0.0.0.0", 5000), ("0.0.0.0", 7000)})
    assert loopback.held_by_macos(Ranges(((4000, 6000),))) == [5000]


ON_A_MAC = """
import ctypes, importlib, os, pkgutil, select, signal, socket, sys, zoneinfo
import docker, filelock, platformdirs, psutil, rich.console, typer  # they know the real system

for module, names in {
    os: "O_PATH O_TMPFILE memfd_create pidfd_open pipe2 sched_getaffinity setns unshare waitid",
    select: "epoll",
    signal: "pidfd_send_signal sigtimedwait sigwaitinfo",
    socket: "SO_PEERCRED SOCK_CLOEXEC TCP_KEEPIDLE",
}.items():
    for name in names.split():
        vars(module).pop(name, None)

def refuse(event, arguments):
    path = event in ("open", "os.listdir", "os.scandir") and arguments[0]
    linux_path = isinstance(path, (str, bytes)) and os.fsdecode(path).startswith(("/proc", "/sys"))
    library = event == "ctypes.dlopen" and arguments[0]
    if linux_path or library or (event == "ctypes.dlsym" and arguments[1] == "prctl"):
        os._exit(print(event, arguments, file=sys.stderr, flush=True) or 9)

sys.platform = "darwin"
sys.addaudithook(refuse)
import meslab
for found in pkgutil.walk_packages(meslab.__path__, "meslab."):
    if not found.name.endswith("__main__") and ".runtime." not in found.name:
        importlib.import_module(found.name)

from meslab.cli.main import main
from meslab.drivers.vm import definition
definition._host_memory = lambda: 16384  # psutil reads /proc on Linux, but not on a Mac
for line in "ls", "down", "down --all --vm", "up --dry-run", "render lima":
    sys.argv[1:] = line.split()
    try:
        main()
    except SystemExit as end:
        assert not end.code, line
"""


def test_nothing_of_linuxs_is_imported_or_run_on_a_mac(user_home):
    done = subprocess.run([sys.executable, "-c", ON_A_MAC], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "on the vm driver" in done.stderr
    assert "vmType: vz" in done.stdout
