"""The interface that every driver implements. tests/drivers/contract holds each driver to it."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, ClassVar, Literal

from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.drivers.loopback import LOOPBACK
from meslab.drivers.scripts import ScriptOutcome
from meslab.plan.facts import Capabilities, Hosts
from meslab.plan.model import Bind, Plan, PlannedNode

if TYPE_CHECKING:
    from meslab.spec.model import Spec

GRACE = 3
"""The seconds between SIGTERM and SIGKILL when a node is stopped gently."""

STDIN_FIFO = "stdin"

Fault = Literal["paused", "cut"]
"""A paused node is frozen with its tasks. A cut agent cannot reach the masters, but runs on."""


@dataclass(frozen=True)
class Command:
    """A command as the user gave it to `run`."""

    words: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: Path | None = None
    image: str | None = None
    mounts: Sequence[Bind] = ()
    path: str = os.defpath
    """The submitter's PATH, for tasks that run on the user's machine."""
    detached: bool = False
    """Whether the job outlives this process. Its stderr then goes to its stdout."""
    reads_stdin: bool = False
    """Whether the task's stdin is to be the FIFO STDIN_FIFO, which it makes in its sandbox."""
    terminal: tuple[int, int] | None = None
    """The rows and columns of the terminal that Mesos is to give the task."""
    env_is_secret: bool = True
    """Whether the values of `env` must stay out of command lines and of Mesos's state."""

    def terminal_info(self) -> Json:
        """Returns the fields of a ContainerInfo that ask for the terminal, if there is one."""
        if not self.terminal:
            return {}
        size = dict(zip(("rows", "columns"), self.terminal, strict=True))
        return {"type": "MESOS", "tty_info": {"window_size": size}}


@dataclass(frozen=True)
class TaskCommand:
    """A user's command in the form in which one driver's agents run it."""

    arguments: list[str]
    task_fields: Json
    """Further fields of Mesos's TaskInfo."""
    stderr: str = "stderr"
    """The file in the sandbox that has the command's own stderr."""
    dispatcher: list[str] | None = None
    """The command of an executor that runs many tasks, each in a sandbox of its own."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Variables for Mesos's executor and for the program that starts the command."""
    cards_file: str | None = None
    """The file in the sandbox in which a task names its fenced GPUs."""
    start_marker: str = ""
    """What a terminal shows just before the command's own output."""
    hints: Mapping[str, str] = field(default_factory=dict)
    """What to tell the user if a task exits with a certain code, by that code."""
    folders: Mapping[str, Json] = field(default_factory=dict)
    """What `Driver.release_folder` needs for each folder that outlasts `task_command`, by name."""


@dataclass(frozen=True)
class Streams:
    stdin: BinaryIO | None
    stdout: BinaryIO
    stderr: BinaryIO


class Driver(ABC):
    """Runs the nodes of one cluster as the plan describes them. A driver chooses no flags.

    A driver labels all that it creates with the cluster's name. The labels say what exists, so
    `clusters` and `remove` work without the state file. Any method may be the first to be called
    on a new object. optional.py has the interfaces that only some drivers implement.
    """

    name: ClassVar[str]
    can_be_unreachable = False
    """Whether nodes may run on while this machine cannot reach them."""

    def __init__(self, cluster: str, reporter: Reporter | None = None) -> None:
        self.cluster, self.reporter = cluster, reporter or Reporter()

    @classmethod
    @abstractmethod
    def clusters(cls) -> set[str]:
        """Returns the names of the clusters of which anything still exists."""

    # Planning. These change nothing.

    @abstractmethod
    def capabilities(self, spec: Spec) -> Capabilities:
        """Returns what the driver supports for this spec, which decides the spec's defaults."""

    @abstractmethod
    def facts(self, spec: Spec) -> Hosts:
        """Describes the hosts. For a host that does not exist yet, the facts are a prediction."""

    @abstractmethod
    def check(self, spec: Spec, plan: Plan) -> None:
        """Raises InputError for anything in the plan that the driver cannot carry out."""

    @abstractmethod
    def run_script(self, spec: Spec, host: str | None, script: bytes) -> ScriptOutcome | None:
        """Runs a script on a host, outside any node. Returns None if `prepare` is needed first."""

    # Nodes.

    @abstractmethod
    def prepare(self, spec: Spec) -> Capabilities:
        """Gets what nodes need in order to start: downloads, images and machines.

        Returns the capabilities that the driver turned out to have. Something unavailable is an
        error only if the spec asks for it.
        """

    @abstractmethod
    def start(self, spec: Spec, plan: Plan, nodes: Sequence[PlannedNode]) -> None:
        """Starts these nodes in parallel. They outlive the caller, and may not be usable yet."""

    @abstractmethod
    def reconnect(self, spec: Spec, plan: Plan) -> None:
        """Restores the relays or tunnels from this machine to the nodes that are running."""

    @abstractmethod
    def running(self) -> set[str]:
        """Returns the names of the nodes that are alive. A node's tasks die with it."""

    def restart_count(self, node: PlannedNode) -> int:
        """Returns how often the node's engine has restarted it, or 0 if that is not known."""
        return 0

    @abstractmethod
    def stop(self, nodes: Sequence[PlannedNode], gently: bool = False) -> None:
        """Stops these nodes and their tasks, and keeps their state. `gently` tries SIGTERM."""

    @abstractmethod
    def set_fault(self, plan: Plan, node: PlannedNode, fault: Fault, on: bool) -> None:
        """Begins or ends a fault of a running node."""

    @abstractmethod
    def restart_agent(self, agent: PlannedNode) -> bool:
        """Kills a running agent's daemon and starts it again, and leaves its tasks alone.

        Returns False, and does nothing, if the release that started the node could not do so.
        """

    @abstractmethod
    def remove(self) -> None:
        """Removes all that has this cluster's label, and nothing else."""

    @abstractmethod
    def log(self, node: PlannedNode, follow: bool = False) -> Iterator[bytes]:
        """Yields the node's log in chunks, also after the node has died."""

    @abstractmethod
    def execute(self, node: PlannedNode, words: Sequence[str], streams: Streams) -> int:
        """Runs a command where the node's daemon runs, and returns its exit code."""

    def url(self, address: tuple[str, int]) -> str:
        """Returns the URL at which this machine reaches an address of the cluster."""
        return f"http://{LOOPBACK}:{address[1]}"

    # Tasks.

    @abstractmethod
    def host_address(self) -> str:
        """Returns the address at which tasks reach the user's machine."""

    @abstractmethod
    def load_image(self, plan: Plan, image: str | Path) -> dict[str, str]:
        """Loads an image, or an archive of images, on the agents. Returns each name's digest."""

    @abstractmethod
    def task_command(self, plan: Plan, command: Command) -> AbstractContextManager[TaskCommand]:
        """Yields the form of the command that the agents can run until the block ends.

        What tasks write in the workdir and the mounts belongs to the user. A detached command's
        folders, and every copy on a remote host, stay until `release_folder`.
        """

    def release_folder(self, folder: Json) -> None:  # noqa: B027
        """Takes an entry of `TaskCommand.folders` away from the agents, and fetches any results."""
