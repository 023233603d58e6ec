"""Tracks and kills a tree of processes without cgroups."""

import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress

_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_KILL_MAX_WAIT = 2.0

_container: int | None = None  # the process that called `become_container`


def adopt_orphans() -> None:
    """Makes this process a subreaper, so that no descendant can leave its tree by detaching."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def become_container() -> None:
    """Makes this process the root of a task's tree, which adopts the task's orphans."""
    global _container
    _container = os.getpid()
    adopt_orphans()


def is_container() -> bool:
    return _container == os.getpid()


def set_name(name: str) -> None:
    """Sets the process name that `ps` and `top` show."""
    ctypes.CDLL(None).prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def descendants(root: int, spare: Collection[int] = ()) -> list[int]:
    """Returns the ids of a process's descendants, parents first, and without the caller.

    The processes in `spare` are left out, along with their own descendants.
    """
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return _below(root, {pid: _parent(pid) for pid in pids if pid not in spare})


def members() -> list[int]:
    """Returns the caller's descendants, and the orphans that its container has adopted."""
    return descendants(_root())


class Census:
    """Lists `members` again and again, and reads each unrelated process's entry only once."""

    def __init__(self) -> None:
        self._unrelated: set[tuple[int, int]] = set()  # a reused id has another inode in /proc

    def members(self) -> list[int]:
        with os.scandir("/proc") as entries:
            present = {(int(each.name), each.inode()) for each in entries if each.name.isdigit()}
        root = _root()
        parents = {
            pid: 0 if (pid, inode) in self._unrelated else _parent(pid)
            for pid, inode in present
            if pid != root
        }
        outside = set(_below(0, parents))  # for good, since no process can enter the tree
        self._unrelated = {each for each in present if each[0] in outside}
        return _below(root, parents)


def _root() -> int:
    """Returns the caller's container, or else the caller.

    No other parent is trusted: after the container's death it may be the user's session, or init.
    """
    parent = os.getppid()
    return parent if parent == _container else os.getpid()


def _below(root: int, parents: dict[int, int | None]) -> list[int]:
    children: dict[int | None, list[int]] = {}
    for pid, parent in parents.items():
        children.setdefault(parent, []).append(pid)
    found = [root]
    for member in found:
        found += children.pop(member, [])
    return [member for member in found[1:] if member != os.getpid()]


def _parent(pid: int) -> int | None:
    return int(fields[1]) if (fields := _stat(pid)) else None


def has_exited(pid: int) -> bool:
    return _stat(pid)[:1] in ([], [b"Z"])


def _stat(pid: int) -> list[bytes]:
    """Returns a process's state, its parent and the rest of its stat, or [] if it is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", 0) as stat:
            return stat.read(4096).rpartition(b")")[2].split(maxsplit=2)
    except OSError:
        return []


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def wait_for(child: int) -> int:
    """Returns the child's wait status. Adopted orphans are reaped along the way."""
    while True:
        pid, status = os.wait()
        if pid == child:
            return status


def has_children() -> bool:
    """Reaps the children that have exited, and returns whether any others are left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def kill_orphans(spare: Collection[int] = ()) -> None:
    """Kills and reaps a subreaper's descendants, but gives up on those that will not die."""
    deadline = time.monotonic() + _KILL_MAX_WAIT
    while (orphans := descendants(os.getpid(), spare)) and time.monotonic() < deadline:
        send(orphans, signal.SIGKILL)
        time.sleep(0.001)
        for pid in orphans:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)


def kill_descendants() -> None:
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                send(descendants(os.getpid()), signal.SIGKILL)
                os.wait()


def contain(work: Callable[[], int], after_fork: Callable[[], None] | None = None) -> int:
    """Runs `work` in a child, then kills all that it started. Returns the child's wait status."""
    become_container()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)  # until they can be passed on
    if (child := os.fork()) == 0:
        try:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os._exit(work())
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
            os._exit(1)
    if after_fork:
        after_fork()
    for number in _FORWARDED:
        signal.signal(number, lambda received, _: send([child], received))
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    status = wait_for(child)
    for number in _FORWARDED:
        signal.signal(number, signal.SIG_IGN)
    kill_descendants()
    return status


def describe(exit_code: int) -> str:
    """Describes an exit in Mesos's words, which frameworks parse. A negative code is a signal."""
    if -exit_code >= signal.NSIG:  # as Apache's launcher records if a signal comes as it starts
        return f"terminated with signal Unknown signal {-exit_code}"
    if exit_code < 0:
        return f"terminated with signal {signal.strsignal(-exit_code)}"
    return f"exited with status {exit_code}"
