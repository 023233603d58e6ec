"""The embedded driver, which runs each node as a process tree on this machine."""

from __future__ import annotations

import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from meslab.base import home
from meslab.base.errors import InputError, MeslabError
from meslab.base.files import nearest_folder, remove_folder, write_private
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.drivers.embedded import cards, flags, processes, programs
from meslab.drivers.embedded.host import check_host, check_host_for_auth
from meslab.drivers.embedded.library import ensure_library, library_path
from meslab.drivers.embedded.runtime import (
    ENFORCE_MEMORY,
    LOG_FILE,
    NODE_VARIABLE,
    STARTER_NAME,
    TASK_CARDS_FILE,
    VARIABLES_IN_DATA,
    WRAPPED_VARIABLE,
)
from meslab.drivers.embedded.runtime.tree import describe
from meslab.drivers.interface import GRACE, STDIN_FIFO, Command, Driver, Fault, Streams, TaskCommand
from meslab.drivers.local_holders import with_local_holders
from meslab.drivers.loopback import LOOPBACK, loopback_for
from meslab.drivers.optional import Resizable
from meslab.drivers.scripts import ScriptOutcome, run_locally
from meslab.plan.facts import Capabilities, HostFacts, Hosts, Nvidia, ProcessFolders
from meslab.plan.held_cards import describe_holders
from meslab.plan.model import Plan, PlannedNode
from meslab.plan.web_guard import guard_environment
from meslab.spec.values import MEGABYTE, TRUE_VALUES

if TYPE_CHECKING:
    from meslab.spec.model import Spec

_ALTERNATIVE = "The docker driver, on a Docker engine, has Marathon and fences GPUs."
# Daemons get nothing else of the user's environment: Mesos reads MESOS_* and LIBPROCESS_* as flags.
_INHERITED = {
    *("PATH", "HOME", "USER", "LANG", "TMPDIR", "TZ", "LD_LIBRARY_PATH", "SASL_PATH"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "NO_PROXY"),
}


