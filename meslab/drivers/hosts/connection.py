"""Opens one SSH connection to a host. It checks the host's key and logs in as `ssh` would."""

import logging
import os
import shlex
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from paramiko import Channel, PKey, SSHException, Transport
from paramiko.agent import AgentSSH
from paramiko.pkey import UnknownKeyType

from meslab.base.errors import DriverDownError, MeslabError
from meslab.base.reporter import Reporter
from meslab.drivers.hosts.login import Login, LoginError, SshSettings
from meslab.drivers.hosts.pacing import ConnectionLog

CONNECTION_ERRORS = (OSError, EOFError, SSHException)
_MAX_WAIT = 15.0
_KEEPALIVE_INTERVAL = 3.0
_ACCEPTS_NEW_KEYS = ("accept-new", "false", "no", "off")

# Otherwise paramiko prints a traceback for each error that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Outcome:
    exit_code: int
    output: str
    """stdout and stderr together."""


class Connection:
    def __init__(self, login: Login, reporter: Reporter | None = None) -> None:
        """Connects and logs in. Raises DriverDownError if the host does not answer."""
        self.login, settings = login, SshSettings(login)
        known = _KnownKeys(login, settings)
        self.log = ConnectionLog(settings.hostname)
        self.log.take_turn(reporter)
        with tempfile.TemporaryFile() as proxy_stderr:
            try:
                self.transport = Transport(_open_socket(settings, proxy_stderr.fileno()))
                self._handshake(known, settings)
            except CONNECTION_ERRORS as error:
                proxy_stderr.seek(0)
                reason = " ".join(proxy_stderr.read().decode(errors="replace").split())
                raise self._no_answer(reason or error) from error
        self.log.note_login()
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def close(self) -> None:
        self.transport.close()

    def start(self, words: Sequence[str]) -> Channel:
        channel = self.transport.open_session(timeout=_MAX_WAIT)
        channel.exec_command(shlex.join(words))
        return channel

    def run(self, words: Sequence[str], stdin: str = "") -> Outcome:
        try:
            with self.start(words) as channel:
                channel.set_combine_stderr(True)
                if stdin:
                    channel.sendall(stdin.encode())
                channel.shutdown_write()
                output = channel.makefile("rb").read().decode(errors="replace")
                exit_code = channel.recv_exit_status()
        except CONNECTION_ERRORS as error:
            raise self._no_answer(error) from error
        if exit_code < 0:
            raise self._no_answer("the connection was lost")
        return Outcome(exit_code, output)

    def output_of(self, words: Sequence[str], stdin: str = "") -> str:
        if (outcome := self.run(words, stdin)).exit_code:
            raise MeslabError(f"A command failed on {self.login.name}: {outcome.output.strip()}")
        return outcome.output

    def _handshake(self, known: "_KnownKeys", settings: SshSettings) -> None:
        try:
            options = self.transport.get_security_options()
            options.key_types = sorted(options.key_types, key=lambda each: not known.knows(each))
            self.transport.start_client(timeout=_MAX_WAIT)
            known.check(self.transport.get_remote_server_key())
            _log_in(self.transport, self.login, settings)
        except BaseException:
            self.close()
            raise

    def _keep_alive(self) -> None:
        """Closes a dead connection, since after a sleep or a network change TCP takes minutes."""
        while self.transport.is_active():
            alarm = threading.Timer(_MAX_WAIT, self.close)
            alarm.daemon = True
            alarm.start()
            try:
                self.transport.global_request("keepalive@openssh.com")
            except CONNECTION_ERRORS:
                self.close()
            alarm.cancel()
            self.transport.join(_KEEPALIVE_INTERVAL)

    def _no_answer(self, why: object) -> DriverDownError:
        reason = (
            str(getattr(why, "strerror", None) or why).rstrip(".")
            or "the host closed the connection"
        )
        return DriverDownError(
            f"There is no answer over SSH from {self.login.name}: {reason}.",
            f"See what `{self.login.command}` says.",
        )


def _open_socket(settings: SshSettings, proxy_stderr: int) -> socket.socket:
    if command := settings.proxy_command:
        ours, theirs = socket.socketpair()
        with theirs:
            end = theirs.fileno()
            proxy = subprocess.Popen(
                command, stdin=end, stdout=end, stderr=proxy_stderr, start_new_session=True
            )
        threading.Thread(target=proxy.wait, daemon=True).start()
        return ours
    direct = socket.create_connection((settings.hostname, settings.port), timeout=_MAX_WAIT)
    direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return direct


