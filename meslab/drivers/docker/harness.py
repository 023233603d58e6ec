"""Turns a command into a task for agents in containers. compose/src/task.c is the other half."""

import getpass
import os
from collections.abc import Sequence
from contextlib import suppress

from meslab.drivers.base import Command, Harness
from meslab.plan.container import SHARED_FOLDER, TOOLS_FOLDER
from meslab.plan.model import Bind


def harness_for(
    command: Command, folder_socket: str | None, binds: Sequence[Bind], root_is_user: bool
) -> Harness:
    """`root_is_user` says that what root writes in a container is the user's outside it."""
    arguments, variables = [f"{TOOLS_FOLDER}/meslab-task"], dict(command.env)
    needed = [Bind(source=TOOLS_FOLDER, target=TOOLS_FOLDER, read_only=True), *binds]
    if folder_socket:
        arguments += ["--folder", folder_socket, str(command.workdir)]
        needed.append(Bind(source=SHARED_FOLDER, target=SHARED_FOLDER, read_only=True))
    writes_users_files = folder_socket or not all(bind["read_only"] for bind in binds)
    if writes_users_files and os.getuid() and not root_is_user:
        arguments += ["--user", ",".join(map(str, [os.getuid(), os.getgid(), *os.getgroups()]))]
        with suppress(KeyError, OSError):
            variables.setdefault("USER", getpass.getuser())  # no image's passwd has this user
    for name, value in variables.items():
        arguments += ["--env", f"{name}={value}"]
    fields = {"container": _container_info(command.image, needed)} if command.image else {}
    return Harness([*arguments, "--", *command.words], fields, stderr="task-stderr")


def _container_info(image: str, binds: Sequence[Bind]) -> dict[str, object]:
    """The agent has each folder at its target already, so that is the path on both sides."""
    volumes = [
        {
            "host_path": bind["target"],
            "container_path": bind["target"],
            "mode": "RO" if bind["read_only"] else "RW",
        }
        for bind in binds
    ]
    mesos = {"image": {"type": "DOCKER", "docker": {"name": image}}}
    return {"type": "MESOS", "mesos": mesos, "volumes": volumes}
