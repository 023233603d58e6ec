"""Installs a plan on hosts and starts its nodes, for the ssh and ec2 drivers."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from meslab.base.errors import DeclinedError, InputError, MeslabError
from meslab.base.files import write_private
from meslab.base.parallel import parallel_map
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.drivers.engine.containers import check_containers, container_of, image_of
from meslab.drivers.hosts.driver import HostedDriver
from meslab.drivers.hosts.firewall import HostFirewall
from meslab.drivers.hosts.hosts_file import KnownHost
from meslab.drivers.hosts.inventory import inventory_of, inventory_text
from meslab.drivers.hosts.login import Login
from meslab.drivers.hosts.survey import HostSurvey, connect
from meslab.drivers.scripts import ScriptOutcome, parse_outcome, wrap_script
from meslab.plan.model import Plan, PlannedNode
from meslab.plan.ports import daemon_ports, task_ports
from meslab.spec.model import Spec

if TYPE_CHECKING:
    from meslab.drivers.hosts.connection import Connection

Surveys = dict[Login, HostSurvey]

_PASSWORD_TRIES = 3
_SUDO = ["sudo", "--stdin", "--prompt=", "--reset-timestamp"]


class InstallingDriver(HostedDriver):
    def __init__(self, cluster: str, reporter: Reporter | None = None) -> None:
        super().__init__(cluster, reporter)
        self._surveys: Surveys = {}
        self._sudo = Sudo()
        self._may_join_docker: set[str] = set()

    @abstractmethod
    def _survey(self, spec: Spec) -> Surveys:
        """Logs in to the cluster's hosts once, and returns what they have."""

    def _reachable_surveys(self, spec: Spec) -> Surveys:
        """Returns the surveys of the hosts that can be logged in to while a plan is made."""
        return self._survey(spec)

    def _variables(self, found: HostSurvey) -> Json:
        """Returns the host's inventory variables that do not come from the plan."""
        nvidia = found.facts.nvidia
        return {
            **({} if found.ids[0] else {"ansible_become": False}),
            **({"engine_user": found.user} if _must_join_docker(found) else {}),
            **({"meslab_nvidia_driver": nvidia.driver_version} if nvidia else {}),
        }

    def check(self, spec: Spec, plan: Plan) -> None:
        check_containers(plan)
        for login, found in self._reachable_surveys(spec).items():
            offered = task_ports(Plan(tuple(plan.on(login.name))))
            if used := offered & found.used_by_others(self._labels.network):
                raise InputError(
                    f"Tasks would be offered the ports {used}, which are in use on {login.name}.",
                    "Leave these ports out of 'resources', since the firewall would block them.",
                )

    def run_script(self, spec: Spec, host: str | None, script: bytes) -> ScriptOutcome | None:
        for login in (each for each in self._reachable_surveys(spec) if each.name == host):
            with closing(connect(login, self.reporter)) as connection:
                return parse_outcome(connection.run(["sh", "-s"], wrap_script(script)).output)
        return None

    def inventory(self, spec: Spec, plan: Plan) -> str:
        return self._inventory(spec, plan, running={})

    def _inventory(self, spec: Spec, plan: Plan, running: Mapping[str, Json]) -> str:
        """Returns the inventory, with which the playbook leaves these containers as they are."""
        found = self._survey(spec)
        variables = {login.name: self._variables(each) for login, each in found.items()}
        for host, extras in variables.items():
            if names := [node.name for node in plan.on(host) if node.name in running]:
                extras["nodes_kept"] = names
        images = {name: each["Image"] for name, each in running.items()}
        lacking = self._on_firewalls(plan, HostFirewall.agents_without_group) if running else {}
        kept = [name for names in lacking.values() for name in names or () if name in running]
        return inventory_text(
            inventory_of(plan, self._labels, list(found), variables, images, kept)
        )

    def start(self, spec: Spec, plan: Plan, nodes: Sequence[PlannedNode]) -> None:
        if not (self._is_installed(plan) and self._repair_firewalls(plan) and self._restart(nodes)):
            wanted = {node.name for node in nodes}
            others = [node for node in plan.nodes if node.name not in wanted]
            running = self.running() if others else set()
            self._install(spec, plan, wanted)  # which starts every node
            self.stop([node for node in others if node.name not in running])
        self._tunnels.ensure()

    def reconnect(self, spec: Spec, plan: Plan) -> None:
        # The plan is not installed after an `up` that was cut short, or after an upgrade.
        if not (self._is_installed(plan) and self._repair_firewalls(plan)):
            self._install(spec, plan)
        self._tunnels.ensure()

    def _repair_firewalls(self, plan: Plan) -> bool:
        """Restores the rules on the hosts that answer. Returns False if that takes the playbook."""
        results = self._on_firewalls(plan, HostFirewall.repair)
        for host, result in results.items():
            if result and result[0]:
                self.reporter.warn(f"restoring the cluster's firewall on {host}, where {result[0]}")
        return all(is_intact for _, is_intact in filter(None, results.values()))

    def _is_installed(self, plan: Plan) -> bool:
        return self._record.applied == _digest(plan)

    def _restart(self, nodes: Sequence[PlannedNode]) -> bool:
        """Starts the nodes' existing containers. Returns False if they are outdated, or fail."""
        existing = self._containers(stopped_too=True)
        if any(existing.get(node.name, {}).get("Image") != image_of(node) for node in nodes):
            return False
        if any(container_of(node).files for node in nodes):  # which the user may have edited
            return False

        def restart(node: PlannedNode) -> None:
            with self._engines.of(str(node.host)) as engine:
                engine.api.start(self._labels.name(node.name))

        try:
            parallel_map(nodes, restart)
        except MeslabError:
            return False
        return True

    def _install(self, spec: Spec, plan: Plan, starting: Collection[str] = ()) -> None:
        from meslab.drivers.hosts.playbook import set_up

        found = {login: each for login, each in self._survey(spec).items() if plan.on(login.name)}
        self._ask_permission(found)
        hosts = [_known_host(login, each, plan.on(login.name)) for login, each in found.items()]
        # A host that the plan has dropped stays on record until `leave_unused_hosts`.
        unused = (host for name, host in self._hosts.items() if not plan.on(name))
        hosts += [replace(host, ports=[], task_ports=[]) for host in unused]
        alive = self._containers() if any(n.name not in starting for n in plan.nodes) else {}
        running = {name: each for name, each in alive.items() if name not in starting}
        inventory = self._inventory(spec, plan, running)
        record = replace(self._record, hosts=hosts, applied="")
        self._hosts_file.write(record)
        if plan.login:
            self._hosts_file.auth_marker.touch()
        file = self._hosts_file.folder / "inventory.yaml"
        write_private(file, inventory.encode())
        set_up(file, list(found), self._sudo.passwords, self.reporter)
        self._hosts_file.write(replace(record, applied=_digest(plan)))
        if self._may_join_docker:
            self._tunnels.stop()  # its SSH sessions do not have the group docker yet
        self._tunnels.stop_if_outdated()
        self._announce_addresses(plan, [node for node in plan.agents if node.name in running])

    def _ask_sudo_passwords(self, found: Surveys) -> None:
        for login, each in found.items():
            if each.needs_password and login.name not in self._sudo.passwords:
                with closing(connect(login, self.reporter)) as connection:
                    self._sudo.ask_password(connection, each, self.reporter)

    def _ask_permission(self, found: Surveys) -> None:
        """Asks for sudo passwords and consent to join the group docker, before any host changes."""
        self._ask_sudo_passwords(found)
        for login, each in found.items():
            if _must_join_docker(each) and login.name not in self._may_join_docker:
                need = f"meslab needs {each.user} in the group docker on {login.name}"
                if not self.reporter.confirm(
                    f"So that later commands ask for no password, {need}, which is equivalent to "
                    "root. `down` undoes that. Add the user?"
                ):
                    raise DeclinedError(f"{need}.", "Add the user yourself, or pass --yes.")
                self._may_join_docker.add(login.name)


