"""Installs the scheduler's code on the master's host, and connects to the scheduler there."""

import hashlib
import io
import socket
import tarfile
from contextlib import closing, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from meslab.base.errors import DriverDownError, MeslabError
from meslab.drivers.optional import RemoteHosts
from meslab.jobs.scheduler import PACKAGES

_PYTHON = "/usr/bin/python3"
_CHECK = f"{_PYTHON} -c 'import sqlite3, sys; print(sys.version_info >= (3, 10))' || echo False"
# $1 names the code's version. A running scheduler keeps the version that it started with.
_CONNECT = f"""
[ -d "code/$1" ] || {{ printf n; exit; }}
printf y; export PYTHONPATH="$PWD/code/$1"
exec {_PYTHON} -S -m meslab.jobs.scheduler.launcher "$PWD" 2>>log
"""
_INSTALL = """
exec 2>&1; mkdir -p code && new=$(mktemp -d code/new.XXXXXX) && tar -xzf - -C "$new" &&
  { mv -T "$new" "code/$1" 2>/dev/null || [ -d "code/$1" ]; } && echo installed
rm -rf "$new"
"""


class RemoteScheduler:
    def __init__(self, driver: RemoteHosts, host: str) -> None:
        self._driver, self._host = driver, host

    def obstacle(self) -> str | None:
        """Returns why the host cannot run the scheduler, or None if it can."""
        if not (answer := self._run(_CHECK).strip()):
            raise self._lost()
        needed = f"{self._host} has no {_PYTHON} of version 3.10 or later with sqlite3."
        return None if answer == "True" else needed

    def connect(self) -> socket.socket:
        for _ in range(2):
            session, answer = self._driver.open_session(self._host, _CONNECT, _version()), b""
            with suppress(OSError):
                answer = session.recv(1)
            if answer == b"y":
                return session
            session.close()
            if answer != b"n":
                break
            if (said := self._run(_INSTALL, _archive()).strip()) != "installed":
                raise MeslabError(f"The scheduler cannot be installed on {self._host}: {said}")
        raise self._lost()

    def _run(self, script: str, stdin: bytes = b"") -> str:
        with closing(self._driver.open_session(self._host, script, _version())) as session:
            with suppress(OSError):
                session.sendall(stdin)
                session.shutdown(socket.SHUT_WR)
            with session.makefile("rb") as reader:
                return reader.read().decode(errors="replace")

    def _lost(self) -> DriverDownError:
        return DriverDownError(
            f"The queue on {self._host} did not answer.",
            "Try again. The queue needs to write below ~/.local/state there.",
        )


@cache
def _source_files() -> dict[str, Path]:
    specs = filter(None, map(find_spec, PACKAGES))
    folders = (Path(str(spec.origin)).parent for spec in specs)
    found = ((folder, path) for folder in folders for path in sorted(folder.rglob("*.py")))
    return {str(path.relative_to(folder.parent)): path for folder, path in found}


@cache
def _version() -> str:
    digest = hashlib.sha256()
    for name, path in _source_files().items():
        digest.update(name.encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def _archive() -> bytes:
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz", dereference=True, compresslevel=3) as archive:
        for name, path in _source_files().items():
            archive.add(path, name)
    return stream.getvalue()
