"""Creates, starts and removes a cluster's containers, volumes and network."""

import io
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from docker.errors import APIError, NotFound

from meslab.base.errors import MeslabError
from meslab.base.login import LOGIN_FILE
from meslab.base.recordio import Json
from meslab.drivers.engine.archives import archive_of
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.containers import SETTINGS, container_of, settings_for
from meslab.drivers.engine.labels import CLUSTER, NODE, Labels, as_filter, home_label
from meslab.drivers.engine.network import addresses_of, ensure_network, remove_networks
from meslab.drivers.engine.oneshot_container import run_once
from meslab.drivers.engine.streams import output_of
from meslab.drivers.interface import GRACE
from meslab.plan.container import TOOLS_FOLDER
from meslab.plan.flag_files import FLAGS_FOLDER
from meslab.plan.model import Plan, PlannedNode
from meslab.plan.web_guard import GUARD_SOURCE
from meslab.spec.values import TRUE_VALUES

_AT_ONCE = 16
_CONFLICT = 409

_T = TypeVar("_T")
_R = TypeVar("_R")


def labelled_clusters(engine: Engine) -> set[str]:
    """Returns the names of this user's clusters that have a container, network or volume."""
    with engine.translating_errors():
        ours = as_filter(home_label())
        found = [
            *engine.api.containers(all=True, filters=ours),
            *engine.api.networks(filters=ours),
            *(engine.api.volumes(ours)["Volumes"] or []),
        ]
    return {each["Labels"][CLUSTER] for each in found}


class NodeContainers:
    def __init__(self, engine: Engine, labels: Labels) -> None:
        self._engine, self._api, self._labels = engine, engine.api, labels

    def containers(self, stopped_too: bool = False) -> dict[str, Json]:
        alive = {} if stopped_too else {"status": ["running", "paused"]}  # and not "restarting"
        found = self._api.containers(all=True, filters=self._labels.filter | alive)
        return {each["Labels"][NODE]: each for each in found if NODE in each["Labels"]}

    def restart_count(self, node: PlannedNode) -> int:
        with suppress(NotFound):
            return int(self._api.inspect_container(self._labels.name(node.name))["RestartCount"])
        return 0

    def start(self, plan: Plan, nodes: Sequence[PlannedNode]) -> None:
        volumes = {self._labels.name(name) for node in nodes for name in container_of(node).volumes}
        _for_each(volumes, lambda name: self._api.create_volume(name, labels=self._labels.labels))
        existing = self.containers(stopped_too=True)
        assigned = addresses_of(existing, self._labels)
        [ips] = _for_each([plan], partial(ensure_network, self._engine, self._labels, assigned))

        locks, created = {node.name: threading.Lock() for node in nodes}, set()

        def create(node: PlannedNode) -> None:
            with locks[node.name]:
                if node.name not in created:
                    settings = settings_for(self._engine, self._labels, plan, node, ips)
                    old = existing.get(node.name)
                    if not old or not self._is_reusable(old, settings):
                        self._remove_container(settings["name"])
                        self._api.create_container(**settings)
                    created.add(node.name)

        def start(node: PlannedNode) -> None:
            name = self._labels.name(node.name)
            try:
                create(node)
                for other in nodes if node.role == "marathon" else ():
                    if other.name == GUARD_SOURCE:  # which fills the volume with Marathon's guard
                        create(other)
                if container_of(node).files or node.secrets:
                    self._api.put_archive(name, "/", _files_of(node))
                self._api.start(name)
            except APIError as error:
                problem = f"The engine cannot start {node.name}: {error.explanation}"
                raise MeslabError(problem) from error

        # Containers that are started together all finish late. The JVMs take the longest to be
        # ready, and Marathon pauses for a second if it finds no ZooKeeper.
        for roles in ["marathon"], ["zookeeper"], ["master", "agent"]:
            _for_each([node for node in nodes if node.role in roles], start)

    def _is_reusable(self, old: Json, settings: Json) -> bool:
        """Returns whether an old container can be started again, which would keep its log."""
        joined = old["NetworkSettings"]["Networks"].get(self._labels.network, {}).get("NetworkID")
        return bool(
            old["Labels"].get(SETTINGS) == settings["labels"][SETTINGS]
            and old["ImageID"] == self._api.inspect_image(settings["image"])["Id"]
            and joined == self._api.inspect_network(self._labels.network)["Id"]  # not recreated
        )

    def stop(self, nodes: Sequence[PlannedNode], gently: bool = False) -> None:
        def stop(node: PlannedNode) -> None:
            with suppress(NotFound):
                self._api.stop(self._labels.name(node.name), timeout=GRACE if gently else 0)

        _for_each(nodes, stop)

    def pause(self, node: PlannedNode, paused: bool) -> None:
        name = self._labels.name(node.name)
        if self._api.inspect_container(name)["State"]["Paused"] != paused:
            (self._api.pause if paused else self._api.unpause)(name)

    def cut_off(self, plan: Plan, agent: PlannedNode, cut: bool) -> None:
        """Blocks or restores an agent's routes to the masters, with compose/src/cut.c."""
        containers = self.containers(stopped_too=True)
        ips = addresses_of(containers, self._labels)
        masters = " ".join(ips[node.name] for node in plan.masters if node.name in ips)
        # This takes another container, since the agent may not be allowed to change routes.
        output = run_once(
            self._engine,
            containers[agent.name]["ImageID"],
            f"{TOOLS_FOLDER}/meslab-cut {'on' if cut else 'off'} {masters}",
            self._labels.labels,
            network_mode=f"container:{self._labels.name(agent.name)}",
            cap_add=["NET_ADMIN"],
        ).strip()
        if output != "done":
            raise MeslabError(f"The routes of {agent.name} cannot be changed: {output}")

    def restart_agent(self, agent: PlannedNode) -> bool:
        """Runs compose/scripts/restart-agent. Returns False if the container's image lacks it."""
        script = 'if [ -e "$1" ]; then "$1"; echo done; fi'
        container = self._labels.name(agent.name)
        return bool(output_of(self._engine, container, script, "/opt/meslab/restart-agent"))

    def discard(self, node: PlannedNode) -> None:
        self._remove_container(self._labels.name(node.name))
        with suppress(NotFound):
            self._api.remove_volume(self._labels.name(node.name))

    def remove(self) -> None:
        # A helper container that is removing itself may hold a volume for a moment longer.
        while found := self._api.containers(all=True, filters=self._labels.filter):
            _for_each([each["Id"] for each in found], self._remove_container)
        volumes = self._api.volumes(self._labels.filter)["Volumes"] or []
        _for_each([volume["Name"] for volume in volumes], self._api.remove_volume)
        remove_networks(self._engine, self._labels)

    def _remove_container(self, container: str) -> None:
        with suppress(NotFound):
            try:
                self._api.remove_container(container, force=True, v=True)
            except APIError as error:
                if error.status_code != _CONFLICT:
                    raise
                self._api.wait(container, timeout=self._api.timeout, condition="removed")


