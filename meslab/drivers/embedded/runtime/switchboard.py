"""mesos-io-switchboard: serves a container's terminal with Apache's IOSwitchboardServer.

It copies the terminal's output to the sandbox, and the agent attaches clients through its socket.
"""

import ctypes
import errno
import os
import signal
import sys
import threading

from meslab.drivers.embedded.runtime import abi, commands, daemon, tree, web_guard
from meslab.drivers.embedded.runtime.abi import STRING, Library
from meslab.drivers.embedded.runtime.switchboard_files import remove_socket

_SERVER = "_ZN5mesos8internal5slave19IOSwitchboardServer"
_FUTURE = "_ZNK7process6FutureI7NothingE"
_DESCRIPTORS = "stdin_to_fd", "stdout_from_fd", "stdout_to_fd", "stderr_from_fd", "stderr_to_fd"
_STATE_OFFSET, _READY = 4, 1  # in a Future's shared data


def main(arguments: list[str]) -> int:
    flags = commands.flags(arguments)
    tree.set_name("mesos-io-switch")
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # before any thread starts
    os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112  # its stderr is the task's
    mesos = daemon.load(_library_of(os.getppid()))
    web_guard.install(mesos)  # libprocess opens a port here too
    server = _create(mesos, flags)
    threading.Thread(target=_unblock_on_sigterm, args=(mesos, server), daemon=True).start()
    failure = _failure_of(mesos, mesos.make(f"{_SERVER}3runEv", server))
    # Linux reports the end of a terminal's output as EIO.
    if failure and not (flags["tty"] == "true" and failure.endswith(os.strerror(errno.EIO))):
        try:
            print(f"The I/O switchboard failed: {failure}", file=sys.stderr, flush=True)
        finally:
            os._exit(1)
    remove_socket(flags["socket_address"])  # which tells the executor that all output is stored
    os._exit(0)


def _library_of(agent: int) -> str:
    """Returns the path of the Mesos library that the agent has loaded."""
    with open(f"/proc/{agent}/maps", "rb") as maps:
        paths = (os.fsdecode(line.rstrip(b"\n").split(maxsplit=5)[-1]) for line in maps)
        path = next(each for each in paths if os.path.basename(each).startswith("libmesos"))
    return path.removesuffix(" (deleted)")


def _create(mesos: Library, flags: dict[str, str]) -> int:
    heartbeat = abi.none()
    if interval := flags.get("heartbeat_interval"):
        heartbeat = abi.words([0, int(commands.seconds(interval) * 1e9)])  # Some(Duration)
    owned = mesos.make_or_exit(
        f"{_SERVER}6createEbiiiiiRK{STRING}b6OptionI8DurationE",
        flags["tty"] == "true",
        *(int(flags[name]) for name in _DESCRIPTORS),
        abi.string(flags["socket_address"]),
        flags["wait_for_connection"] == "true",
        heartbeat,
        value_size=16,
    )
    return abi.pointer_at(owned)  # an Owned is a shared_ptr to the object's address


def _unblock_on_sigterm(mesos: Library, server: int) -> None:
    """Makes a server that still waits for its first client copy the output, and so end."""
    signal.sigwait([signal.SIGTERM])
    mesos.make(f"{_SERVER}7unblockEv", server)


def _failure_of(mesos: Library, future: int) -> str | None:
    """Waits for a Future<Nothing>, and returns its message if it has failed."""
    mesos.call(f"{_FUTURE}5awaitERK8Duration", future, abi.words([abi.FOREVER]))
    if ctypes.c_int.from_address(abi.pointer_at(future) + _STATE_OFFSET).value == _READY:
        return None
    message = mesos.reference(f"{_FUTURE}7failureEv", future)
    return os.fsdecode(ctypes.string_at(abi.pointer_at(message)))
