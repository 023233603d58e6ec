"""Loads Mesos once, and forks each node, which saves most of the nodes' start time and memory.

usage: starter LIBRARY NODES_FOLDER, with [[name, role, flags, hold]] as JSON on stdin
"""

import ctypes
import gc
import json
import os
import signal
import sys

from meslab.drivers.embedded.runtime import LOG_FILE, NODE_VARIABLE, daemon, web_guard
from meslab.drivers.embedded.runtime.supervisor import supervise


def main(arguments: list[str]) -> int:
    library, nodes_folder = arguments
    _reset_signals()
    mesos = daemon.load(library)
    web_guard.install(mesos)
    nodes = json.load(sys.stdin)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    gc.freeze()  # or each node's collector would write to the pages that they share
    for name, role, flags, hold in nodes:
        if os.fork() == 0:
            _enter(os.path.join(nodes_folder, name))
            supervise(mesos, role, flags, hold)
    os._exit(0)


def _enter(folder: str) -> None:
    os.setsid()
    os.chdir(folder)
    with open(LOG_FILE, "ab") as log:
        os.dup2(log.fileno(), 2)
    # /proc/PID/environ shows only the initial environment, so the value is overwritten in place.
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    length = len(os.fsencode(os.environ[NODE_VARIABLE]))
    ctypes.memmove(getenv(NODE_VARIABLE.encode()), os.fsencode(folder).ljust(length, b"/"), length)
    os.environ[NODE_VARIABLE] = folder


def _reset_signals() -> None:
    """Restores the default handlers. nohup and `&` ignore signals, which tasks would inherit."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE}:
        signal.signal(number, signal.SIG_DFL)
