"""Reads the facts of this machine, its Docker engine and Lima. A Mac lacks NVIDIA's files."""

import os
import platform
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from meslab.base import home
from meslab.base.errors import DriverDownError, MeslabError
from meslab.base.files import nearest_folder
from meslab.doctor.facts import EngineAbsentError, EngineInfo, Lima, Machine, Smi
from meslab.drivers.engine.capabilities import engine_capabilities, grants_root
from meslab.drivers.engine.connection import Engine, chosen_engine, is_local_podman
from meslab.drivers.engine.engine_file import EngineFile
from meslab.drivers.engine.gpu_detection import DetectedGpus
from meslab.drivers.optional import VirtualMachine
from meslab.drivers.registry import open_as
from meslab.plan.facts import Nvidia
from meslab.spec.model import Spec
from meslab.spec.values import MEGABYTE

_TOOLKIT = ("nvidia-ctk", "nvidia-container-runtime-hook", "nvidia-container-runtime")
_NVIDIA, _DISPLAY_OR_3D = "0x10de", "0x03"
_WSL_FOLDER = "usr/lib/wsl/lib"


def read_machine(root: Path = Path("/")) -> Machine:
    folders = [nearest_folder(folder) for folder in (home.state_folder(), home.cache_folder())]
    return Machine(
        system=platform.system(),
        is_wsl="microsoft" in platform.release().lower(),
        memory=psutil.virtual_memory().total // MEGABYTE,
        free_disk=_free_disk(folders),
        unwritable=next((str(each) for each in folders if not _is_writable(each)), None),
        pci_cards=_pci_cards(root),
        kernel_driver=_kernel_driver(root),
        programs=frozenset(filter(shutil.which, ("dockerd", *_TOOLKIT))),
    )


def uses_podman(cluster: str) -> bool:
    return is_local_podman(_engine_variables(cluster))


def read_engine(cluster: str) -> EngineInfo:
    try:
        engine = Engine(_engine_variables(cluster))
    except DriverDownError as error:
        if _nothing_listens(error):
            raise EngineAbsentError(error.cause, error.fix) from error
        raise
    with engine.translating_errors(), engine.api:
        return describe_engine(engine)


def _engine_variables(cluster: str) -> Mapping[str, str]:
    """Returns the DOCKER_* variables of the cluster's engine, or of the one that `up` would use."""
    return EngineFile(cluster).read() or chosen_engine()


def describe_engine(engine: Engine) -> EngineInfo:
    info = engine.info
    if info["OSType"] != "linux":
        raise MeslabError(f"The engine at {engine.address} runs {info['OSType']} containers.")
    return EngineInfo(
        address=engine.address,
        version=info.get("ServerVersion", ""),
        system=info.get("OperatingSystem", ""),
        memory=info["MemTotal"] // MEGABYTE,
        cgroup_version=int(info.get("CgroupVersion") or 1),
        limits_memory=info.get("MemoryLimit", True),
        runtimes=tuple(info.get("Runtimes") or ()),
        is_remote=engine.is_remote,
        shares_our_kernel=engine.shares_our_kernel,
        with_gpus=engine_capabilities(engine, DetectedGpus(Nvidia((), "", "request", ()))),
        without_gpus=engine_capabilities(engine, DetectedGpus(None)),
        grants_root=grants_root(engine),
        product=engine.product,
        free_disk=_free_disk([Path(info["DockerRootDir"])] if engine.shares_our_kernel else []),
        is_podman=engine.is_podman,
    )


def read_lima(spec: Spec, seconds: float) -> Lima:
    found = open_as(VirtualMachine, "vm", spec.name).machine_status(spec, seconds)
    disks = _free_disk([nearest_folder(found.folder)])
    return Lima(found.version, found.state, found.memory, found.product, disks)


class NvidiaSmi:
    """A run of `nvidia-smi -q -x`, which starts at once."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root, self._process = root, None
        self._start_error = ""
        path = os.pathsep.join([*os.get_exec_path(), str(root / _WSL_FOLDER)])
        if program := shutil.which("nvidia-smi", path=path):
            try:
                self._process = subprocess.Popen(
                    [program, "-q", "-x"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    errors="replace",
                )
            except OSError as error:
                self._start_error = str(error)

    def read(self) -> Smi:
        output = self._process.communicate()[0] if self._process else self._start_error or None
        devices = sorted(f"/dev/{path.name}" for path in self._root.glob("dev/nvidia*"))
        return Smi(output, tuple(devices))

    def kill(self) -> None:
        """Kills nvidia-smi without waiting, since a process stuck in the kernel does not die."""
        if self._process:
            self._process.kill()


def _free_disk(folders: Iterable[Path]) -> dict[str, int]:
    free = {}
    for folder in folders:
        with suppress(OSError):
            free[str(folder)] = shutil.disk_usage(folder).free // MEGABYTE
    return free


def _nothing_listens(error: BaseException | None) -> bool:
    while error and not isinstance(error, FileNotFoundError | ConnectionRefusedError):
        error = error.__cause__ or error.__context__
    return error is not None


def _is_writable(folder: Path) -> bool:
    return folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)


def _pci_cards(root: Path) -> tuple[str, ...]:
    return tuple(
        (device / "driver").resolve().name if (device / "driver").is_symlink() else ""
        for device in sorted(root.glob("sys/bus/pci/devices/*"))
        if _text(device / "vendor") == _NVIDIA
        and _text(device / "class").startswith(_DISPLAY_OR_3D)
    )


def _kernel_driver(root: Path) -> str | None:
    signs = "proc/driver/nvidia", "dev/nvidiactl", f"{_WSL_FOLDER}/libcuda.so.1"
    loaded = any(os.path.exists(root / sign) for sign in signs)
    return _text(root / "proc/driver/nvidia/version") if loaded else None


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""
