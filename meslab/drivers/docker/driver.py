"""Implements the Driver interface on one Docker engine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from docker.errors import NotFound

from meslab.base import home
from meslab.base.errors import DriverDownError, MeslabError
from meslab.base.files import locked
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.drivers.docker.folders import FolderSharing, check_shared, socket_of
from meslab.drivers.docker.relay import published_ports, start_relay, wait_until_free
from meslab.drivers.engine import engine_file, memory_check, network, node_image
from meslab.drivers.engine.capabilities import engine_capabilities, grants_root
from meslab.drivers.engine.connection import Engine, chosen_engine
from meslab.drivers.engine.containers import check_containers, check_mounts, container_of
from meslab.drivers.engine.gpu_detection import DetectedGpus, GpuDetector
from meslab.drivers.engine.labels import Labels
from meslab.drivers.engine.marathon_image import default_marathon, ensure_marathon
from meslab.drivers.engine.nodes import NodeContainers, labelled_clusters
from meslab.drivers.engine.oneshot_container import run_script_in_container
from meslab.drivers.engine.requirements import check_engine
from meslab.drivers.engine.streams import execute
from meslab.drivers.engine.task_command import (
    compatible_with_old_agents,
    folders_of,
    task_command_on_engine,
)
from meslab.drivers.engine.task_images import ImageLoader, agents_to_load, caching_agents
from meslab.drivers.interface import Command, Driver, Fault, Streams, TaskCommand
from meslab.drivers.local_holders import with_local_holders
from meslab.drivers.loopback import held_by_macos, is_free
from meslab.drivers.optional import Resizable, SingleEngine
from meslab.drivers.scripts import ScriptOutcome, run_locally
from meslab.plan.facts import Capabilities, HostFacts, Hosts
from meslab.plan.model import Plan, PlannedNode
from meslab.plan.ports import named_ports
from meslab.spec.values import MEGABYTE, Ranges

if TYPE_CHECKING:
    from meslab.spec.model import Spec


class DockerDriver(Driver, Resizable, SingleEngine):
    name = "docker"

    def __init__(self, cluster: str, reporter: Reporter | None = None) -> None:
        super().__init__(cluster, reporter)
        self._labels = Labels(cluster)
        self._engine_file = engine_file.EngineFile(cluster)
        self._detected_gpus: DetectedGpus | None = None

    @cached_property
    def _engine(self) -> Engine:
        if not (variables := self._engine_file.read()):
            return Engine(chosen_engine())
        try:
            return Engine(variables)
        except DriverDownError as error:
            folder = self._engine_file.path.parent
            cause = f"{error.cause} The cluster {self.cluster!r} is on that engine."
            fix = f"Start the engine. If it no longer exists, delete the folder {folder}"
            raise DriverDownError(cause, fix) from error

    @contextmanager
    def open_engine(self) -> Iterator[Engine]:
        with self._engine.translating_errors():
            yield self._engine

    @contextmanager
    def _nodes(self) -> Iterator[NodeContainers]:
        with self.open_engine() as engine:
            yield NodeContainers(engine, self._labels)

    @classmethod
    def clusters(cls) -> set[str]:
        names = engine_file.clusters_with_file()
        with suppress(MeslabError):
            names |= labelled_clusters(Engine(chosen_engine()))
        return names

    def capabilities(self, spec: Spec) -> Capabilities:
        with self._engine.translating_errors():
            check_engine(self._engine)
            return engine_capabilities(self._engine, self._gpus(spec))

    def facts(self, spec: Spec) -> Hosts:
        with self.open_engine() as engine:
            ports = (port for each in engine.api.containers() for port in each["Ports"] or [])
            published = ((each["PublicPort"],) * 2 for each in ports if "PublicPort" in each)
            host = HostFacts(
                cpus=engine.info["NCPU"],
                mem=engine.info["MemTotal"] // MEGABYTE,
                disk=None,
                privileged=grants_root(engine),
                nvidia=self._gpus(spec).nvidia,
                cgroup_version=int(engine.info.get("CgroupVersion") or 1),
                taken_ports=Ranges.merged(published),
                podman=engine.is_podman,
            )
        return {None: host}

    def _gpus(self, spec: Spec) -> DetectedGpus:
        if self._detected_gpus is None:
            detector = GpuDetector(self._engine, _base_image(spec), self._labels.labels)
            self._detected_gpus = detector.detect()
        if not (nvidia := self._detected_gpus.nvidia):
            return self._detected_gpus
        commands = (each["Command"] or "" for each in self._engine.api.containers())
        nvidia = with_local_holders(nvidia, self.cluster, commands)
        return replace(self._detected_gpus, nvidia=nvidia)

    def check(self, spec: Spec, plan: Plan) -> None:
        with self.open_engine() as engine:
            check_containers(plan)
            if not engine.is_remote:
                check_mounts(plan)
            if engine.product:
                memory_check.check_memory(plan, engine.info["MemTotal"] // MEGABYTE, engine.product)

    def run_script(self, spec: Spec, host: str | None, script: bytes) -> ScriptOutcome | None:
        """Runs the script here, or in a container if the engine's host has another kernel."""
        with self._engine.translating_errors():
            if self._engine.shares_our_kernel:
                return run_locally(script)
            if not node_image.has_node_image(self._engine, base := _base_image(spec)):
                return None
            return run_script_in_container(self._engine, base, self._labels.labels, script)

    def prepare(self, spec: Spec) -> Capabilities:
        base = _base_image(spec)
        with self.open_engine() as engine:
            node_image.ensure_node_image(engine, base, self.reporter)
            for mount in spec.mounts:
                image, source = node_image.node_image_name(base), Path(mount.source)
                check_shared(engine, image, self._labels.labels, source, "mounts")
            why_no_marathon = self._get_marathon(spec) if spec.marathon is not False else ""
        if self._detected_gpus and self._detected_gpus.provisional:
            self._detected_gpus = None
        for warning in self._warnings(spec, spec.marathon is not False and not why_no_marathon):
            self.reporter.warn(warning)
        return replace(
            self.capabilities(spec), marathon=not why_no_marathon, alternative=why_no_marathon
        )

    def _get_marathon(self, spec: Spec) -> str:
        """Gets Marathon's image. Returns why that failed, or raises if Marathon is required."""
        try:
            image = spec.images.marathon or default_marathon()
            ensure_marathon(self._engine, image, self._labels.labels, self.reporter)
        except MeslabError as error:
            if spec.marathon:
                raise
            return f"{error.cause.rstrip('.')}. {error.fix}"
        return ""

    def _warnings(self, spec: Spec, marathon: bool) -> Iterator[str]:
        if product := self._engine.product:
            total = self._engine.info["MemTotal"] // MEGABYTE
            if warning := memory_check.low_memory_warning(spec, marathon, total, product):
                yield warning
        for port in held_by_macos(named_ports(spec)):
            yield (
                f"macOS listens on port {port}, so a task on that port cannot be reached from this "
                "machine. Offer other ports, or turn off AirPlay Receiver in System Settings."
            )

    def start(self, spec: Spec, plan: Plan, nodes: Sequence[PlannedNode]) -> None:
        with self._nodes() as containers:
            self._engine_file.write(self._engine.variables)
            # A cluster may have been started by a release whose node image had another name.
            for base in {container_of(node).base_image for node in nodes}:
                if base:
                    node_image.ensure_node_image(self._engine, base, self.reporter)
            containers.start(plan, nodes)
            start_relay(self._engine, containers.containers().values())

    def reconnect(self, spec: Spec, plan: Plan) -> None:
        with self._nodes() as containers:
            self._engine_file.write(self._engine.variables)
            start_relay(self._engine, containers.containers().values())

    def running(self) -> set[str]:
        with self._nodes() as containers:
            return set(containers.containers())

    def restart_count(self, node: PlannedNode) -> int:
        with self._nodes() as containers:
            return containers.restart_count(node)

    def stop(self, nodes: Sequence[PlannedNode], gently: bool = False) -> None:
        with self._nodes() as containers:
            alive = containers.containers()
            containers.stop(nodes, gently)
            lags = self._engine.forwards_ports  # so a node that has just died may still have a port
        wait_until_free([node.address[1] for node in nodes if lags or node.name in alive])

    def set_fault(self, plan: Plan, node: PlannedNode, fault: Fault, on: bool) -> None:
        with self._nodes() as containers:
            if fault == "paused":
                containers.pause(node, on)
            else:
                containers.cut_off(plan, node, on)

    def restart_agent(self, agent: PlannedNode) -> bool:
        with self._nodes() as containers:
            return containers.restart_agent(agent)

    def discard(self, agent: PlannedNode) -> None:
        with self._nodes() as containers:
            containers.discard(agent)

    def remove(self) -> None:
        with self._nodes() as containers:
            alive = containers.containers().values() if self._engine.product else []
            containers.remove()
        # The next `up` may want these ports.
        wait_until_free([port for each in alive for port in published_ports(each)])
        self._engine_file.remove()

    def log(self, node: PlannedNode, follow: bool = False) -> Iterator[bytes]:
        with self.open_engine() as engine, suppress(NotFound):
            yield from engine.api.logs(self._labels.name(node.name), stream=True, follow=follow)

    def execute(self, node: PlannedNode, words: Sequence[str], streams: Streams) -> int:
        with self._engine.translating_errors():
            return execute(self._engine, self._labels.name(node.name), words, streams)

    def url(self, address: tuple[str, int]) -> str:
        if is_free(address[1]):
            with suppress(DriverDownError), self._nodes() as containers:
                start_relay(self._engine, containers.containers().values(), address[1])
        return super().url(address)

    def host_address(self) -> str:
        with self._engine.translating_errors():
            return network.host_address(self._engine, self._labels)

    def load_image(self, plan: Plan, image: str | Path) -> dict[str, str]:
        capable = agents_to_load(plan, self.running())
        agents = caching_agents(Plan(capable), self.url)
        container = self._labels.name(capable[0].name)
        loader = ImageLoader(self._engine, container, agents, self.reporter)
        lock = home.images_lock(self.cluster)
        with locked(lock, self.reporter, "loading an image"), self._engine.translating_errors():
            if isinstance(image, Path):
                return loader.load_archive(image)
            return loader.load_by_name(image)

    @contextmanager
    def task_command(self, plan: Plan, command: Command) -> Iterator[TaskCommand]:
        binds = container_of(plan.agents[0]).binds if plan.agents else []
        with self._nodes() as containers, ExitStack() as attached:
            command = compatible_with_old_agents(
                command, plan, containers.containers, self.reporter
            )
            helpers = []
            for folder in folders_of(command):
                found = containers.containers(stopped_too=True)
                image = next(found[n.name] for n in plan.agents if n.name in found)["ImageID"]
                option = "--mount" if folder in command.mounts else "--workdir"
                source = Path(folder["source"])
                sharing = FolderSharing(self._engine, self._labels, image, source, option)
                if command.detached:
                    helpers.append(sharing.until_released())
                else:
                    helpers.append(attached.enter_context(sharing.while_attached()))
            sockets, root_is_user = list(map(socket_of, helpers)), self._engine.is_rootless
            lasting = {name: {"helper": name} for name in helpers if command.detached}
            task_command = task_command_on_engine(command, sockets, binds, root_is_user)
            yield replace(task_command, folders=lasting)

    def release_folder(self, folder: Json) -> None:
        with self.open_engine() as engine, suppress(NotFound):
            engine.api.remove_container(self._labels.name(folder["helper"]), force=True)


def _base_image(spec: Spec) -> str:
    return spec.images.base or node_image.default_base()


DRIVER = DockerDriver
