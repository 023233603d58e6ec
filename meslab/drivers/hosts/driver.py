"""Operates a cluster's nodes on hosts that are already set up, for the ssh and ec2 drivers."""

import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from docker.errors import NotFound

from meslab.base import home
from meslab.base.errors import RESTART_HINT, DriverDownError, MeslabError
from meslab.base.files import locked
from meslab.base.parallel import parallel_map
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.containers import container_of
from meslab.drivers.engine.labels import Labels
from meslab.drivers.engine.nodes import NodeContainers
from meslab.drivers.engine.streams import execute, output_of
from meslab.drivers.engine.task_command import (
    compatible_with_old_agents,
    folders_of,
    task_command_on_host,
)
from meslab.drivers.engine.task_images import agents_to_load, caching_agents
from meslab.drivers.hosts.engines import Engines
from meslab.drivers.hosts.firewall import HostFirewall
from meslab.drivers.hosts.folder_copies import FolderCopies
from meslab.drivers.hosts.hosts_file import HostsRecord, KnownHost, recorded_clusters
from meslab.drivers.hosts.login import Login
from meslab.drivers.hosts.survey import HOST_FOLDER
from meslab.drivers.hosts.task_images import load_on_host
from meslab.drivers.hosts.tunnel_process import TunnelProcess
from meslab.drivers.interface import Command, Driver, Fault, Streams, TaskCommand
from meslab.drivers.optional import FirewallStatus, RemoteHosts
from meslab.plan.container import SHARED_FOLDER
from meslab.plan.model import Plan, PlannedNode

# Signals the agent daemon. On an older node image it has no pid file, and is the child of the
# container's first process. The brackets keep the pattern from matching itself.
_SIGNAL_AGENT = """
if [ -e /run/meslab/agent.pid ]; then kill -s "$1" "$(cat /run/meslab/agent.pid)"; exit; fi
for file in $(grep -lzs '^--work_dir[=]' /proc/[0-9]*/cmdline); do
  process=${file%/*}
  ! grep -q '^PPid:[[:space:]]*1$' "$process/status" || kill -s "$1" "${process##*/}"
done
"""
# The engine writes /etc/hosts anew at each start, so the node's entrypoint reads the shared file.
_SET_ADDRESSES = f"""
new=$(mktemp {SHARED_FOLDER}/hosts.XXXXXX)
printf '%s\\n' "$@" >"$new"
all=$(awk 'NR == FNR {{ known[$2]; print; next }} !($2 in known)' "$new" /etc/hosts)
mv "$new" {SHARED_FOLDER}/hosts
printf '%s\\n' "$all" >/etc/hosts
"""

_T = TypeVar("_T")


