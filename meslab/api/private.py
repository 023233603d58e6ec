"""Clusters that belong to one process, for `meslab with` and `up(private=True)`."""

import secrets
from contextlib import ExitStack

from meslab.api.cluster import Cluster
from meslab.api.up import start_cluster
from meslab.base.errors import MeslabError
from meslab.base.reporter import Reporter
from meslab.lifecycle.down import remove_private_cluster
from meslab.lifecycle.reaper import Reaper
from meslab.spec.model import Spec
from meslab.state.store import Record, Store

_MAX_PREFIX = 39  # a name has up to 48 characters

_reapers: dict[str, Reaper] = {}
"""The reaper of each running cluster. One that was garbage collected would remove its cluster."""


class PrivateCluster(Cluster):
    def __init__(self, record: Record, reporter: Reporter) -> None:
        super().__init__(record, reporter, created=True)

    def watch_command(self, pid: int) -> None:
        """Tells the reaper to kill this child process too, if meslab is killed."""
        _reapers[self.name].watch_command(self.name, pid)

    def down(self, *, yes: bool = False) -> None:
        _remove(self.name, self._reporter)


def start_private_cluster(
    spec: Spec, prefix: str | None, reporter: Reporter, retain: bool
) -> PrivateCluster:
    name = f"{(prefix or 'with')[:_MAX_PREFIX]}-{secrets.token_hex(4)}"
    _reapers[name] = Reaper()
    _reapers[name].watch(name)
    try:
        started = start_cluster(spec.model_copy(update={"name": name}), reporter, retain)
    except BaseException as error:
        if isinstance(error, MeslabError) and retain:
            _reapers[name].unwatch(name)
            _reapers.pop(name).close()
        else:  # the message of an error may point to the logs
            keeps_logs = isinstance(error, MeslabError) and Store(name).kept_logs.exists()
            _remove(name, reporter, keeps_logs)
        raise
    return PrivateCluster(started._record, reporter)


def _remove(name: str, reporter: Reporter, keeps_logs: bool = False) -> None:
    """Removes the cluster. If that fails or is interrupted, the reaper tries again."""
    with ExitStack() as stack:
        if reaper := _reapers.pop(name, None):
            stack.callback(reaper.close)
        remove_private_cluster(name, reporter, keeps_logs)
        if reaper:
            reaper.unwatch(name)
