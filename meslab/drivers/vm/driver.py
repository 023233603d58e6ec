"""Extends the docker driver with the virtual machine in which its engine runs."""

import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from meslab.base.errors import DriverDownError, MeslabError
from meslab.base.reporter import Reporter
from meslab.drivers.docker.driver import DockerDriver
from meslab.drivers.engine import engine_file, labels
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.containers import check_containers, check_mounts
from meslab.drivers.engine.gpu_detection import ON_A_MAC, DetectedGpus
from meslab.drivers.engine.marathon_image import default_marathon
from meslab.drivers.engine.memory_check import check_memory
from meslab.drivers.engine.node_image import default_base
from meslab.drivers.engine.nodes import labelled_clusters
from meslab.drivers.optional import MachineStatus, VirtualMachine
from meslab.drivers.scripts import ScriptOutcome
from meslab.drivers.vm import connection, instance, machine
from meslab.drivers.vm.connection import MachineOffError
from meslab.drivers.vm.definition import choose_size, definition_text, describe_size, wanted_size
from meslab.drivers.vm.instance import LimaInstance, Size
from meslab.drivers.vm.requirements import check_lima
from meslab.plan.facts import Capabilities, HostFacts, Hosts
from meslab.plan.model import Plan
from meslab.spec.model import Spec

_ENGINE_FILE = "vm.json"
_NO_CARDS = "The virtual machine has no physical GPU. The docker driver can use this host's GPUs."


class VmDriver(DockerDriver, VirtualMachine):
    name = "vm"
    can_be_unreachable = True

    def __init__(self, cluster: str, reporter: Reporter | None = None) -> None:
        super().__init__(cluster, reporter)
        self._engine_file = engine_file.EngineFile(cluster, _ENGINE_FILE)
        self._reported_off = False

    @cached_property
    def _engine(self) -> Engine:
        address = (self._engine_file.read() or {}).get("DOCKER_HOST", "")
        folder = Path(address.removeprefix("unix://").removesuffix(instance.SOCKET))
        if address and folder != instance.folder() and folder.exists():
            raise MeslabError(
                f"The cluster {self.cluster!r} is on the virtual machine in {folder}.",
                "Set LIMA_HOME and MESLAB_HOME as they were when the cluster was started.",
            )
        return connection.connect()

    def _engine_if_up(self) -> Engine | None:
        with suppress(DriverDownError):
            return self._engine
        return None

    @classmethod
    def clusters(cls) -> set[str]:
        names = engine_file.clusters_with_file(_ENGINE_FILE)
        with suppress(MeslabError):
            names |= labelled_clusters(connection.connect()) - machine.leftovers()
        return names

    def capabilities(self, spec: Spec) -> Capabilities:
        """Returns the capabilities without booting, so that bad input is refused before a boot."""
        found = instance.find()
        hung = bool(found and found.state != "stopped" and not self._engine_if_up())
        return Capabilities(
            driver=self.name,
            gpu_modes=("virtual", "counted"),
            marathon=True,
            many_masters=True,
            alternative="",
            marathon_image=default_marathon(),
            gpu_limit=self._gpus(spec).why_none,
            base_image=default_base(),
            provisional=hung,  # the machine's clusters are unknown until it is restarted
        )

    def _gpus(self, spec: Spec) -> DetectedGpus:
        return DetectedGpus(None, ON_A_MAC if sys.platform == "darwin" else _NO_CARDS)

    def facts(self, spec: Spec) -> Hosts:
        found = instance.find()
        size = self._size(spec, found)
        if found and found.size == size and self._engine_if_up():
            return super().facts(spec)
        return {None: HostFacts(size.cpus, size.memory, None, privileged=True, cgroup_version=2)}

    def _size(self, spec: Spec, found: LimaInstance | None) -> Size:
        engine = self._engine_if_up() if found else None
        return choose_size(spec.vm, found, _clusters_running_on(engine) if engine else set())

    def check(self, spec: Spec, plan: Plan) -> None:
        check_containers(plan)
        check_mounts(plan)
        check_memory(plan, self.facts(spec)[None].mem, connection.product())

    def run_script(self, spec: Spec, host: str | None, script: bytes) -> ScriptOutcome | None:
        return super().run_script(spec, host, script) if self._engine_if_up() else None

    def prepare(self, spec: Spec) -> Capabilities:
        check_lima()
        with machine.lock(self.reporter):
            self._engine = self._ensure_machine(spec)
            machine.remove_leftovers(self._engine)
            return super().prepare(spec)

    def _ensure_machine(self, spec: Spec) -> Engine:
        vars(self).pop("_engine", None)  # another command may have changed the machine meanwhile
        found = instance.find()
        size = self._size(spec, found)
        if not found:
            return machine.create(spec, size, self.reporter)
        if size == found.size and (engine := self._engine_if_up()):
            return engine
        if found.state != "stopped":
            why = "does not answer" if size == found.size else f"needs {describe_size(size)}"
            self.reporter.note(f"Restarting the virtual machine, which {why}.")
            machine.stop()
        if size != found.size:
            machine.resize(size)
        return machine.start(self.reporter)

    def running(self) -> set[str]:
        try:
            if "_engine" in vars(self):  # the machine may have slept or stopped since
                with suppress(DriverDownError):
                    return super().running()
                del self._engine
            return super().running()
        except MachineOffError as off:
            if not self._reported_off:
                self.reporter.note(f"{off.cause} {off.fix}")
            self._reported_off = True
            return set()

    def remove(self) -> None:
        self._reported_off, was_started = True, self._engine_file.path.exists()
        with machine.lock(self.reporter):
            if self.running() or self._engine_if_up():
                super().remove()
            else:
                machine.defer_removal(self.cluster)
                self._engine_file.remove()
        if was_started and (found := instance.find()) and not self.clusters():
            name = instance.name()
            pause = f", and `limactl stop {name}` frees its memory" * (found.state == "running")
            self.reporter.note(
                f"The virtual machine {name} is kept for the next cluster. "
                f"`meslab down --vm` removes it{pause}."
            )

    def machine_definition(self, spec: Spec) -> str:
        return definition_text(spec)

    def machine_status(self, spec: Spec, timeout: float) -> MachineStatus:
        version, found = check_lima(timeout)
        state = found.state if found else None
        size = wanted_size(spec.vm, found.size if found else None)
        return MachineStatus(version, state, size.memory, connection.product(), instance.folder())

    def stop_unused_machine(self) -> None:
        with machine.lock(self.reporter):
            if not (engine := self._engine_if_up()) or _clusters_running_on(engine):
                return
            self.reporter.note("Stopping the virtual machine, on which no cluster is running.")
            machine.stop()
        del self._engine

    def remove_machine(self) -> None:
        with machine.lock(self.reporter):
            if not instance.find():
                self.reporter.note("There is no virtual machine to remove.")
                return
            if names := ", ".join(map(repr, sorted(self.clusters()))):
                raise MeslabError(
                    f"The virtual machine was kept, since it still has these clusters: {names}.",
                    "Remove each cluster with `meslab down --name NAME`, or all of them and the "
                    "machine with `meslab down --all --vm`.",
                )
            machine.delete()
            machine.clear_leftovers()
        self.reporter.note(f"Removed the virtual machine {instance.name()}.")


def _clusters_running_on(engine: Engine) -> set[str]:
    with engine.translating_errors():
        alive = engine.api.containers(filters={"label": labels.NODE})
    return {each["Labels"][labels.CLUSTER] for each in alive}


DRIVER = VmDriver
