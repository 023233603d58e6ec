"""Finds, pauses and kills a cluster's processes.

Each process of a node carries the node's folder in an environment variable, or descends from one
that does. A recorded process id is never trusted without that variable, since ids are reused.
"""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from meslab.base.errors import MeslabError
from meslab.base.waiting import attempts, poll
from meslab.drivers.embedded.runtime import NODE_VARIABLE, PID_FILE, SUPERVISOR_NAME
from meslab.drivers.embedded.runtime.supervisor import RESTART_FILE, RESTARTABLE_FILE
from meslab.drivers.embedded.runtime.switchboard_files import remove_socket

_MAX_WAIT = 20.0
_SUPERVISOR_MAX_WAIT = 1.0
_PAUSE = 0.005


def daemon_of(folder: Path) -> psutil.Process | None:
    with suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int((folder / PID_FILE).read_text()))
        if _node_of(process) == folder:
            return process
    return None


def nodes_under(clusters_folder: Path) -> set[Path]:
    """Returns the folders of the nodes that still have a process. A folder may be deleted."""
    folders = filter(None, map(_node_of, _processes()))
    return {folder for folder in folders if folder.parent.parent.parent == clusters_folder}


def kill_nodes(chosen: Callable[[Path], bool]) -> None:
    """Kills every process of the chosen nodes, and returns when they are gone."""
    started = time.monotonic()
    killed: set[psutil.Process] = set()
    sockets: set[str] = set()  # of I/O switchboards, in case their supervisor is dead
    for _ in attempts(_MAX_WAIT, _PAUSE):
        if not (alive := list(filter(_is_alive, _members(chosen) | killed))):
            for path in sockets:
                remove_socket(path)
            return
        waited = time.monotonic() - started
        # The oldest first, or an agent could still report that its task has been killed.
        for process in sorted(alive, key=_start_order):
            with suppress(psutil.Error):
                sockets.update(_switchboard_sockets(process))
                # A supervisor adopts the orphans of what is killed here, then exits by itself.
                if process.name() != SUPERVISOR_NAME or waited > _SUPERVISOR_MAX_WAIT:
                    process.kill()
                killed.add(process)
    ids = ", ".join(str(process.pid) for process in alive)
    raise MeslabError(
        f"These processes of the cluster would not end: {ids}.",
        "The processes may be another user's, or blocked on disk I/O. Kill them, then try again.",
    )


def terminate_daemons(folders: Iterable[Path], seconds: float) -> None:
    daemons = list(filter(None, map(daemon_of, folders)))
    for daemon in daemons:
        with suppress(psutil.Error):
            daemon.terminate()
    poll(lambda: not any(map(_is_alive, daemons)), seconds, _PAUSE)


def restart_daemon(folder: Path) -> bool:
    """Has the supervisor replace its daemon. Returns False if the supervisor is too old for it."""
    if not (folder / RESTARTABLE_FILE).exists():
        return False
    with suppress(psutil.Error):
        if (old := daemon_of(folder)) and (supervisor := old.parent()):
            (folder / RESTART_FILE).touch()
            old.kill()
            for _ in attempts(_MAX_WAIT, _PAUSE):
                if daemon_of(folder) not in (None, old) or not _is_alive(supervisor):
                    break
    return True


def set_paused(folder: Path, paused: bool) -> None:
    """Pauses or resumes a node. Pausing repeats, since a process may fork before it is stopped."""
    signalled: set[psutil.Process] = set()
    while found := _members(lambda each: each == folder) - signalled:
        for process in found:
            with suppress(psutil.Error):
                if process.name() != SUPERVISOR_NAME:
                    process.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)
        signalled |= found
        if not paused:
            return


def _switchboard_sockets(process: psutil.Process) -> list[str]:
    flag = "--socket_address="
    with suppress(psutil.Error):
        return [word.removeprefix(flag) for word in process.cmdline() if word.startswith(flag)]
    return []


def _members(chosen: Callable[[Path], bool]) -> set[psutil.Process]:
    members, children = [], defaultdict(list)
    for process in _processes():
        with suppress(psutil.Error):
            if (folder := _node_of(process)) is None:
                children[process.ppid()].append(process)
            elif chosen(folder):
                members.append(process)
    for process in members:
        members += children.pop(process.pid, [])
    return set(members)


def _processes() -> Iterator[psutil.Process]:
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error):
            yield psutil.Process(pid)


def _node_of(process: psutil.Process) -> Path | None:
    with suppress(OSError, psutil.Error):
        if folder := process.environ().get(NODE_VARIABLE):
            return Path(folder)
    return None


def _start_order(process: psutil.Process) -> tuple[float, int]:
    with suppress(psutil.Error):
        return process.create_time(), process.pid
    return 0, process.pid


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        # A killed process's main thread is a zombie at once, while others may still hold ports.
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
        return process.is_running() and not ended
    return False
