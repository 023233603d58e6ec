"""Logs in to the host of a node with the user's own `ssh`."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from tempfile import TemporaryFile
from typing import BinaryIO

from meslab.base.errors import InputError
from meslab.drivers.interface import Driver
from meslab.drivers.optional import RemoteHosts
from meslab.jobs.job import Job, RunResult, as_words


def run_on_host(
    driver: Driver,
    node: str,
    host: str | None,
    command: str | Sequence[str | os.PathLike[str]] | None,
    stdin: BinaryIO | None,
    stdout: BinaryIO | None,
    stderr: BinaryIO | None,
) -> RunResult:
    """Runs a command on a node's host, or without one a login shell."""
    if not isinstance(driver, RemoteHosts) or host is None:
        raise InputError(
            f"The cluster {driver.cluster!r} is on the {driver.name} driver, and has no hosts.",
            f"`meslab exec {node} -- bash` gives a shell in the node.",
        )
    program, *arguments = driver.ssh_command(host)
    if command is not None:
        words = Job(as_words(command)).command
        # ssh hands one line to the login's shell, and gives it a terminal only when told to.
        line = command if isinstance(command, str) else shlex.join(words)
        terminal = ["-t", "-oLogLevel=ERROR"] if _is_terminal(stdin, stdout) else []
        arguments = [*terminal, "-oRemoteCommand=none", *arguments, "--", line]
    with TemporaryFile() as out, TemporaryFile() as err:
        code = subprocess.call(
            [program, *arguments],
            stdin=stdin or subprocess.DEVNULL,
            stdout=stdout or out,
            stderr=stderr or err,
        )
        out.seek(0)
        err.seek(0)
        texts = out.read().decode(errors="replace"), err.read().decode(errors="replace")
    return RunResult(128 - code if code < 0 else code, *texts, node, None)


def _is_terminal(*streams: BinaryIO | None) -> bool:
    return all(stream and stream.isatty() for stream in streams)