def _files_of(node: PlannedNode) -> io.BytesIO:
    contents = {path: secret.encode() for path, secret in (node.secrets or {}).items()}
    for path, source in container_of(node).files.items():
        try:
            contents[path] = Path(source).read_bytes()
        except OSError as error:
            problem = f"{node.name} needs {source}, which cannot be read: {error.strerror}."
            raise MeslabError(problem, "Restore the file.") from None
    # Marathon does not run as root, and has no tasks to hide its files from.
    private = [p for p in contents if p.startswith(FLAGS_FOLDER) and node.role != "marathon"]
    if node.flags.get("switch_user") in TRUE_VALUES:  # executors then read the login as other users
        private = [path for path in private if not path.endswith(f"/{LOGIN_FILE}")]
    return archive_of(contents, private)


def _for_each(items: Iterable[_T], function: Callable[[_T], _R]) -> list[_R]:
    """Works like `parallel_map`, but after an error or Ctrl-C it waits for the calls in progress.

    An engine carries out even an abandoned request, and a rollback would miss what that created.
    """
    # The pool does not wait for a thread that it was just starting when Ctrl-C came.
    pool, cancelled, started = ThreadPoolExecutor(_AT_ONCE), threading.Event(), []

    def tracked(item: _T) -> _R:
        started.append(done := threading.Event())
        try:
            if cancelled.is_set():
                raise CancelledError
            return function(item)
        finally:
            done.set()

    try:
        return list(pool.map(tracked, items))
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)
        for done in started:
            done.wait()
