"""The background process that forwards a cluster's ports and engines to this machine.

It listens on loopback for each port of the nodes and their tasks, and on Unix sockets for each
host's engine and shell. tunnel_process.py starts and stops it. It exits once hosts.json's folder is
gone.
"""

import itertools
import json
import shutil
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from filelock import FileLock, Timeout
from paramiko import Channel, SSHException

from meslab.base.accept_loop import AcceptLoop
from meslab.base.errors import DriverDownError, MeslabError
from meslab.base.files import replacing
from meslab.base.peer_user import for_own_user
from meslab.drivers.hosts.connection import CONNECTION_ERRORS
from meslab.drivers.hosts.connection_pool import ConnectionPool
from meslab.drivers.hosts.hosts_file import HostsRecord, KnownHost
from meslab.drivers.hosts.login import docker_script
from meslab.drivers.hosts.tunnel_process import CONTROL, SESSION, STOP, TunnelProcess, signature
from meslab.drivers.loopback import LOOPBACK

_MAX_TASK_PORTS = 4096
_LINGER = 1.0
_CHUNK_SIZE = 1 << 16
_MARKER = "meslab-engine"
_DIAL = docker_script(f"echo {_MARKER}; docker system dial-stdio")


def _main(tunnels: TunnelProcess) -> None:
    if not (record := tunnels.hosts_file.read()):
        return
    with ExitStack() as cleanup:
        cleanup.enter_context(FileLock(tunnels.lock_file, timeout=2))
        # The state folder's path may be too long for a socket's.
        folder = tempfile.mkdtemp(prefix="meslab-")
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        loop = cleanup.enter_context(closing(AcceptLoop()))
        loop.listen(f"{folder}/{CONTROL}", partial(_answer_control, loop, record))
        try:
            _listen(loop, record, folder, tunnels.hosts_file.auth_marker.exists())
        except MeslabError as error:
            _write_status(tunnels, {"cause": error.cause, "fix": error.fix})
            return
        _write_status(tunnels, {"folder": folder})
        loop.run(is_needed=tunnels.hosts_file.folder.exists)


def _write_status(tunnels: TunnelProcess, status: dict[str, str]) -> None:
    with replacing(tunnels.status_file) as partial_file:
        partial_file.write_text(json.dumps(status))


def _listen(loop: AcceptLoop, record: HostsRecord, folder: str, has_auth: bool) -> None:
    forwarders = [HostForwarder(host) for host in record.hosts]
    for index, forwarder in enumerate(forwarders):
        loop.listen(f"{folder}/{index}", forwarder.forward_to_engine)
        loop.listen(f"{folder}/{SESSION}{index}", forwarder.forward_to_command)
        for port in forwarder.host.ports:
            forward = partial(forwarder.forward_to_port, port)
            try:
                loop.listen((LOOPBACK, port), for_own_user(forward) if has_auth else forward)
            except OSError as error:
                raise MeslabError(
                    f"The tunnel to {forwarder.host.login.name} cannot listen on the port {port} "
                    f"here: {error.strerror}.",
                    "Stop the program that is using that port.",
                ) from error
    spans = ((each, range(a, b + 1)) for each in forwarders for a, b in each.host.task_ports)
    wanted = ((forwarder, port) for forwarder, span in spans for port in span)
    for forwarder, port in itertools.islice(wanted, _MAX_TASK_PORTS):
        with suppress(OSError):
            loop.listen((LOOPBACK, port), partial(forwarder.forward_to_port, port))


def _answer_control(loop: AcceptLoop, record: HostsRecord, client: socket.socket) -> None:
    """Tells the client what this process was started with, and stops if the client says so."""
    with client, suppress(OSError):
        client.settimeout(1.0)
        client.sendall(json.dumps(signature(record)).encode() + b"\n")
        if client.recv(len(STOP)) == STOP:
            loop.stop()


