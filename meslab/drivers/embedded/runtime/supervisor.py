"""Runs one daemon. When the daemon dies, kills all of its descendants, as a container would."""

import os
import shutil
import signal
import sys
from typing import NoReturn

from meslab.drivers.embedded.runtime import PID_FILE, SUPERVISOR_NAME, daemon, tree
from meslab.drivers.embedded.runtime.abi import Library
from meslab.drivers.embedded.runtime.switchboard_files import remove_sockets


def supervise(mesos: Library, role: str, flags: dict[str, str]) -> NoReturn:
    """Runs a daemon in the current folder. Closes stdout once its process id is on disk."""
    tree.adopt_orphans()
    child = os.fork()
    if child == 0:
        os.dup2(2, 1)
        tree.set_name(f"mesos-{role}")
        if role == "agent":
            _reset_as_after_reboot(flags["work_dir"], flags["runtime_dir"])
        daemon.run(mesos, role, flags)
        os._exit(0)
    tree.set_name(SUPERVISOR_NAME)
    signal.signal(signal.SIGTERM, lambda *_: tree.send([child], signal.SIGTERM))
    try:
        with open(PID_FILE, "w") as file:
            file.write(str(child))
    except OSError:  # as on a full disk. Nothing could find the daemon.
        tree.send([child], signal.SIGKILL)
    os.dup2(2, 1)
    exit_code = os.waitstatus_to_exitcode(tree.wait_for(child))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        print(f"meslab: the {role} {tree.describe(exit_code)}", file=sys.stderr, flush=True)
    finally:
        tree.kill_descendants()
        if role == "agent":
            remove_sockets(flags["runtime_dir"])
    os._exit(0)


def _reset_as_after_reboot(work_dir: str, runtime_dir: str) -> None:
    """Makes the agent believe that the machine has rebooted.

    It then keeps its id and reservations, and kills no process that has reused a dead task's pid.
    """
    remove_sockets(runtime_dir)
    shutil.rmtree(runtime_dir, ignore_errors=True)
    os.makedirs(f"{work_dir}/meta", exist_ok=True)
    with open(f"{work_dir}/meta/boot_id", "w") as file:
        file.write("an earlier boot")
