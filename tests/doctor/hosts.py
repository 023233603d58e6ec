"""Builds the facts of imaginary hosts. The drivers' real code derives their capabilities."""

import platform
from dataclasses import replace
from pathlib import Path

import yaml

from meslab.doctor.facts import DryRun, EngineAbsentError, Facts, Machine, NoAnswerError, Smi
from meslab.doctor.gather.host import describe_engine
from meslab.doctor.report import findings
from meslab.drivers.embedded.driver import EmbeddedDriver
from meslab.drivers.engine.capabilities import engine_capabilities
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.gpu_detection import DetectedGpus, explain_missing_gpus
from meslab.drivers.nvidia_smi import read_cards
from meslab.plan.services import PUBLISHED_BASE
from meslab.spec.load import load_spec

_REPORTS = yaml.safe_load((Path(__file__).parent.parent / "data/doctor/errors.yaml").read_text())
SAID = {name: report["text"] for name, report in _REPORTS.items()}
DEVICES = "/dev/nvidia0", "/dev/nvidia1", "/dev/nvidiactl", "/dev/nvidia-uvm"
LATE = NoAnswerError("It gave no answer in 1 s.", "Use --timeout.")
ABSENT = EngineAbsentError("There is no answer from the engine.", "Install or start Docker.")

LAPTOP = Machine("Linux", is_wsl=False, memory=16_384, free_disk={"/home": 90_000})
MAC = replace(LAPTOP, system="Darwin")
BOX = replace(
    LAPTOP,
    pci_cards=("nvidia", "nvidia"),
    kernel_driver=SAID["open module"],
    programs=frozenset({"dockerd", "nvidia-ctk"}),
)


def report(cards=2, more=""):
    gpus = "".join(
        f"<gpu><product_name>Tesla T4</product_name><uuid>GPU-{minor}</uuid>"
        f"<minor_number>{minor}</minor_number>{more}</gpu>"
        for minor in range(cards)
    )
    return f"<nvidia_smi_log><driver_version>515.57</driver_version>{gpus}</nvidia_smi_log>"


CARDS = DetectedGpus(read_cards(report(), "runtime", ()))
NO_CARDS = DetectedGpus(None, explain_missing_gpus([], []))


def refused(complaint):
    return DetectedGpus(None, explain_missing_gpus(["driver"], [SAID[complaint]]))


def engine(address="unix:///run/docker.sock", **info):
    made = Engine.__new__(Engine)
    made.address, made._product = address, None
    made.info = {
        **{"OSType": "linux", "OperatingSystem": "Ubuntu", "ServerVersion": "27.1.0"},
        **{"KernelVersion": platform.release(), "CgroupVersion": "2", "MemTotal": 16 << 30},
        **{"Runtimes": {"runc": {}}, "DockerRootDir": "/nowhere", **info},
    }
    return made


def spec_of(**keys):
    return load_spec(keys, {}, lambda warning: None)


def on_docker(machine=BOX, smi=None, devices=DEVICES, survey=CARDS, docker=None, **keys):
    """Returns the facts of a host with an engine, and by default with two working GPUs."""
    docker, spec = docker or engine(), spec_of(**{"images": {"base": PUBLISHED_BASE}} | keys)
    if smi is None:
        smi = report() if machine.kernel_driver is not None else None
    late = survey is LATE
    return Facts(
        spec,
        machine,
        smi if smi is LATE else Smi(smi, devices),
        describe_engine(docker),
        LATE if late else DryRun("docker", "It answers.", engine_capabilities(docker, survey)),
    )


def without_engine(machine=LAPTOP, why=ABSENT):
    capabilities = EmbeddedDriver("any").capabilities(spec_of())
    return Facts(spec_of(), machine, Smi(None, ()), why, DryRun("embedded", "No.", capabilities))


def assert_findings(facts, expected):
    """Compares findings with `expected`, {id: `STATUS text`}, which must list all that go wrong."""
    found = {each.id: each for each in findings(facts)}
    for check, wanted in expected.items():
        status, _, text = wanted.partition(" ")
        assert found[check].status == status, found[check]
        assert text in f"{found[check].detail} {found[check].fix}"
    others = [each for each in found.values() if each.id not in expected]
    assert [each for each in others if each.status in ("warn", "fail")] == []
    assert [each for each in found.values() if each.status == "fail" and not each.fix] == []
