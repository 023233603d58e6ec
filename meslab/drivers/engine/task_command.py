"""Turns a command into a task for agents in containers. compose/src/task.c is the other half."""

import getpass
import os
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from meslab.base.recordio import Json, to_bytes
from meslab.base.reporter import Reporter
from meslab.drivers.interface import Command, TaskCommand
from meslab.plan.container import SHARED_FOLDER, TOOLS_FOLDER, check_target
from meslab.plan.model import Bind, Plan

_NOT_FOUND = (
    "Exit code 127 means that a program was not found. The task runs in {}, which does not have "
    "this machine's `python` or virtual environment. Run it in an image that has your packages, as "
    "with `--image python:3.12`, or use the embedded driver, whose tasks run on this machine."
)
_OLD_AGENT = (
    "If meslab-task has refused an option, an earlier meslab started the agent. "
    "-i, -t and --mount then need `meslab down` and `meslab up` first."
)
_READS_DATA = "meslab.task.env-from-data"  # a label of the node image


def compatible_with_old_agents(
    command: Command, plan: Plan, containers: Callable[[], Mapping[str, Json]], reporter: Reporter
) -> Command:
    """Returns the command in a form that all agents can run, given the nodes' live containers."""
    found = containers() if command.env else {}
    agents = (node.name for node in plan.agents if node.name in found)
    if not (old := [name for name in agents if _READS_DATA not in found[name]["Labels"]]):
        return command
    reporter.warn(
        f"an earlier meslab started {', '.join(old)}, so the values of --env show in `ps` and in "
        "Mesos's state. To hide the values, run `meslab down` and `meslab up`"
    )
    return replace(command, env_is_secret=False)


def folders_of(command: Command) -> list[Bind]:
    """Returns the workdir and the mounts, with each folder before those that are inside it."""
    folders = list(command.mounts)
    for mount in folders:
        check_target(mount["target"], "--mount")
    if command.workdir:
        check_target(str(command.workdir), "--workdir")
        folders.append(_same_path(str(command.workdir), read_only=False))
    return sorted(folders, key=lambda each: each["target"])


def task_command_on_engine(
    command: Command, sockets: Sequence[str], binds: Sequence[Bind], root_is_user: bool
) -> TaskCommand:
    """Returns the task for a local engine, given the socket of each of `folders_of(command)`.

    With `root_is_user`, root's files become the user's.
    """
    options = _folder_options(command, sockets, "--folder", "--mount")
    needed = [_same_path(SHARED_FOLDER, read_only=True)] if sockets else []
    ids = [0] if root_is_user else [os.getuid(), os.getgid(), *os.getgroups()]
    return _task_command(command, options, needed, binds, ids)


def task_command_on_host(
    command: Command, copies: Sequence[str], binds: Sequence[Bind], ids: Sequence[int]
) -> TaskCommand:
    """Returns the task for remote hosts, given the folders' copies and the user's ids there."""
    options = _folder_options(command, copies, "--copy", "--mount-copy")
    needed = [_same_path(copy, read_only=False) for copy in copies]
    return _task_command(command, options, needed, binds, ids)


def _folder_options(
    command: Command, origins: Sequence[str], for_workdir: str, for_mount: str
) -> list[str]:
    options = []
    for folder, origin in zip(folders_of(command), origins, strict=True):
        if folder["target"] == str(command.workdir):
            options += [for_workdir, origin, folder["target"]]
        else:
            options += [for_mount, origin, folder["target"], "ro" if folder["read_only"] else "rw"]
    return options


def _same_path(path: str, read_only: bool) -> Bind:
    return Bind(source=path, target=path, read_only=read_only)


def _task_command(
    command: Command,
    folder_options: list[str],
    folder_binds: list[Bind],
    binds: Sequence[Bind],
    ids: Sequence[int],
) -> TaskCommand:
    arguments = [f"{TOOLS_FOLDER}/meslab-task"]
    # These settings are variables, since the program in an older node image refuses new options.
    variables = {"MESLAB_NAME_GPUS": "1"} | ({"MESLAB_ONE_STREAM": "1"} if command.detached else {})
    if command.terminal:
        arguments += ["--tty", "{},{}".format(*command.terminal)]
    arguments += ["--stdin"] * command.reads_stdin + folder_options
    if ids[0] and (folder_options or not all(bind["read_only"] for bind in binds)):
        arguments += ["--user", ",".join(map(str, ids))]
        with suppress(KeyError, OSError):
            arguments += ["--env", f"USER={getpass.getuser()}"]  # no image's passwd has this user
    assignments = [f"{name}={value}" for name, value in command.env.items()]
    fields: Json = {}
    if assignments and command.env_is_secret:  # compose/src/task-data.c says why `data` has them
        arguments.append("--env-from-data")
        fields["data"] = b64encode(to_bytes("\0".join([*assignments, ""]))).decode()
    else:
        arguments += [word for each in assignments for word in ("--env", each)]
    needed = [_same_path(TOOLS_FOLDER, read_only=True), *binds, *folder_binds]
    container = command.terminal_info() | (
        _image_info(command.image, needed) if command.image else {}
    )
    place = f"the image {command.image}" if command.image else "the agent's container"
    is_new = command.terminal or command.reads_stdin or command.mounts
    return TaskCommand(
        [*arguments, "--", *command.words],
        fields | ({"container": container} if container else {}),
        stderr="task-stderr",
        variables=variables,
        cards_file="task-gpus",
        start_marker="\x1emeslab\x1e" if command.terminal else "",
        hints={"127": _NOT_FOUND.format(place)} | ({"126": _OLD_AGENT} if is_new else {}),
    )


def _image_info(image: str, binds: Sequence[Bind]) -> Json:
    """Returns a ContainerInfo. The agent has each bind at its target, so both paths are equal."""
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
