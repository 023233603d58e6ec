"""Finds out what a host has, over SSH. It needs no engine there, and no root."""

import os
import re
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from ipaddress import IPv4Network
from pathlib import Path
from typing import TYPE_CHECKING

from meslab.base.errors import InputError
from meslab.base.reporter import Reporter
from meslab.drivers import nvidia_smi
from meslab.drivers.engine.gpu_detection import DETECT_SCRIPT, explain_missing_gpus
from meslab.drivers.hosts.login import Login
from meslab.plan.facts import HostFacts, Nvidia
from meslab.plan.held_cards import HOLD_PATTERN, with_holders
from meslab.spec.values import Ranges

if TYPE_CHECKING:
    from meslab.drivers.hosts.connection import Connection

HOST_FOLDER = "/etc/meslab"
_UVM = "/dev/nvidia-uvm"
_BOOT = "/proc/sys/kernel/random/boot_id"

# Each answer is marked, since a login script may print too.
_SCRIPT = f"""
echo
echo "@system $(uname -sm)"
echo "@network $(cat {_BOOT}) $(readlink /proc/self/ns/net)"
echo "@cpus $(getconf _NPROCESSORS_ONLN)"
echo "@mem $(grep MemTotal /proc/meminfo)"
echo "@cgroups $(ls /sys/fs/cgroup/cgroup.controllers)"
echo "@python $(ls /usr/bin/python3)"
echo "@user $(id -un)"
echo "@ids $(id -u) $(id -g)"
echo "@groups $(id -Gn)"
echo "@sudo $(command -v sudo >/dev/null && (sudo -n true && echo free || echo password))"
echo "@connection $SSH_CONNECTION"
echo "@addresses $(hostname -I)"
echo "@projects" $(ls {HOST_FOLDER})
echo "@listening" $(awk '$4 == "0A" {{print $2}}' /proc/net/tcp /proc/net/tcp6)
echo "@reserved" $(grep -H ^ports= {HOST_FOLDER}/*/firewall)
echo "@subnets" $(grep -H ^subnet= {HOST_FOLDER}/*/firewall)
echo "@routes" $(ip -4 route | cut -d ' ' -f 1)
echo "@rate_limits" $(ls /proc/net/xt_recent /proc/net/ipt_hashlimit | grep -v :$)
echo "@holds" $(cat /proc/[0-9]*/cmdline | grep -aoe '{HOLD_PATTERN}')
echo "@gpu_signs" $({DETECT_SCRIPT})
echo @report
{nvidia_smi.QUERY}
"""


@dataclass(frozen=True)
class HostSurvey:
    facts: HostFacts
    identity: str
    """An id that is the same under any of the host's names."""
    why_no_gpus: str
    has_unusable_gpus: bool
    """Whether the host has NVIDIA GPUs that `nvidia-smi` does not show."""
    architecture: str
    user: str
    ids: tuple[int, int]
    needs_password: bool
    """Whether sudo asks for a password."""
    in_docker_group: bool
    client: str
    """This machine's address, as the host sees it."""
    projects: dict[str, Ranges]
    """The Compose projects of the clusters that are installed on the host, with their ports."""
    listening: Ranges
    task_subnets: dict[str, IPv4Network]
    """The subnets of those clusters' bridged tasks."""
    holds: str = ""
    """The arguments with which the host's running agents show their cards."""

    def used_by_others(self, project: str) -> Ranges:
        """Returns the ports that other programs listen on, or that other clusters have."""
        ours = self.projects.get(project, Ranges())
        ports = (port for first, last in self.listening.spans for port in range(first, last + 1))
        theirs = (
            span for name, each in self.projects.items() if name != project for span in each.spans
        )
        return Ranges.merged([*((port, port) for port in ports if port not in ours), *theirs])

    def facts_for(self, project: str, cluster: str | None = None) -> HostFacts:
        """Returns the facts for planning a cluster, which may keep its ports, subnet and cards.

        `cluster` is its name, on a host whose cards other clusters may want too.
        """
        nvidia = self.facts.nvidia
        if nvidia and cluster:
            nvidia = with_holders(nvidia, self.holds, project, cluster, self.user)
        return replace(
            self.facts,
            nvidia=nvidia,
            taken_ports=self.used_by_others(project),
            task_subnet=self.task_subnets.get(project),
        )


def connect(login: Login, reporter: Reporter | None = None) -> "Connection":
    from meslab.drivers.hosts.connection import Connection

    return Connection(login, reporter)


def survey_host(
    login: Login, address: str | None = None, reporter: Reporter | None = None
) -> HostSurvey:
    with closing(connect(login, reporter)) as connection:
        return survey(connection, address)