class Sudo:
    """Runs commands as root on the hosts. Passwords are never written to disk."""

    def __init__(self) -> None:
        self.passwords: dict[str, str] = {}

    def ask_password(self, connection: "Connection", found: HostSurvey, reporter: Reporter) -> None:
        name = connection.login.name
        last = next(reversed(self.passwords.values()), "")
        for _ in range(_PASSWORD_TRIES):
            hint = " (Enter for the same as before)" if last else ""
            typed = reporter.password(f"sudo's password for {found.user} on {name}{hint}")
            if typed is None:
                raise MeslabError(
                    f"sudo on {name} needs a password, and there is no terminal to ask at.",
                    f"Run `meslab` in a terminal, or give {found.user} sudo without a password.",
                )
            outcome = connection.run([*_SUDO, "true"], f"{typed or last}\n")
            if not outcome.exit_code:
                self.passwords[name] = typed or last
                return
            if "sudoers" in outcome.output or "not allowed" in outcome.output:
                break
            reporter.note("That password was refused.")
        raise MeslabError(
            f"sudo on {name} refuses {found.user}: {' '.join(outcome.output.split())}",
            "meslab needs root there, for the engine and the firewall.",
        )

    def run(self, connection: "Connection", found: HostSurvey, words: Sequence[str]) -> str:
        password = self.passwords.get(connection.login.name)
        prefix = [] if not found.ids[0] else ["sudo", "-n"] if password is None else _SUDO
        return connection.output_of([*prefix, *words], f"{password}\n" if password else "")


def _must_join_docker(found: HostSurvey) -> bool:
    return found.needs_password and not found.in_docker_group


def _known_host(login: Login, found: HostSurvey, nodes: Sequence[PlannedNode]) -> KnownHost:
    ports = [port for node in nodes for port in daemon_ports(node)]
    spans = list(task_ports(Plan(tuple(nodes))).spans)
    return KnownHost(login, str(found.facts.address), found.ids, found.client, ports, spans)


def _digest(plan: Plan) -> str:
    files = (Path(each) for node in plan.nodes for each in container_of(node).files.values())
    stamps = [file.exists() and file.stat().st_mtime_ns for file in files]
    described = json.dumps([plan.to_json(), image_of(plan.master), stamps], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()
