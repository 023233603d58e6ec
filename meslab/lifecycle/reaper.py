"""Removes a process's clusters if the process dies without doing so, as under `kill -9`."""

import json
import os
import select
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

import psutil

from meslab.base import home
from meslab.base.background import start_in_background
from meslab.lifecycle.command_processes import end_processes

_POLL = 0.2
_RETRY_DELAY = 2.0
"""For this many seconds, an engine may still create containers that the dead process requested."""


class Reaper:
    def __init__(self, watches_parent: bool = False) -> None:
        watched = [os.getpid(), *([os.getppid()] if watches_parent else [])]
        self._process = start_in_background(
            __name__, *map(str, watched), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def watch(self, cluster: str) -> None:
        self._send(cluster, {"folder": str(home.state_folder())})

    def watch_command(self, cluster: str, pid: int) -> None:
        """Names the process of the command that runs with the cluster, and ends with it."""
        with suppress(psutil.Error):
            command = pid, psutil.Process(pid).create_time()
            self._send(cluster, {"folder": str(home.state_folder()), "command": command})

    def unwatch(self, cluster: str) -> None:
        self._send(cluster, None)

    def close(self) -> None:
        """Waits until the process has removed the clusters that it still watches, and has ended."""
        self._process.communicate()

    def _send(self, cluster: str, details: dict[str, Any] | None) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([cluster, details]).encode() + b"\n")


def _read_clusters(watched: list[int]) -> dict[str, dict[str, Any]]:
    """Returns each cluster's details, once the pipe closes or a watched process dies."""
    # The pipe alone is not enough, because a test's forked child may hold it open.
    received = b""
    with suppress(psutil.NoSuchProcess):
        processes = list(map(psutil.Process, watched))
        while all(each.status() != psutil.STATUS_ZOMBIE for each in processes):
            if select.select([0], [], [], _POLL)[0]:
                received += (chunk := os.read(0, 1 << 16))
                if not chunk:
                    break
    while select.select([0], [], [], 0)[0] and (chunk := os.read(0, 1 << 16)):
        received += chunk
    latest = dict(map(json.loads, received.splitlines()))
    return {cluster: details for cluster, details in latest.items() if details}


def _remove(clusters: dict[str, dict[str, Any]]) -> None:
    from meslab.base.reporter import Reporter
    from meslab.lifecycle.down import remove_private_cluster

    for cluster, details in clusters.items():
        os.environ["MESLAB_HOME"] = details["folder"]
        with suppress(Exception):
            end_processes(cluster, details.get("command"))
        with suppress(Exception):
            remove_private_cluster(cluster, Reporter())


if __name__ == "__main__" and (left := _read_clusters(list(map(int, sys.argv[1:])))):
    _remove(left)
    time.sleep(_RETRY_DELAY)
    _remove(left)