class HostedDriver(Driver, RemoteHosts):
    can_be_unreachable = True

    def __init__(self, cluster: str, reporter: Reporter | None = None) -> None:
        super().__init__(cluster, reporter)
        self._tunnels = TunnelProcess(cluster)
        self._hosts_file = self._tunnels.hosts_file
        self._engines = Engines(self._tunnels)
        self._warned: set[str] = set()

    @classmethod
    def clusters(cls) -> set[str]:
        return recorded_clusters(cls.name)

    def _on_no_answer(self, error: DriverDownError) -> None:
        """Raises `error` when no host answers. An override may return if it knows no node runs."""
        raise error

    def _new_record(self) -> HostsRecord:
        return HostsRecord(self.name)

    def _forget(self) -> None:
        self._tunnels.stop()
        self._hosts_file.delete()

    @property
    def _record(self) -> HostsRecord:
        return self._hosts_file.read() or self._new_record()

    @property
    def _labels(self) -> Labels:
        return Labels(self.cluster, self._record.owner)

    @property
    def _hosts(self) -> dict[str, KnownHost]:
        return {host.login.name: host for host in self._record.hosts}

    def running(self) -> set[str]:
        errors: dict[str, DriverDownError] = {}

        def on(host: str) -> set[str]:
            try:
                with self._engines.of(host) as engine:
                    return set(NodeContainers(engine, self._labels).containers())
            except DriverDownError as error:
                errors[host] = error
                return set()

        found = parallel_map(hosts := self._hosts, on)
        if hosts and len(errors) == len(hosts):
            self._on_no_answer(errors[next(iter(hosts))])
        else:
            for host in errors.keys() - self._warned:
                self._warned.add(host)
                self.reporter.warn(f"{errors[host].cause} The nodes on {host} count as stopped.")
        return set().union(*found)

    def _containers(self, stopped_too: bool = False) -> dict[str, Json]:
        """Returns the nodes' containers on the hosts that answer."""
        found = self._on_each_host(
            lambda host, engine: NodeContainers(engine, self._labels).containers(stopped_too)
        )
        return {name: each for nodes in found.values() for name, each in (nodes or {}).items()}

    def firewalls(self, plan: Plan) -> dict[str, FirewallStatus | None]:
        return self._on_firewalls(plan, HostFirewall.status)

    def _on_firewalls(self, plan: Plan, act: Callable[[HostFirewall], _T]) -> dict[str, _T | None]:
        return self._on_each_host(
            lambda host, engine: act(HostFirewall(engine, self._labels, list(plan.on(host))))
        )

    def _on_each_host(self, act: Callable[[str, Engine], _T]) -> dict[str, _T | None]:
        """Returns the result of `act` by host, or None for a host that does not answer."""

        def on(host: str) -> _T | None:
            with suppress(DriverDownError), self._engines.of(host) as engine:
                return act(host, engine)
            return None

        return dict(zip(hosts := self._hosts, parallel_map(hosts, on), strict=True))

    def is_out_of_reach(self, node: PlannedNode) -> bool:
        with suppress(MeslabError), self._engines.of(str(node.host)) as engine:
            return not engine.api.ping()
        return node.host in self._hosts

    def stop(self, nodes: Sequence[PlannedNode], gently: bool = False) -> None:
        def on(host: str | None) -> None:
            with suppress(DriverDownError), self._engines.of(str(host)) as engine:
                NodeContainers(engine, self._labels).stop(
                    [node for node in nodes if node.host == host], gently
                )

        parallel_map({node.host for node in nodes}, on)

    def discard(self, node: PlannedNode) -> None:
        with suppress(DriverDownError), self._engines.of(str(node.host)) as engine:
            NodeContainers(engine, self._labels).discard(node)

    def leave_unused_hosts(self, plan: Plan) -> None:
        record = self._record
        if unused := [host for host in record.hosts if not plan.on(host.login.name)]:
            self._uninstall([host.login for host in unused])
            rest = [host for host in record.hosts if host not in unused]
            self._hosts_file.write(replace(record, hosts=rest))
            self._tunnels.ensure()

    def _uninstall(self, logins: list[Login]) -> None:
        """Does nothing. The ssh driver overrides this to clean the hosts that a cluster leaves."""

    def _announce_addresses(self, plan: Plan, agents: Sequence[PlannedNode]) -> None:
        """Tells running agents the addresses of the nodes that were added after their start."""
        lines = [f"{address} {name}" for name, address in plan.addresses.items()]

        def announce(agent: PlannedNode) -> None:
            try:
                with self._engines.of(str(agent.host)) as engine:
                    output_of(engine, self._labels.name(agent.name), _SET_ADDRESSES, *lines)
            except MeslabError as error:
                what = f"tasks on {agent.name} do not know the names of added nodes"
                self.reporter.warn(f"{what}: {error.cause}")

        parallel_map(agents, announce)

    def set_fault(self, plan: Plan, node: PlannedNode, fault: Fault, on: bool) -> None:
        with self._engines.of(str(node.host)) as engine:
            if fault == "paused":
                NodeContainers(engine, self._labels).pause(node, on)
            else:  # the agent shares its host's network with others, so the daemon alone is frozen
                output_of(
                    engine, self._labels.name(node.name), _SIGNAL_AGENT, "STOP" if on else "CONT"
                )

    def restart_agent(self, agent: PlannedNode) -> bool:
        with self._engines.of(str(agent.host)) as engine:
            return NodeContainers(engine, self._labels).restart_agent(agent)

    def log(self, node: PlannedNode, follow: bool = False) -> Iterator[bytes]:
        name = self._labels.name(node.name)
        try:
            with self._engines.of(str(node.host)) as engine, suppress(NotFound):
                yield from engine.api.logs(name, stream=True, follow=follow)
        except DriverDownError:
            if self._hosts:  # otherwise the cluster has been removed meanwhile
                raise

    def execute(self, node: PlannedNode, words: Sequence[str], streams: Streams) -> int:
        with self._engines.of(str(node.host)) as engine:
            return execute(engine, self._labels.name(node.name), words, streams)

    def url(self, address: tuple[str, int]) -> str:
        self._tunnels.ensure()
        return super().url(address)

    def host_address(self) -> str:
        return next((host.client for host in self._hosts.values()), "")

    def load_image(self, plan: Plan, image: str | Path) -> dict[str, str]:
        nodes = agents_to_load(plan, self.running())

        def on(host: str) -> dict[str, str]:
            on_host = Plan(tuple(node for node in nodes if node.host == host))
            agents = caching_agents(on_host, self.url)
            login, container = self._hosts[host].login, self._labels.name(on_host.nodes[0].name)
            with self._engines.of(host) as engine:
                return load_on_host(login, engine, container, agents, image, self.reporter)

        with locked(home.images_lock(self.cluster), self.reporter, "loading an image"):
            return parallel_map(dict.fromkeys(str(node.host) for node in nodes), on)[0]

    @contextmanager
    def task_command(self, plan: Plan, command: Command) -> Iterator[TaskCommand]:
        if not (host := self._hosts.get(str((plan.agents or plan.masters)[0].host))):
            raise MeslabError("The master is not running.", RESTART_HINT)
        command = compatible_with_old_agents(command, plan, self._containers, self.reporter)
        with ExitStack() as on_failure:
            sent = []
            for folder in folders_of(command):
                alive = self.running()
                agents = (node for node in plan.agents if node.name in alive)
                containers = {str(node.host): self._labels.name(node.name) for node in agents}
                option = "--mount" if folder in command.mounts else "--workdir"
                copies = self._copies(FolderCopies.new_record(containers, folder))
                on_failure.callback(copies.discard)
                copies.send(host.ids, option)
                sent.append(copies)
            paths = [each.path for each in sent]
            binds = container_of(plan.agents[0]).binds if plan.agents else []
            task_command = task_command_on_host(command, paths, binds, host.ids)
            on_failure.pop_all()
        yield replace(task_command, folders={each.name: each.to_json() for each in sent})

    def release_folder(self, folder: Json) -> None:
        self._copies(folder).fetch()

    def fetch_folder(self, folder: Json) -> None:
        self._copies(folder).fetch(keep=True)

    def _copies(self, record: Json) -> FolderCopies:
        return FolderCopies(self._engines, self._labels, record, self.reporter)

    def ssh_command(self, host: str) -> list[str]:
        if host not in self._hosts:
            raise MeslabError(f"meslab has no record of the host {host}.", "Run `meslab up`.")
        return ["ssh", *self._hosts[host].login.arguments]

    def open_session(self, host: str, script: str, *arguments: str) -> socket.socket:
        # A client that reconnects after `down` must not make the cluster's folder again.
        enter = '[ -d "$1" ] && cd && mkdir -p -m 700 -- "$2" && cd -- "$2" && shift 2'
        folders = f"{HOST_FOLDER}/{self._labels.network}", self._folder_on(host)
        words = ["sh", "-c", f"{enter} || exit; {script}", "sh", *folders, *arguments]
        return self._tunnels.open_session(host, words)

    def _folder_on(self, host: str) -> str:
        """Returns the cluster's folder below the login's home, which several hosts may share."""
        return f".local/state/meslab/queues/{self._labels.network}@{host.replace('/', '_')}"
