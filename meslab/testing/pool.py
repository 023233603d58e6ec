"""Starts, caches and removes the clusters of one pytest process."""

import itertools
import os
import secrets
from concurrent.futures import ThreadPoolExecutor

from meslab.api.cluster import Cluster
from meslab.api.up import start_cluster
from meslab.base.reporter import Reporter
from meslab.lifecycle.down import remove_private_cluster
from meslab.lifecycle.reaper import Reaper
from meslab.spec.model import Spec
from meslab.testing.shared import SharedCluster

_MAX_SHARED = 4


class Pool:
    def __init__(self, reporter: Reporter) -> None:
        self.prefix = f"pytest-{os.getpid()}-{secrets.token_hex(2)}"
        self._reporter, self._serial = reporter, itertools.count(1)
        # Under xdist, a worker outlives the pytest that the user kills by several seconds.
        self._reaper = Reaper(watches_parent="PYTEST_XDIST_WORKER" in os.environ)
        self._names: set[str] = set()
        self._by_spec: dict[str, SharedCluster] = {}

    def start(self, spec: Spec) -> Cluster:
        name = f"{self.prefix}-{next(self._serial)}"
        self._reaper.watch(name)
        self._names.add(name)
        spec = spec.model_copy(update={"name": name})
        try:
            return start_cluster(spec, self._reporter, retain=False)
        except Exception:
            self.forget(name)  # `up` has rolled back, and `down` would delete the saved logs
            raise

    def shared(self, spec: Spec) -> SharedCluster:
        """Returns the cluster for a spec. A full cache removes the least recently used cluster."""
        key = spec.model_dump_json()
        if not (cluster := self._by_spec.pop(key, None)):
            if len(self._by_spec) >= _MAX_SHARED:
                self.remove(next(iter(self._by_spec.values())).name)
            cluster = SharedCluster(self.start(spec)._record, self._reporter)
        self._by_spec[key] = cluster
        return cluster

    def release_cards(self, keep: Cluster | None) -> None:
        """Removes the shared clusters that hold physical GPUs, which a new cluster may need."""
        for cluster in list(self._by_spec.values()):
            if cluster is not keep and any(node.cards for node in cluster._record.plan.agents):
                self.remove(cluster.name)

    def remove(self, name: str) -> None:
        if name in self._names:
            remove_private_cluster(name, self._reporter)
            self.forget(name)

    def forget(self, name: str) -> None:
        self._names.discard(name)
        self._by_spec = {key: each for key, each in self._by_spec.items() if each.name != name}
        self._reaper.unwatch(name)

    def close(self) -> None:
        try:
            with ThreadPoolExecutor() as threads:
                list(threads.map(self.remove, list(self._names)))
        finally:
            self._reaper.close()
