"""Runs one daemon. When the daemon dies, kills all of its descendants, as a container would.

The exception is `meslab node restart`, after which a new daemon finds the tasks still running.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from meslab.drivers.embedded.runtime import PID_FILE, SUPERVISOR_NAME, daemon, tree
from meslab.drivers.embedded.runtime.abi import Library
from meslab.drivers.embedded.runtime.switchboard_files import remove_sockets

RESTART_FILE = "restart"
"""If this file is in the node's folder when the daemon dies, the daemon is started again."""
RESTARTABLE_FILE = "restartable"
"""Shows that the supervisor knows RESTART_FILE. That of an earlier release does not."""


def supervise(mesos: Library, role: str, flags: dict[str, str], hold: str | None) -> NoReturn:
    """Runs a daemon in the current folder. Closes stdout once its process id is on disk."""
    tree.adopt_orphans()
    tree.set_name(SUPERVISOR_NAME)
    if hold:
        _show_in_process_list(hold)
    _take_restart_request()  # one that an earlier supervisor has left
    exit_code = _run_daemon(mesos, role, flags, is_first=True)
    try:
        while _take_restart_request():
            print(f"meslab: restarting the {role}", file=sys.stderr, flush=True)
            exit_code = _run_daemon(mesos, role, flags, is_first=False)
        print(f"meslab: the {role} {tree.describe(exit_code)}", file=sys.stderr, flush=True)
    finally:
        tree.kill_descendants()
        if role == "agent":
            remove_sockets(flags["runtime_dir"])
    os._exit(0)


def _show_in_process_list(argument: str) -> None:
    """Starts an idle process with this argument, which ends when the node does."""
    reading, _kept_open = os.pipe()
    streams = [(os.POSIX_SPAWN_DUP2, reading, 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
    os.posix_spawn("/bin/sh", ["sh", "-c", "read -r _", argument], os.environ, file_actions=streams)
    os.close(reading)


def _run_daemon(mesos: Library, role: str, flags: dict[str, str], is_first: bool) -> int:
    """Runs the daemon in a child process, and returns its exit code."""
    child = os.fork()
    if child == 0:
        try:
            os.dup2(2, 1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            tree.set_name(f"mesos-{role}")
            if role == "agent" and is_first:
                _reset_as_after_reboot(flags["work_dir"], flags["runtime_dir"])
            daemon.run(mesos, role, flags)
        except BaseException as error:  # which must not reach the supervisor's cleanup
            with suppress(OSError):
                sys.excepthook(type(error), error, error.__traceback__)
            os._exit(1)
        os._exit(0)
    signal.signal(signal.SIGTERM, lambda *_: tree.send([child], signal.SIGTERM))
    try:
        with open(RESTARTABLE_FILE, "w"), open(PID_FILE, "w") as file:
            file.write(str(child))
    except OSError:  # as on a full disk. Nothing could find the daemon.
        tree.send([child], signal.SIGKILL)
    os.dup2(2, 1)
    status = tree.wait_for(child)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return os.waitstatus_to_exitcode(status)


def _take_restart_request() -> bool:
    with suppress(OSError):
        os.unlink(RESTART_FILE)
        return True
    return False


def _reset_as_after_reboot(work_dir: str, runtime_dir: str) -> None:
    """Makes the agent believe that the machine has rebooted.

    It then keeps its id and reservations, and kills no process that has reused a dead task's pid.
    """
    remove_sockets(runtime_dir)
    shutil.rmtree(runtime_dir, ignore_errors=True)
    os.makedirs(f"{work_dir}/meta", exist_ok=True)
    with open(f"{work_dir}/meta/boot_id", "w") as file:
        file.write("an earlier boot")
