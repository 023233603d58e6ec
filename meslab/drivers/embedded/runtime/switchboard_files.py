"""Finds the I/O switchboard of a container, from what the agent records in its runtime folder."""

import os
from contextlib import suppress

SOCKET_PREFIX = "/tmp/mesos-io-switchboard-"  # the agent's choice, whatever TMPDIR says


def pid_and_socket(container_folder: str) -> tuple[int, str]:
    return int(_recorded(container_folder, "pid")), _recorded(container_folder, "socket")


def remove_socket(path: str) -> None:
    """Removes a switchboard's socket, also under the name that it has until it listens."""
    if path.startswith(SOCKET_PREFIX) and "/" not in path.removeprefix(SOCKET_PREFIX):
        for name in path, f"{path}_provisional":
            with suppress(OSError):
                os.unlink(name)


def remove_sockets(runtime_dir: str) -> None:
    """Removes the sockets that a dead agent has left."""
    for folder, children, _ in os.walk(runtime_dir):
        if "io_switchboard" in children:
            with suppress(OSError):
                remove_socket(_recorded(folder, "socket"))


def _recorded(container_folder: str, name: str) -> str:
    with open(os.path.join(container_folder, "io_switchboard", name)) as file:
        return file.read()
