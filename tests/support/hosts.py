"""Hosts in the lab's namespaces, each with a real sshd. See tests/lab/host."""

import json
import os
import pwd
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import testinfra

from meslab.drivers.engine.node_image import default_base
from tests.support.cli import spawn
from tests.support.engine import CHECKOUT, unavailable

PASSWORD = "it's {{ bob's }} $pässword"
HOSTS = ["one", "two"]
OUR_ADDRESS = "10.99.0.1"
SSH_FOLDER = Path(pwd.getpwuid(os.getuid()).pw_dir, ".ssh")
CONFIG = """
Host one
  HostName 10.99.0.11
Host two
  HostName 10.99.0.12
Host outsider
  HostName 10.99.0.13
Host *
  User ada
"""


@dataclass
class LabHost:
    name: str
    address: str
    key: str
    process: subprocess.Popen

    def sh(self, script, **options):
        """As root, and not through meslab."""
        options = {"check": True, "capture_output": True, "text": True} | options
        return subprocess.run(["ssh", f"root@{self.name}", script], **options).stdout

    @property
    def infra(self):
        return testinfra.get_host(f"ssh://root@{self.name}")

    def traces(self):
        """All that a cluster may leave, other than images."""
        return self.sh(
            "docker ps -aq; docker volume ls -q; ls -d /etc/meslab 2>/dev/null;"
            "ls -d ~ada/.local/state/meslab 2>/dev/null;"
            "(iptables-save; ip6tables-save) 2>/dev/null | grep MESLAB; true"
        ).split()

    def network(self):
        """Its bridges, tunnels, routes and rules."""
        tables = "iptables -S; iptables -t nat -S; iptables -t mangle -S"
        links = "ip -brief link show type bridge; ip -brief link show type vxlan"
        return self.sh(f"({links}) | cut -d ' ' -f 1; ip route; {tables}").splitlines()

    def reaches(self, address, port):
        return self.infra.run(f"timeout 2 bash -c ': </dev/tcp/{address}/{port}'").rc == 0

    def iptables(self, words):
        """Changes or lists its rules without an SSH connection."""
        command = ["nsenter", f"--net=/run/netns/{self.name}", "iptables", *words.split()]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    @contextmanager
    def accepting_all(self):
        """As Tailscale does for its network: a chain ahead of all others in the table filter."""

        def run(*commands):
            self.sh("; ".join(f"{p} {c}" for p in ("iptables", "ip6tables") for c in commands))

        run("-N ts", "-A ts -j ACCEPT", "-I INPUT -j ts", "-I FORWARD -j ts")
        try:
            yield
        finally:
            run("-D INPUT -j ts", "-D FORWARD -j ts", "-F ts", "-X ts")

    @contextmanager
    def refusing(self, source="0.0.0.0/0"):
        """As a host that is off would, only without the wait."""
        rule = f"INPUT -s {source} -p tcp -j REJECT --reject-with tcp-reset"
        self.iptables(f"-I {rule}")
        try:
            yield
        finally:
            self.iptables(f"-D {rule}")


def firewall_finding(name, env=None):
    """Returns the status and the detail of doctor's check."""
    report = json.loads(spawn("doctor", "--name", name, "--json", env=env).communicate()[0])
    [found] = [each for each in report["checks"] if each["id"] == "firewall"]
    return found["status"], found["detail"]


@contextmanager
def lab_hosts():
    """`one` has Compose 5, `two` has Debian's Compose 1, and `outsider` has no engine."""
    plugin = shutil.which("docker-compose")
    if not all(map(os.path.exists, ["/usr/sbin/sshd", "/usr/bin/sudo", "/usr/bin/docker-compose"])):
        unavailable("hosts need Debian's openssh-server, sudo and docker-compose")
    # Only the lab sees this mount, so the user's own keys are neither used nor changed.
    SSH_FOLDER.mkdir(mode=0o700, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=700", "tmpfs", SSH_FOLDER], check=True)
    subprocess.run(
        ["ssh-keygen", "-qN", "", "-ted25519", "-f", SSH_FOLDER / "id_ed25519"], check=True
    )
    (SSH_FOLDER / "config").write_text("Include lab.conf\n")
    (SSH_FOLDER / "lab.conf").write_text(CONFIG)
    kinds = {
        "one": {"COMPOSE_PLUGIN": "" if plugin == "/usr/bin/docker-compose" else plugin},
        "two": {},
        "outsider": {"NO_ENGINE": "1"},
    }
    hosts = {name: _start(name, n, env) for n, (name, env) in enumerate(kinds.items(), 11)}
    try:
        (SSH_FOLDER / "known_hosts").write_text(
            "".join(f"{h.address} {h.key}" for h in hosts.values())
        )
        subprocess.run(["ssh-keygen", "-H"], check=True, capture_output=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(_furnish, [hosts["one"], hosts["two"]]))
        yield hosts
    finally:
        for host in hosts.values():
            host.process.kill()
            host.process.communicate()


def _start(name, number, env):
    key = (SSH_FOLDER / "id_ed25519.pub").read_text().strip()
    command = [CHECKOUT / "tests/lab/host", name, str(number), key]
    process = subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, text=True)
    host_key = process.stdout.readline()
    assert host_key.startswith("ssh-ed25519 ")
    return LabHost(name, f"10.99.0.{number}", host_key, process)


def _furnish(host):
    host.sh("chpasswd", input=f"bob:{PASSWORD}\n")
    for image in filter(None, [default_base(), os.environ.get("MESLAB_MARATHON_IMAGE")]):
        with subprocess.Popen(["docker", "save", image], stdout=subprocess.PIPE) as saved:
            host.sh("docker load", stdin=saved.stdout)
