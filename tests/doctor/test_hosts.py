"""The checks, on a table of hosts."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from meslab.base.errors import MeslabError
from meslab.doctor.facts import DryRun, Facts, Lima
from meslab.doctor.report import CHECKS
from meslab.drivers.engine.gpu_detection import DetectedGpus
from meslab.drivers.engine.memory_check import check_memory
from meslab.drivers.optional import CloudAccount
from meslab.drivers.vm.connection import product
from meslab.lifecycle.compose_plan import plan_for_any_host
from tests.doctor.hosts import (
    ABSENT,
    BOX,
    CARDS,
    DEVICES,
    LAPTOP,
    LATE,
    MAC,
    NO_CARDS,
    SAID,
    assert_findings,
    engine,
    on_docker,
    refused,
    report,
    spec_of,
    without_engine,
)

VIRTUAL, COUNTED = {"gpu-mode": "warn mode virtual"}, {"gpu-mode": "warn mode counted"}
NO_DRIVER = replace(BOX, pci_cards=("",), kernel_driver=None)
NO_TOOLKIT = replace(BOX, programs=frozenset())
WSL = replace(NO_TOOLKIT, is_wsl=True, pci_cards=(), kernel_driver="")
WSL_KERNEL = "5.15.90.1-microsoft-standard-WSL2"
IN_A_VM = {
    "KernelVersion": "6.6.12-linuxkit",
    "OperatingSystem": "Docker Desktop",
    "Name": "docker-desktop",
}
ROOTLESS = {"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"]}
UNTRIED = DetectedGpus(CARDS.nvidia, provisional=True)
NO_LIMA = MeslabError("Lima is not installed.", "Run `brew install lima`.")
DENIED = MeslabError("You may not use the engine.", "Join its group.")
NO_KEYS = MeslabError("There are no credentials.", "Run `aws configure`.")


def broken_nvml(said, **keys):
    return on_docker(smi=SAID[said], survey=refused(said), **keys)


def under_wsl(**keys):
    docker = engine(KernelVersion=WSL_KERNEL, OperatingSystem="Docker Desktop")
    facts = on_docker(WSL, devices=(), docker=docker, **keys)
    return replace(facts, engine=replace(facts.engine, shares_our_kernel=True))


def remote(driver, capabilities=None, problem=None, aws=None, **keys):
    dry_run = DryRun(driver, None, capabilities, problem)
    return Facts(spec_of(driver=driver, **keys), dry_run=dry_run, aws=aws)


def planned(master_port=5050, warnings=(), **keys):
    facts = on_docker(**keys)
    plan = plan_for_any_host(facts.spec, lambda warning: None)
    plan.master.flags["port"] = str(master_port)
    return replace(facts, dry_run=replace(facts.dry_run, plan=plan, warnings=warnings))


def too_small():
    facts = on_docker(MAC, docker=engine(**IN_A_VM, MemTotal=1 << 30), survey=NO_CARDS)
    with pytest.raises(MeslabError) as refusal:
        check_memory(planned().dry_run.plan, facts.engine.memory, facts.engine.product)
    return replace(facts, dry_run=replace(facts.dry_run, spec_error=refusal.value))


def in_lima(lima, capabilities=None):
    return replace(without_engine(MAC), dry_run=DryRun("vm", None, capabilities), lima=lima)


HOSTS = {
    "two cards, and all is well": (
        on_docker(),
        {
            "driver": "ok `auto` takes the docker driver. It answers.",
            "gpu-mode": "ok mode nvidia",
            "card": "ok 2 NVIDIA cards",
            "kernel-driver": "ok 515.57",
            "nvml": "ok 2 x Tesla T4",
            "device-nodes": "ok /dev/nvidia1",
            "toolkit": "ok nvidia-ctk",
            "runtime": "ok gets 2 GPUs",
            "cgroups": "ok v2",
        },
    ),
    "a laptop with an engine": (
        on_docker(LAPTOP, survey=NO_CARDS),
        VIRTUAL | {"card": "skip no NVIDIA card", "runtime": "skip no NVIDIA card"},
    ),
    "a laptop without": (
        without_engine(),
        COUNTED | {"driver": "ok embedded", "engine": "warn Install or start"},
    ),
    "a stopped engine": (
        without_engine(replace(LAPTOP, programs=frozenset({"dockerd"}))),
        COUNTED | {"engine": "warn systemctl start docker"},
    ),
    "no permission on the socket": (
        without_engine(replace(LAPTOP, programs=frozenset({"dockerd"})), DENIED),
        COUNTED | {"engine": "warn Join its group"},
    ),
    "no engine for --driver docker": (
        Facts(
            spec_of(driver="docker"), LAPTOP, None, ABSENT, DryRun("docker", driver_error=ABSENT)
        ),
        {"driver": "fail See `engine`", "engine": "fail Install or start"},
    ),
    "a hanging engine": (
        replace(without_engine(why=LATE), dry_run=LATE),
        {"driver": "warn not known", "engine": "warn Restart the engine"},
    ),
    "an old engine": (on_docker(docker=engine(ServerVersion="19.03.8")), {"engine": "warn 20.10"}),
    "a card without its driver": (
        on_docker(NO_DRIVER, SAID["no driver"], survey=NO_CARDS),
        VIRTUAL | {"kernel-driver": "warn Secure Boot", "nvml": "skip", "runtime": "skip above"},
    ),
    "the same, where the spec insists on cards": (
        on_docker(NO_DRIVER, survey=NO_CARDS, agents={"gpu_mode": "nvidia"}),
        VIRTUAL | {"kernel-driver": "fail Install the driver"},
    ),
    "a driver's programs without a card": (
        on_docker(LAPTOP, SAID["no driver"], survey=NO_CARDS),
        VIRTUAL | {"nvml": "skip no NVIDIA card"},
    ),
    "a sandbox that hides the kernel's files": (
        on_docker(LAPTOP, SAID["mismatch"], survey=NO_CARDS),
        VIRTUAL | {"nvml": "warn version mismatch"},
    ),
    "nouveau": (
        on_docker(replace(NO_DRIVER, pci_cards=("nouveau",)), survey=NO_CARDS),
        VIRTUAL | {"kernel-driver": "warn blacklisted"},
    ),
    "an updated driver": (broken_nvml("mismatch"), VIRTUAL | {"nvml": "fail Reboot that host"}),
    "the same, for a spec of virtual GPUs": (
        broken_nvml("mismatch", agents={"gpu_mode": "virtual"}),
        VIRTUAL | {"nvml": "warn 550.144", "runtime": "warn Reboot"},
    ),
    "an unloaded driver": (broken_nvml("no driver"), VIRTUAL | {"nvml": "fail modprobe"}),
    "a card that does not start": (
        broken_nvml("no devices"),
        VIRTUAL | {"nvml": "fail could not start"},
    ),
    "a card off the bus": (broken_nvml("lost"), VIRTUAL | {"nvml": "fail cooling"}),
    "devices for a group only": (broken_nvml("no permission"), VIRTUAL | {"nvml": "fail video"}),
    "the same, but containers get them": (
        on_docker(smi=SAID["no permission"]),
        {"nvml": "warn video", "runtime": "ok 2 GPUs"},
    ),
    "one card of two answers": (on_docker(smi=report(1)), {"nvml": "warn bus has 1 more card"}),
    "MIG": (
        on_docker(smi=report(more="<mig_mode><current_mig>Enabled</current_mig></mig_mode>")),
        {"nvml": "warn -i 0,1 -mig 0"},
    ),
    "a process with a name that is not XML": (
        on_docker(smi=report(more="<processes><name>a && b \x1b</name></processes>")),
        {"nvml": "ok 2 x Tesla T4"},
    ),
    "a hanging nvidia-smi": (
        on_docker(smi=LATE, survey=LATE),
        {
            "gpu-mode": "warn virtual without",
            "nvml": "warn persistenced",
            "runtime": "warn no answer",
        },
    ),
    "a slow container": (
        on_docker(survey=LATE),
        {
            "driver": "ok docker",
            "gpu-mode": "ok expected to take the GPU mode nvidia",
            "runtime": "warn --timeout",
        },
    ),
    "no nvidia-uvm": (
        on_docker(devices=DEVICES[:-1], survey=UNTRIED),
        {"device-nodes": "warn lacks /dev/nvidia-uvm. Run `sudo nvidia-modprobe"},
    ),
    "no toolkit": (
        on_docker(NO_TOOLKIT, survey=refused("not registered")),
        VIRTUAL | {"toolkit": "warn Install nvidia-container-toolkit", "runtime": "skip"},
    ),
    "no toolkit, before the first up": (
        on_docker(NO_TOOLKIT, survey=UNTRIED),
        VIRTUAL | {"toolkit": "warn Install nvidia-container-toolkit"},
    ),
    "a toolkit, before the first up": (
        on_docker(survey=UNTRIED),
        {"gpu-mode": "ok expected", "runtime": "skip first `up`"},
    ),
    "a toolkit that the engine does not know": (
        on_docker(survey=refused("not registered")),
        VIRTUAL | {"toolkit": "ok", "runtime": "warn nvidia-ctk runtime configure"},
    ),
    "a toolkit that came after Docker 29.3 had started": (
        on_docker(survey=refused("looks for AMD")),
        VIRTUAL | {"toolkit": "ok", "runtime": "warn systemctl restart docker"},
    ),
    "Docker as a snap": (on_docker(survey=refused("snap")), VIRTUAL | {"runtime": "fail snap"}),
    "a driver that sleeps": (
        on_docker(survey=refused("timed out")),
        VIRTUAL | {"runtime": "fail persistenced"},
    ),
    "a container that may not open its cards": (
        on_docker(survey=refused("unknown error")),
        VIRTUAL | {"runtime": "fail no-cgroups must be false"},
    ),
    "Docker Desktop on Linux": (
        on_docker(docker=engine(**IN_A_VM), survey=NO_CARDS),
        VIRTUAL | {"card": "warn virtual machine"},
    ),
    "rootless": (
        on_docker(docker=engine(**ROOTLESS, MemoryLimit=False)),
        COUNTED | {"privileges": "warn is rootless", "cgroups": "skip", "runtime": "ok"},
    ),
    "rootless, with the toolkit's defaults": (
        on_docker(docker=engine(**ROOTLESS), survey=refused("rootless")),
        COUNTED | {"privileges": "warn", "runtime": "fail no-cgroups --in-place"},
    ),
    "cgroup v1": (
        on_docker(docker=engine(CgroupVersion="1"), images={"base": "mine"}),
        {"cgroups": "ok v1"},
    ),
    "cgroup v2 and a base of one's own": (
        on_docker(images={"base": "mine"}),
        {"cgroups": "warn Apache"},
    ),
    "no memory cgroup": (
        on_docker(docker=engine(MemoryLimit=False)),
        {"cgroups": "fail cgroup_enable"},
    ),
    "WSL 2": (
        under_wsl(),
        {"gpu-mode": "warn /dev/dxg", "kernel-driver": "ok Windows", "device-nodes": "skip"},
    ),
    "WSL 2 with a driver of Linux's": (
        under_wsl(smi=SAID["blocked"], survey=refused("blocked")),
        VIRTUAL | {"nvml": "fail wsl --update"},
    ),
    "a remote engine with cards": (
        on_docker(NO_DRIVER, docker=engine("ssh://box")),
        {"kernel-driver": "skip another machine", "runtime": "ok 2 GPUs"},
    ),
    "a remote engine with an updated driver": (
        on_docker(MAC, docker=engine("ssh://box"), survey=refused("mismatch")),
        VIRTUAL | {"runtime": "fail Reboot that host"},
    ),
    "a remote engine without cards": (
        on_docker(docker=engine("ssh://box"), survey=NO_CARDS),
        VIRTUAL | {"runtime": "skip no NVIDIA card"},
    ),
    "a Mac with an engine": (
        replace(on_docker(MAC, docker=engine(**IN_A_VM), survey=NO_CARDS), lima=NO_LIMA),
        VIRTUAL | {"card": "skip CUDA does not run on a Mac", "lima": "skip"},
    ),
    "a Mac with a small engine": (
        on_docker(MAC, docker=engine(**IN_A_VM, MemTotal=1950 << 20), survey=NO_CARDS),
        VIRTUAL | {"memory": "warn Allow 4 GB in Docker Desktop"},
    ),
    "the same, without Marathon": (
        on_docker(
            MAC, docker=engine(**IN_A_VM, MemTotal=1950 << 20), survey=NO_CARDS, marathon=False
        ),
        VIRTUAL | {"memory": "ok 1.9 GB"},
    ),
    "a Mac with too small an engine": (too_small(), VIRTUAL | {"memory": "fail", "spec": "fail"}),
    "a small server": (
        on_docker(docker=engine(MemTotal=2 << 30)),
        {
            "memory": "warn 2.0 GB of memory, which leaves little for tasks. "
            "Use a machine with more memory, or --no-"
        },
    ),
    "a Mac whose machine hangs": (
        in_lima(
            Lima("2.0.1", "running"),
            capabilities=replace(on_docker(survey=NO_CARDS).capabilities, provisional=True),
        ),
        VIRTUAL | {"engine": "warn", "lima": "warn does not answer"},
    ),
    "a Mac with Lima": (
        in_lima(Lima("2.0.1", "stopped")),
        {"driver": "ok vm", "engine": "warn", "lima": "ok VM is stopped"},
    ),
    "a Mac whose machine is small": (
        in_lima(Lima("2.0.1", None, 1664, product())),
        {"engine": "warn", "memory": "warn vm: {memory: 4G}"},
    ),
    "a Mac with little room for its machine": (
        in_lima(Lima("2.0.1", None, 6144, product(), {"/Volumes/lima": 2000})),
        {"engine": "warn", "memory": "ok 6.0 GB", "disk": "warn LIMA_HOME"},
    ),
    "a Mac with neither": (
        in_lima(NO_LIMA),
        {"driver": "fail See `lima`", "engine": "warn", "lima": "fail brew install"},
    ),
    "a disk that fills up": (
        on_docker(replace(BOX, free_disk={"/cache": 90_000, "/home": 600})),
        {"disk": "warn 600 MB are free in /home"},
    ),
    "a full disk": (on_docker(replace(BOX, free_disk={"/home": 20})), {"disk": "fail 20 MB"}),
    "a home that is not one's own": (
        on_docker(replace(BOX, unwritable="/srv")),
        {"disk": "fail MESLAB_HOME"},
    ),
    "a plan": (planned(), {"spec": "ok 2 agents, with 4 GPUs", "ports": "ok 5050"}),
    "a plan without GPUs": (planned(agents={"gpus": 0}), {"spec": "warn with 0 GPUs"}),
    "a plan with a warning": (planned(warnings=("it is odd",)), {"spec": "warn It is odd."}),
    "port 5050 is taken": (planned(5051), {"ports": "warn port 5051, since 5050 is taken"}),
    "a cluster that never gets it": (planned(5100, name="other"), {"ports": "ok 5100"}),
    "hosts with cards": (
        remote("ssh", on_docker().capabilities),
        {"gpu-mode": "ok nvidia"}
        | dict.fromkeys(["engine", "nvml", "runtime", "disk", "ports"], "skip not on this machine"),
    ),
    "hosts without the toolkit": (
        remote("ssh", on_docker(survey=refused("not registered")).capabilities),
        {"gpu-mode": "warn Install nvidia-container-toolkit"},
    ),
    "hosts that refuse the login": (
        remote("ssh", problem=DENIED),
        {"driver": "fail Join its group"},
    ),
    "hosts that hang": (replace(remote("ssh"), dry_run=LATE), {"driver": "fail no answer"}),
    "AWS": (
        remote("ec2", aws=CloudAccount("eu-west-1", "ada", 8)),
        {"aws": "ok ada", "quota": "ok 8 vCPUs"},
    ),
    "a new account": (
        remote("ec2", aws=CloudAccount("eu-west-1", "ada", 0)),
        {"quota": "fail L-DB2E81BA"},
    ),
    "the same, for another family": (
        remote(
            "ec2", aws=CloudAccount("eu-west-1", "ada", 0), agents={"instance_type": "p3.2xlarge"}
        ),
        {"quota": "warn 0 vCPUs"},
    ),
    "a hidden quota": (
        remote("ec2", aws=CloudAccount("eu-west-1", "ada", None)),
        {"quota": "warn"},
    ),
    "no credentials": (
        remote("ec2", problem=NO_KEYS, aws=NO_KEYS),
        {"driver": "fail See `aws`", "aws": "fail aws configure", "quota": "skip"},
    ),
}


@pytest.mark.parametrize("host", HOSTS)
def test_findings(host):
    assert_findings(*HOSTS[host])


def test_the_manual_lists_every_check():
    page = (Path(__file__).parent.parent.parent / "docs/troubleshooting.md").read_text()
    assert re.findall(r"^\| `([\w-]+)` \|", page.partition("| check | looks at |")[2], re.M) == [
        *CHECKS
    ]
