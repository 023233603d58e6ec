"""Removes a cluster, even one whose state file is lost or damaged."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from meslab.base import home
from meslab.base.reporter import Reporter
from meslab.drivers.optional import RemoteHosts
from meslab.drivers.registry import all_drivers, open_as, open_driver
from meslab.lifecycle.jobs import stop_queue
from meslab.spec.drivers import REMOTE_DRIVERS
from meslab.state.store import DamagedStateError, Store, stored_names

if TYPE_CHECKING:
    from meslab.spec.model import Spec


def remove_cluster(name: str, reporter: Reporter, keeps_logs: bool = False) -> bool:
    """Removes the cluster's nodes, state and logs. Returns False if there was no such cluster."""
    store = Store(name)
    with store.lock(reporter):
        record = None
        with suppress(DamagedStateError):
            record = store.read()
        if record:
            drivers = [record.driver]
        else:
            drivers = [each.name for each in all_drivers() if name in each.clusters()]
        existed = bool(drivers) or name in stored_names()
        for driver in drivers:
            open_driver(driver, name, reporter).remove()
        stop_queue(name)
        store.delete()
        if not keeps_logs:
            store.remove_kept_logs()
    return existed


def remove_private_cluster(name: str, reporter: Reporter, keeps_logs: bool = False) -> None:
    """Removes a cluster whose name is never used again, and so its lock files too."""
    remove_cluster(name, reporter, keeps_logs)
    locks = home.state_folder() / "locks"
    for path in locks / name, *locks.glob(f".{name}.*"):
        path.unlink(missing_ok=True)


def remove_lost_cluster(spec: Spec, reporter: Reporter) -> bool:
    """Removes a cluster from the hosts or the account of the spec. Returns whether it was there."""
    drivers = (open_as(RemoteHosts, name, spec.name, reporter) for name in REMOTE_DRIVERS)
    with Store(spec.name).lock(reporter):
        return any(driver.remove_lost(spec) for driver in drivers)