class EmbeddedDriver(Driver, Resizable):
    name = "embedded"

    def __init__(self, cluster: str, reporter: Reporter | None = None) -> None:
        super().__init__(cluster, reporter)
        self._nodes = home.clusters_folder() / cluster / "nodes"
        self._programs = self._nodes.with_name("programs")

    @cached_property
    def _nvidia(self) -> Nvidia | None:
        return cards.find_gpus()

    @classmethod
    def clusters(cls) -> set[str]:
        if sys.platform != "linux":  # saves scanning all of the user's processes
            return set()
        root = home.clusters_folder()
        paths = *processes.nodes_under(root), *root.glob("*/programs/mesos-executor")
        return {path.parent.parent.name for path in paths}

    def capabilities(self, spec: Spec) -> Capabilities:
        nvidia = with_local_holders(self._nvidia, self.cluster)
        why_no_fence = cards.why_no_fence(nvidia)
        return Capabilities(
            driver=self.name,
            # `auto` takes the first. Whether CUDA accepts the Landlock fence is untried.
            gpu_modes=("counted",) if why_no_fence else ("counted", "nvidia"),
            marathon=False,
            many_masters=False,
            alternative=_ALTERNATIVE,
            gpu_limit=why_no_fence and f"{why_no_fence} {_ALTERNATIVE}",
            cards=len(nvidia.free_cards) if nvidia else 0,
            holders=describe_holders(nvidia),
            obstacle=_obstacle(),
        )

    def facts(self, spec: Spec) -> Hosts:
        host = HostFacts(
            cpus=os.cpu_count() or 1,
            mem=psutil.virtual_memory().total // MEGABYTE,
            disk=shutil.disk_usage(nearest_folder(self._nodes)).total // MEGABYTE,
            privileged=False,
            nvidia=with_local_holders(self._nvidia, self.cluster),
            address=LOOPBACK,
            process_folders=ProcessFolders(str(self._nodes), str(self._programs)),
        )
        return {None: host}

    def check(self, spec: Spec, plan: Plan) -> None:
        for node in plan.nodes:
            flags.check_flags(node)

    def run_script(self, spec: Spec, host: str | None, script: bytes) -> ScriptOutcome:
        return run_locally(script)

    def prepare(self, spec: Spec) -> Capabilities:
        check_host()
        switches = map(spec.master_flags.get, ("authenticate_agents", "authenticate_frameworks"))
        if spec.auth or any(value in TRUE_VALUES for value in switches):
            check_host_for_auth()
        for device in (each for group in spec.agents for each in group.devices):
            if not os.path.exists(device):
                raise InputError(f"devices: {device} does not exist.")
        ensure_library(self.reporter)
        return self.capabilities(spec)

    def start(self, spec: Spec, plan: Plan, nodes: Sequence[PlannedNode]) -> None:
        if self._nodes.exists():
            self.stop(nodes)  # processes that are left if a node's supervisor died too
        if any(node.landlock_devices for node in nodes):
            cards.load_uvm()
        inherited = {name: text for name, text in os.environ.items() if name.upper() in _INHERITED}
        environment = inherited | programs.install(self._programs)
        environment |= guard_environment(spec, plan.nodes)
        for node in nodes:
            (self._nodes / node.name).mkdir(parents=True, exist_ok=True)
            cards.write_cards_file(node, self._nodes / node.name)
            for path, secret in (node.secrets or {}).items():
                write_private(Path(path), secret.encode())
        self._run_starter(nodes, environment)

    def _run_starter(self, nodes: Sequence[PlannedNode], environment: dict[str, str]) -> None:
        """Starts the nodes' processes, and returns once each daemon's process id is on disk."""
        with subprocess.Popen(
            [*programs.command("starter"), library_path(), self._nodes],
            env=environment | {NODE_VARIABLE: str(self._nodes / STARTER_NAME)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,  # which the daemons close
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as starter:
            try:
                # Each caller goes on to poll the master. Here the import overlaps Mesos's loading.
                importlib.import_module("urllib3")
                described = [[node.name, node.role, node.flags, node.hold] for node in nodes]
                output = starter.communicate(json.dumps(described).encode())[0]
            finally:
                starter.kill()
        if starter.returncode:
            cause = output.decode(errors="replace").strip() or describe(starter.returncode)
            raise MeslabError(
                f"Mesos did not start: {cause}",
                f"If {library_path()} is damaged, delete that file, and `up` recreates it.",
            )

    def reconnect(self, spec: Spec, plan: Plan) -> None:
        """Does nothing, since the nodes listen on this machine's loopback themselves."""

    def running(self) -> set[str]:
        return {folder.name for folder in self._nodes.glob("*") if processes.daemon_of(folder)}

    def stop(self, nodes: Sequence[PlannedNode], gently: bool = False) -> None:
        folders = {self._nodes / node.name for node in nodes}
        if gently:
            processes.terminate_daemons(folders, GRACE)
        processes.kill_nodes(lambda folder: folder in {*folders, self._nodes / STARTER_NAME})

    def set_fault(self, plan: Plan, node: PlannedNode, fault: Fault, on: bool) -> None:
        if fault == "paused":
            processes.set_paused(self._nodes / node.name, on)
            return
        # Loopback cannot be partitioned, so a cut suspends the daemon and lets its tasks run.
        with suppress(psutil.Error):
            if daemon := processes.daemon_of(self._nodes / node.name):
                daemon.send_signal(signal.SIGSTOP if on else signal.SIGCONT)

    def restart_agent(self, agent: PlannedNode) -> bool:
        return processes.restart_daemon(self._nodes / agent.name)

    def discard(self, agent: PlannedNode) -> None:
        remove_folder(self._nodes / agent.name)

    def remove(self) -> None:
        processes.kill_nodes(lambda folder: folder.parent == self._nodes)
        remove_folder(self._nodes)
        remove_folder(self._programs)

    def log(self, node: PlannedNode, follow: bool = False) -> Iterator[bytes]:
        path = self._nodes / node.name / LOG_FILE
        if not path.exists():
            return
        with path.open("rb") as file:
            while True:
                yield from iter(lambda: file.read(65_536), b"")
                if not follow or not os.fstat(file.fileno()).st_nlink:
                    return
                time.sleep(0.1)

    def execute(self, node: PlannedNode, words: Sequence[str], streams: Streams) -> int:
        """Runs the command in the node's folder. A shell sets the exit code if it cannot start."""
        folder = self._nodes / node.name
        code = subprocess.call(
            ["/bin/sh", "-c", 'exec "$@"', "meslab", *words],
            cwd=folder,
            env=os.environ | {NODE_VARIABLE: str(folder)},
            stdin=streams.stdin or subprocess.DEVNULL,
            stdout=streams.stdout,
            stderr=streams.stderr,
        )
        return 128 - code if code < 0 else code

    def url(self, address: tuple[str, int]) -> str:
        return f"http://{loopback_for(address[0])}:{address[1]}"

    def host_address(self) -> str:
        return LOOPBACK

    def load_image(self, plan: Plan, image: str | Path) -> dict[str, str]:
        raise InputError(
            "The embedded driver cannot run images.", "Start a cluster with --driver docker."
        )

    def task_command(self, plan: Plan, command: Command) -> AbstractContextManager[TaskCommand]:
        for mount in command.mounts:
            if mount["target"] != mount["source"] or mount["read_only"]:
                raise InputError(
                    f"--mount: the embedded driver has {mount['source']} in place, and writable.",
                    "Leave out the mount's target and 'ro', or use the docker driver.",
                )
        arguments, variables = _task_arguments(command), _wrapped_variables(command)
        labels = [{"key": ENFORCE_MEMORY}]
        fields: Json = {"labels": {"labels": labels}}
        is_fenced = any(node.landlock_devices and not node.shares_its_gpu for node in plan.agents)
        cards_file = TASK_CARDS_FILE if is_fenced else None
        if command.terminal:  # which belongs to a container, and so to an executor of its own
            if not (self._programs / "mesos-io-switchboard").exists():  # as after an upgrade
                programs.install(self._programs)
            labels.append({"key": VARIABLES_IN_DATA})
            fields["data"] = b64encode(json.dumps(variables).encode()).decode()
            fields["container"] = command.terminal_info()
            return nullcontext(TaskCommand(arguments, fields, cards_file=cards_file))
        # A dispatcher's task has its whole command, with the variables, in `data`.
        dispatcher = programs.command("dispatcher")
        return nullcontext(
            TaskCommand(
                arguments, fields, dispatcher=dispatcher, variables=variables, cards_file=cards_file
            )
        )


def _wrapped_variables(command: Command) -> dict[str, str]:
    """Returns the user's variables in the form that runtime/with_variables.py reads."""
    variables = {"PATH": command.path, **command.env} if command.env else {}
    return {f"{WRAPPED_VARIABLE}{n}": "=".join(each) for n, each in enumerate(variables.items())}


def _task_arguments(command: Command) -> list[str]:
    """Returns the argv of a task. The user's words stay arguments, and never enter a script."""
    words = list(command.words)
    if command.env:
        words = [*programs.command("with_variables"), *words]
    else:  # env(1) starts faster
        if "=" in words[0]:  # which env would take for another variable
            words = ["/bin/sh", "-c", 'exec "$@"', "sh", *words]
        # The task runs on this machine, so `python` should mean what it does where `run` was typed.
        words = ["/usr/bin/env", "--", f"PATH={command.path}", *words]
    steps = ["exec 2>&1"] if command.detached else []
    if command.reads_stdin:
        steps += [f"mkfifo {STDIN_FIFO}", f"exec <{STDIN_FIFO}"]
    if command.workdir:
        steps += ['cd -- "$1"', "shift"]
        words = [str(command.workdir), *words]
    return ["/bin/sh", "-c", " && ".join([*steps, 'exec "$@"']), "sh", *words] if steps else words


def _obstacle() -> MeslabError | None:
    try:
        check_host()
    except MeslabError as error:
        return error
    return None


DRIVER = EmbeddedDriver
