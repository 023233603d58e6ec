"""Keeps the tunnel process logged in to one host, with as few SSH connections as it can."""

import threading
import time
from collections.abc import Collection
from contextlib import suppress

from paramiko import Channel

from meslab.base.errors import MeslabError
from meslab.drivers.hosts.connection import CONNECTION_ERRORS, Connection
from meslab.drivers.hosts.login import Login, SshSettings
from meslab.drivers.hosts.pacing import Backoff, ConnectionLog

_MAX_CONNECTIONS = 16


class ConnectionPool:
    def __init__(self, login: Login) -> None:
        self._login = login
        self._connections: list[Connection] = []
        self._lock = threading.Lock()  # for logging in, which may have to wait for its turn
        self._backoff = Backoff()
        self._failure: tuple[float, MeslabError] | None = None
        self._log: ConnectionLog | None = None

    def first(self) -> Connection:
        return self._other_than(())[0]

    def start(self, words: list[str]) -> Channel:
        """Starts a command, on a new connection if needed: sshd allows ten sessions on each."""
        tried: list[Connection] = []
        while True:
            connection, is_new = self._other_than(tried)
            tried.append(connection)
            if is_new or len(tried) >= _MAX_CONNECTIONS:  # a further login would not help
                return connection.start(words)
            with suppress(*CONNECTION_ERRORS):
                return connection.start(words)

    def _other_than(self, tried: Collection[Connection]) -> tuple[Connection, bool]:
        """Returns a connection, and whether it is new."""
        if found := self._live(tried):
            return found[0], False
        with self._lock:
            if found := self._live(tried):
                return found[0], False
            self._connections = [*self._live(()), connection := self._log_in()]
            return connection, True

    def _live(self, but: Collection[Connection]) -> list[Connection]:
        return [
            each for each in self._connections if each.transport.is_active() and each not in but
        ]

    def _log_in(self) -> Connection:
        """Logs in, with a backoff after a failure or a lost connection.

        Until the next attempt is due, a failure is repeated at once, unless another meslab process
        has logged in since: `up` must not take the nodes of a host that is back for stopped.
        """
        self._log = self._log or ConnectionLog(SshSettings(self._login).hostname)
        if self._failure:
            failed_at, error = self._failure
            if self._backoff.remaining() and not self._log.has_login_since(failed_at):
                raise error.with_traceback(None)
        elif not self._live(()):
            time.sleep(self._backoff.remaining())
        is_extra = bool(self._live(()))
        try:
            connection = Connection(self._login)
        except MeslabError as error:
            self._failure, is_extra = (time.time(), error), False
            raise
        finally:
            if not is_extra:
                self._backoff.note_attempt()
        self._failure = None
        return connection