class HostForwarder:
    """Forwards local connections to one host, and logs in again whenever SSH has dropped."""

    def __init__(self, host: KnownHost) -> None:
        self.host = host
        self._pool = ConnectionPool(host.login)

    def forward_to_port(self, port: int, client: socket.socket) -> None:
        with _shutting_down(client), suppress(MeslabError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport, source = self._pool.first().transport, (LOOPBACK, 0)
            try:
                channel = transport.open_channel("direct-tcpip", (self.host.address, port), source)
            except SSHException:  # a task may listen on loopback alone
                channel = transport.open_channel("direct-tcpip", (LOOPBACK, port), source)
            with channel:
                _relay(client, channel, ends_client=True)

    def forward_to_engine(self, client: socket.socket) -> None:
        with _shutting_down(client):
            try:
                with self._session(["sh", "-c", _DIAL]) as channel:
                    _skip_to_marker(channel)
                    if not _relay(client, channel) and channel.recv_exit_status():
                        raise self._no_engine(channel)
            except MeslabError as error:
                _reply_with_error(client, error)

    def forward_to_command(self, client: socket.socket) -> None:
        """Reads a command as a line of JSON, replies with any error, and relays the command."""
        with _shutting_down(client), client.makefile("rb") as reader:
            if not (line := reader.readline()).endswith(b"\n"):
                return
            try:
                words = ["sh", "-c", f'echo {_MARKER}; exec "$@"', "sh", *json.loads(line)]
                channel = self._session(words)
            except MeslabError as error:
                client.sendall(json.dumps([error.cause, error.fix]).encode() + b"\n")
                return
            with channel:
                _skip_to_marker(channel)
                client.sendall(b"[]\n")
                _relay(client, channel)

    def _session(self, words: list[str]) -> Channel:
        with suppress(*CONNECTION_ERRORS):
            return self._pool.start(words)
        raise MeslabError(f"{self.host.login.name} refuses further SSH sessions.")

    def _no_engine(self, channel: Channel) -> DriverDownError:
        reason = " ".join(channel.makefile_stderr("rb").read().decode(errors="replace").split())
        return DriverDownError(
            f"The Docker engine on {self.host.login.name} does not answer: {reason[-300:]}",
            "`meslab up` starts the engine.",
        )


@contextmanager
def _shutting_down(client: socket.socket) -> Iterator[None]:
    """Shuts the socket down after the block. Closing does not end it while another thread reads."""
    with client:
        with suppress(*CONNECTION_ERRORS):
            yield
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)


def _skip_to_marker(channel: Channel) -> None:
    """Skips what a login script prints."""
    received = b""
    while not received.endswith(f"{_MARKER}\n".encode()) and (chunk := channel.recv(1)):
        received = received[-len(_MARKER) :] + chunk


def _relay(client: socket.socket, channel: Channel, ends_client: bool = False) -> bool:
    """Copies data both ways until the host's side ends. Returns whether the host sent anything."""

    def send() -> None:
        with suppress(*CONNECTION_ERRORS):
            _copy(client.recv, channel.sendall)
            channel.shutdown_write()
            return
        channel.close()

    (sender := threading.Thread(target=send, daemon=True)).start()
    anything = _copy(channel.recv, client.sendall)
    if ends_client:
        # paramiko may send the sender's last message after the channel's close. sshd would take it
        # for the next connection, which gets the same channel number.
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
        sender.join(5.0)
    return anything


def _copy(read: Callable[[int], bytes], write: Callable[[bytes], object]) -> bool:
    anything = False
    while chunk := read(_CHUNK_SIZE):
        write(chunk)
        anything = True
    return anything


def _reply_with_error(client: socket.socket, error: MeslabError) -> None:
    """Replies with a 502 in the form of the engine's errors, so the reason reaches the user."""
    body = json.dumps({"message": str(error)}).encode()
    head = f"HTTP/1.1 502 Bad Gateway\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    client.sendall(head.encode() + body)
    client.shutdown(socket.SHUT_WR)
    time.sleep(_LINGER)  # so that a client that is still sending gets no reset


if __name__ == "__main__":
    with suppress(Timeout):  # another tunnel process has the lock
        _main(TunnelProcess(sys.argv[1]))
