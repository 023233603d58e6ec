"""Runs one daemon, and when it dies ends all that it started, as a container would."""

import os
import shutil
import signal
import sys

from meslab.drivers.embedded.runtime import PID_FILE, SUPERVISOR_NAME, daemon, tree


def main(arguments: list[str]) -> int:
    library, role, *flags = arguments
    if os.fork():  # so that the caller has no child left to reap
        os._exit(0)
    _forget_callers_signals()
    tree.adopt_orphans()
    child = os.fork()
    if child == 0:
        os.dup2(2, 1)
        tree.set_name(f"mesos-{role}")
        values = dict(flag[2:].split("=", 1) for flag in flags)
        if role == "agent":
            _reset_as_after_reboot(values["work_dir"], values["runtime_dir"])
        daemon.run(library, role, values)
        os._exit(0)
    tree.set_name(SUPERVISOR_NAME)
    signal.signal(signal.SIGTERM, lambda *_: tree.send([child], signal.SIGTERM))
    with open(PID_FILE, "w") as file:
        file.write(str(child))
    os.dup2(2, 1)
    exit_code = os.waitstatus_to_exitcode(tree.wait_for(child))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        print(f"meslab: the {role} {tree.describe(exit_code)}", file=sys.stderr, flush=True)
    finally:
        tree.kill_descendants()
    os._exit(0)


def _forget_callers_signals() -> None:
    """Under nohup or `&` some are ignored, and every task would inherit that."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE}:
        signal.signal(number, signal.SIG_DFL)


def _reset_as_after_reboot(work_dir: str, runtime_dir: str) -> None:
    """The last run's tasks are gone, and the agent must not kill whatever has their ids now.

    Told of a reboot, it keeps its own id and its reservations, and trusts no process id.
    """
    shutil.rmtree(runtime_dir, ignore_errors=True)
    os.makedirs(f"{work_dir}/meta", exist_ok=True)
    with open(f"{work_dir}/meta/boot_id", "w") as file:
        file.write("an earlier boot")
