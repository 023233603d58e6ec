"""Runs the user's command as a shell would, with this process's files, terminal and signals.

The command stays in this process group, so Ctrl-Z and pipelines work as they do without meslab.
"""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NoReturn

from meslab.base.errors import MeslabError

_TYPED = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_TYPED, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_SI_KERNEL = 0x80  # Linux's origin of a signal from the terminal


def check_program(program: str) -> None:
    """Raises MeslabError, with a shell's exit code, if the program cannot be run."""
    if not shutil.which(program):
        exists = os.path.exists(program) if "/" in program else shutil.which(program, os.F_OK)
        _cannot_run(program, errno.EACCES if exists else errno.ENOENT)


def run_child(
    words: Sequence[str], environment: Mapping[str, str], on_start: Callable[[int], None]
) -> int:
    """Returns the command's exit code, or 128 + n if signal n ended it."""
    early: list[int] = []
    numbers = [each for each in _FORWARDED if signal.getsignal(each) != signal.SIG_IGN]
    with ExitStack() as stack:
        for number in numbers:
            before = signal.signal(number, lambda number, frame: early.append(number))
            stack.callback(signal.signal, number, before)
        child = _start(words, environment)
        on_start(child.pid)
        for number in numbers:
            signal.signal(number, lambda n, frame: _forward(child, n, _is_in_foreground()))
        for each in early:
            child.send_signal(each)
        code = _wait(child, numbers)
    return 128 - code if code < 0 else code


def _start(words: Sequence[str], environment: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    # Only the files that meslab itself has inherited stay open, such as make's job server.
    try:
        return subprocess.Popen(words, env=environment, close_fds=False)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            _cannot_run(words[0], error.errno or errno.EACCES)
    # A shell runs a script that has no #! line, and refuses a program for another machine.
    script = ["/bin/sh", "-c", 'exec "$@"', "meslab", *words]
    return subprocess.Popen(script, env=environment, close_fds=False)


def _cannot_run(program: str, number: int) -> NoReturn:
    if number != errno.ENOENT:
        error = MeslabError(f"{program} cannot be run: {os.strerror(number)}.", "Name a program.")
    elif shutil.which(program):
        error = MeslabError(f"The interpreter of {program} was not found.", "Check its #! line.")
    else:
        fix = "Pass each argument separately. For shell code, write: meslab with -- sh -c 'CODE'"
        error = MeslabError(f"The command {program!r} was not found.", fix * (" " in program))
    error.exit_code = 127 if number == errno.ENOENT else 126
    raise error from None


def _wait(child: "subprocess.Popen[bytes]", numbers: Sequence[int]) -> int:
    """Waits for the child. Only Linux tells whether a signal came from the terminal."""
    if sys.platform == "linux":
        awaited, waiter = {*numbers, signal.SIGCHLD}, threading.get_ident()

        def report_exit() -> None:  # the kernel's own SIGCHLD may go to another thread
            with suppress(ChildProcessError):
                os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
                signal.pthread_kill(waiter, signal.SIGCHLD)

        before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        try:
            threading.Thread(target=report_exit, daemon=True).start()
            # Not sigtimedwait, which returns garbage if Ctrl-Z outlasts its timeout.
            while child.poll() is None:
                if (info := signal.sigwaitinfo(awaited)).si_signo in numbers:
                    _forward(child, info.si_signo, info.si_code == _SI_KERNEL)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return child.wait()


def _forward(child: "subprocess.Popen[bytes]", number: int, from_terminal: bool) -> None:
    """Passes a signal on, unless the terminal has sent it to the child too."""
    with suppress(ProcessLookupError, PermissionError):
        if not (from_terminal and number in _TYPED and os.getpgid(child.pid) == os.getpgrp()):
            child.send_signal(number)


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