def survey(connection: "Connection", address: str | None = None) -> HostSurvey:
    output = connection.run(["sh", "-c", "sh -s 2>/dev/null"], _SCRIPT).output
    marked, _, report = output.partition("\n@report\n")
    answers = {key: text.split() for key, text in re.findall(r"^@(\w+)(.*)$", marked, re.M)}
    name = connection.login.name
    _check_usable(name, answers, output)
    # Any user sees that iptables has a rate limit, as `ufw limit` makes, though not on which port.
    connection.log.note_limit(bool(answers["rate_limits"]))
    listening = Ranges.merged((int(each[-4:], 16),) * 2 for each in answers["listening"])
    reserved = dict(re.findall(r"([^/]+)/firewall:ports=([^/]*)", " ".join(answers["reserved"])))
    nvidia = _with_uvm(nvidia_smi.read_cards(report, "request", ()))
    subnets = re.findall(r"([^/]+)/firewall:subnet=([\d./]+)", " ".join(answers["subnets"]))
    routes = tuple(IPv4Network(each) for each in answers["routes"] if each[0].isdigit())
    facts = HostFacts(
        cpus=int(answers["cpus"][0]),
        mem=int(answers["mem"][1]) // 1024,
        disk=None,
        privileged=True,
        nvidia=nvidia,
        cgroup_version=2 if answers["cgroups"] else 1,
        address=_address(name, answers, address),
        taken_ports=listening,
        routes=routes,
    )
    uid, gid = map(int, answers["ids"])
    return HostSurvey(
        facts=facts,
        why_no_gpus="" if nvidia else _why_no_gpus(name, answers["gpu_signs"], report),
        identity=" ".join(answers["network"]),
        has_unusable_gpus=bool(answers["gpu_signs"]) and not nvidia,
        architecture=answers["system"][1],
        user=answers["user"][0],
        ids=(uid, gid),
        needs_password=bool(uid) and answers["sudo"] == ["password"],
        in_docker_group="docker" in answers["groups"],
        client=answers["connection"][0] if answers["connection"] else "",
        projects={each: _spans(reserved.get(each, "")) for each in answers["projects"]},
        listening=listening,
        task_subnets={project: IPv4Network(subnet) for project, subnet in subnets},
        holds=" ".join(answers["holds"]),
    )


def _spans(text: str) -> Ranges:
    return Ranges.merged((int(a), int(b or a)) for a, b in re.findall(r"(\d+)(?:-(\d+))?", text))


def _check_usable(name: str, answers: dict[str, list[str]], output: str) -> None:
    if answers.get("system", [])[:1] != ["Linux"] or "gpu_signs" not in answers:
        what = " ".join(answers.get("system") or output.split())[:300]
        raise InputError(f"{name} is not a Linux host with a shell. Its answer was: {what}")
    if answers["network"] == _local_network():
        raise InputError(f"{name} is this machine.", "Use the docker driver instead.")
    if not answers["python"]:
        raise InputError(f"{name} has no Python, which Ansible needs.", "Install python3 there.")
    if answers["ids"][0] != "0" and not answers["sudo"]:
        raise InputError(f"{name} has no sudo.", "Install sudo there, or log in as root.")


def _local_network() -> list[str]:
    with suppress(OSError):
        return [Path(_BOOT).read_text().strip(), os.readlink("/proc/self/ns/net")]
    return []


def _address(name: str, answers: dict[str, list[str]], given: str | None) -> str:
    """Returns the host's address in the cluster: `given`, or else the one that SSH reached."""
    reached = [each.removeprefix("::ffff:") for each in answers["connection"][2:3]]
    usable = [
        a for a in (*reached, *answers["addresses"]) if ":" not in a and not a.startswith("127.")
    ]
    if given and given not in usable:
        raise InputError(
            f"{name} does not have the address {given}.", f"Its addresses are {', '.join(usable)}."
        )
    if not usable:
        raise InputError(f"{name} has no IPv4 address, which Mesos needs.")
    return given or usable[0]


def _with_uvm(nvidia: Nvidia | None) -> Nvidia | None:
    """Adds /dev/nvidia-uvm, which appears at CUDA's first use or when the playbook loads it."""
    if not nvidia or {_UVM, "/dev/dxg"} & set(nvidia.control_devices):
        return nvidia
    return replace(nvidia, control_devices=(*nvidia.control_devices, _UVM, f"{_UVM}-tools"))


def _why_no_gpus(name: str, gpu_signs: list[str], report: str) -> str:
    if "driver" in gpu_signs and "version mismatch" not in report:
        message = " ".join(word for word in report.split() if not word.startswith("/dev/"))
        return f"{name} has NVIDIA's driver, but `nvidia-smi` there says: {message[-300:]}"
    return re.sub("[Tt]he engine's host", name, explain_missing_gpus(gpu_signs, [report]))