class _KnownKeys:
    def __init__(self, login: Login, settings: SshSettings) -> None:
        self._login, self._settings = login, settings
        plain = (
            settings.hostname if settings.port == 22 else f"[{settings.hostname}]:{settings.port}"
        )
        self._name = settings["hostkeyalias"] or plain
        listed = f"{settings['userknownhostsfile']} {settings['globalknownhostsfile']}".split()
        files = [Path(login.known_hosts)] if login.known_hosts else map(settings.path, listed)
        entries = [entry for file in files for entry in _known_hosts_entries(self._name, file)]
        self._revoked = {entry[3] for entry in entries if entry[0] == "@revoked"}
        self._keys = {entry[2]: entry[1] for entry in entries if not entry[0].startswith("@")}

    def knows(self, algorithm: str) -> bool:
        """Returns whether the host's key for this algorithm is known, and so can be checked."""
        return ("ssh-rsa" if algorithm.startswith("rsa-") else algorithm) in self._keys.values()

    def check(self, key: PKey) -> None:
        login, text = self._login, key.get_base64()
        if text in self._revoked or (self._keys and text not in self._keys):
            raise MeslabError(
                f"{login.name} answers with the key {key.fingerprint}, which is not the one known "
                "for that host. Another machine may be posing as the host.",
                "If the instance has a new address, `meslab up` finds it."
                if login.known_hosts
                else f"If you know why the key changed, run `ssh-keygen -R '{self._name}'`, "
                f"and then `{login.command}`.",
            )
        if not self._keys and self._settings["stricthostkeychecking"] not in _ACCEPTS_NEW_KEYS:
            raise MeslabError(
                f"The key of {login.name}, {key.fingerprint}, is not in known_hosts.",
                f"Run `{login.command}` once, check the key, and accept it.",
            )


def _known_hosts_entries(name: str, file: Path) -> list[list[str]]:
    """Returns a host's lines in a known_hosts file, with those of hashed names and patterns."""
    found = subprocess.run(["ssh-keygen", "-F", name, "-f", file], capture_output=True).stdout
    lines = found.decode(errors="replace").splitlines()
    return [line.split() for line in lines if not line.startswith("#") and len(line.split()) > 2]


def _log_in(transport: Transport, login: Login, settings: SshSettings) -> None:
    """Tries the keys in the files that SSH's settings name, and then the SSH agent's keys."""
    # `ssh -G` prints a key from its command line with the escapes still in it.
    files = [Path(login.key)] if login.key else settings.paths("identityfile")
    locked: list[Path] = []
    with closing(socket.socket(socket.AF_UNIX)) as agent:
        for key in (*_from_files(files, locked), *_from_agent(agent, settings, files)):
            with suppress(SSHException):
                transport.auth_publickey(settings.user, key)
            if transport.is_authenticated():
                return
    fix = "meslab logs in with keys only. Install your key with `ssh-copy-id`."
    if locked:
        fix = f"{locked[0]} has a passphrase, or needs a device. Load the key with `ssh-add`."
    raise LoginError(f"{login.name} accepts none of your keys for the user {settings.user}.", fix)


def _from_files(files: list[Path], locked: list[Path]) -> Iterator[PKey]:
    for file in filter(Path.exists, files):
        try:
            yield PKey.from_path(file)
        except (OSError, TypeError, ValueError, SSHException, UnknownKeyType, UnsupportedAlgorithm):
            locked.append(file)


def _from_agent(connection: socket.socket, settings: SshSettings, files: list[Path]) -> list[PKey]:
    """Returns the agent's keys. Those that match `files` come first: a host allows six tries."""
    named = settings["identityagent"] or "SSH_AUTH_SOCK"
    path = os.environ.get(named, "") if named == "SSH_AUTH_SOCK" else str(settings.path(named))
    try:
        connection.connect(path)
        keys = list(_Agent(connection).get_keys())
    except (OSError, SSHException):
        return []
    public = (file if file.suffix == ".pub" else Path(f"{file}.pub") for file in files)
    wanted = b" ".join(file.read_bytes() for file in public if file.exists())
    first = [key for key in keys if key.get_base64().encode() in wanted]
    others = [key for key in keys if key not in first and settings["identitiesonly"] != "yes"]
    return [*first, *others]


class _Agent(AgentSSH):
    """An SSH agent on any socket. paramiko's knows only SSH_AUTH_SOCK, and not IdentityAgent."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connect(connection)  # type: ignore[attr-defined]
