"""Runs `limactl`, and turns its log into progress steps and errors."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil

from meslab.base.background import COMMAND_VARIABLE
from meslab.base.errors import MeslabError

PROGRAM = "limactl"
_OPTIONS = ("--tty=false", "--log-format=json")
_POLL = 0.1
_HEARTBEAT = 15
# A part of each of Lima's messages that begins a step, and how that step is shown.
_STEPS = {
    "Attempting to download the image": "Getting the disk image",
    "Decompressing": "Unpacking the disk image",
    "Converting": "Unpacking the disk image",
    "Installing rosetta": "Installing Rosetta. If it hangs, see `softwareupdate --install-rosetta`",
    "Disabling KVM": "This host has no KVM, so the machine is emulated and slow",
    "Waiting for the essential requirement 1 ": "Booting Linux",
    "Waiting for the final requirement": "Setting up the Docker engine",
}


def install_advice(verb: str = "install") -> str:
    if sys.platform == "darwin":
        return f"Run `brew {verb} lima`."
    return (
        f"Run `brew {verb} lima`, or unpack a release from "
        "https://github.com/lima-vm/lima/releases into /usr/local."
    )


class LimaError(MeslabError):
    """limactl ran, and failed."""


def run(*arguments: str, timeout: float = 30) -> str:
    """Runs a short command, and returns its stdout."""
    with _start(arguments, subprocess.PIPE, subprocess.PIPE) as process:
        try:
            output, log = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise _failure(arguments, f"no answer in {timeout:g} seconds") from None
        finally:
            process.kill()
    if process.returncode:
        raise _failure(arguments, _last_errors(log.decode(errors="replace").splitlines()))
    return output.decode(errors="replace")


def follow(arguments: Sequence[str], on_message: Callable[[str, int], None]) -> None:
    """Runs a long command, and passes on each message, repeating the last while there is no other.

    `on_message` also gets the bytes downloaded so far, which Lima reports only to a terminal.
    """
    lines: list[str] = []
    # The log is a file, since a process that limactl leaves running could hold a pipe open.
    with tempfile.NamedTemporaryFile(prefix="meslab-") as log, open(log.name, "rb") as reader:
        process = _start(arguments, subprocess.DEVNULL, log.fileno())
        try:
            unfinished, ended = b"", False
            while not ended:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL)
                ended = process.returncode is not None
                *whole, unfinished = (unfinished + reader.read() + b"\n" * ended).split(b"\n")
                fresh = [line.decode(errors="replace") for line in whole if line]
                lines += fresh
                for line in fresh or lines[-1:]:
                    on_message(_parse(line)[1], _downloaded(process.pid))
        finally:
            process.kill()
            process.wait()
    if process.returncode:
        raise _failure(arguments, _last_errors(lines))


def _start(arguments: Sequence[str], stdout: int, stderr: int) -> "subprocess.Popen[bytes]":
    try:
        # In a session of its own, so that the machine outlives this terminal.
        return subprocess.Popen(
            [PROGRAM, *_OPTIONS, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            env=os.environ | {COMMAND_VARIABLE: ""},  # or `meslab with` would end the machine
        )
    except FileNotFoundError:
        cause = f"The vm driver needs Lima, and there is no `{PROGRAM}` on the PATH."
        raise MeslabError(cause, install_advice()) from None
    except OSError as error:
        cause = f"Lima's `{PROGRAM}` cannot be run: {error.strerror}."
        raise MeslabError(cause, install_advice("reinstall")) from None


def _parse(line: str) -> tuple[str, str]:
    """Returns a log line's level and message. A crash or a refusal to run as root is plain text."""
    with suppress(ValueError, KeyError, TypeError):
        entry = json.loads(line)
        return entry["level"], re.sub(r', body="(\\.|[^"])*"', "", entry["msg"])  # a whole web page
    return "plain", line.strip()


def _last_errors(lines: Sequence[str]) -> str:
    entries = [_parse(line) for line in lines]
    errors = [text for level, text in entries if level in ("error", "fatal")]
    last = errors[-3:] or [text for _, text in entries[-3:]]
    return "; ".join(dict.fromkeys(last)) or "no reason was given"


def _failure(arguments: Sequence[str], reason: str) -> LimaError:
    return LimaError(
        f"`{PROGRAM} {arguments[0]}` failed: {reason.rstrip('.')}.",
        f"See what `{PROGRAM} list` says.",
    )


def _downloaded(pid: int) -> int:
    with suppress(psutil.Error, OSError):
        for file in psutil.Process(pid).open_files():
            if os.path.basename(file.path).startswith("data.tmp"):
                return os.path.getsize(file.path)
    return 0


class Progress:
    """Shows each step as it begins, and again at intervals while it lasts."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show, self._step = show, ""
        self._began = self._shown = 0.0

    def __call__(self, message: str, downloaded: int) -> None:
        now = time.monotonic()
        step = next((step for sign, step in _STEPS.items() if sign in message), self._step)
        if step != self._step:
            self._step, self._began, self._shown = step, now, now
            self._show(step)
        elif step and now - self._shown >= _HEARTBEAT:
            self._shown = now
            amount = f", {downloaded // 1_000_000} MB" if downloaded else ""
            self._show(f"{step} ({now - self._began:.0f} s{amount})")
