"""Ends the processes that the command of `meslab with` has started.

The command shares its process group with `meslab with` and the rest of the user's pipeline. So its
processes are those that have the cluster's name in a variable, and their descendants.
"""

import os
import signal
import time
from collections import defaultdict
from contextlib import suppress

import psutil

from meslab.base.background import COMMAND_VARIABLE
from meslab.base.waiting import attempts

_GRACE, _MAX_WAIT, _PAUSE = 3.0, 10.0, 0.02


def end_processes(cluster: str, command: tuple[int, float] | None = None) -> list[str]:
    """Sends SIGTERM, and SIGKILL after 3 s. Returns the names of the processes that it found.

    `command` is the id and start time of the first process, which may have dropped the variable.
    """
    found: dict[psutil.Process, str] = {}
    deadline = time.monotonic() + _GRACE
    for _ in attempts(_MAX_WAIT, _PAUSE):
        if not (alive := _processes(cluster, command, set(found))):
            break
        for process in alive:
            with suppress(psutil.Error):
                if process not in found:
                    found[process] = process.name()
                    process.terminate()
                    process.send_signal(signal.SIGCONT)  # as after Ctrl-Z
                elif time.monotonic() > deadline:
                    process.kill()
    return list(found.values())


def _processes(
    cluster: str, command: tuple[int, float] | None, known: set[psutil.Process]
) -> list[psutil.Process]:
    members, children = [], defaultdict(list)
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            is_first = command and tuple(command) == (pid, process.create_time())
            if is_first or process in known or _cluster_of(process) == cluster:
                members.append(process)
            else:
                children[process.ppid()].append(process)
    for process in members:
        members += children.pop(process.pid, [])
    return members


def _cluster_of(process: psutil.Process) -> str | None:
    with suppress(OSError, psutil.Error):
        return process.environ().get(COMMAND_VARIABLE)
    return None
