"""Removes a cluster, even one whose state file is lost or damaged."""

from __future__ import annotations

import warnings
from contextlib import suppress
from typing import TYPE_CHECKING

from meslab.base import home
from meslab.base.errors import DeclinedError, MeslabError, MeslabWarning
from meslab.base.reporter import Reporter
from meslab.base.wording import named
from meslab.drivers.optional import RemoteHosts
from meslab.drivers.registry import all_drivers, open_as, open_driver
from meslab.lifecycle.jobs import stop_queue
from meslab.spec.drivers import REMOTE_DRIVERS
from meslab.state.store import DamagedStateError, Store, stored_names

if TYPE_CHECKING:
    from meslab.spec.model import Spec


def what_down_ends(name: str) -> list[str]:
    """Returns a phrase for each kind of work that the cluster has, as far as it can be asked."""
    from meslab.lifecycle.faults import Faults
    from meslab.lifecycle.work import read_work, tasks_by_framework

    try:
        if not (record := Store(name).read()):
            return []
    except MeslabError:
        return []
    with warnings.catch_warnings():  # the removal itself reports the hosts that do not answer
        warnings.simplefilter("ignore", MeslabWarning)
        work = read_work(Faults(record, open_driver(record.driver, name)))
    kinds = {
        "the running job": [job.id for job in work.jobs if job.agents],
        "the waiting job": [job.id for job in work.jobs if not job.agents],
        "the app": work.apps,
        "the volume": [volume for agent in work.reserved for volume in work.volumes_on(agent)],
    }
    others = tasks_by_framework([task for task in work.tasks if not task.is_marathons])
    return [named(kind, names) for kind, names in kinds.items() if names] + others


def remove_cluster(
    name: str, reporter: Reporter, keeps_logs: bool = False, may_lose_results: bool = False
) -> bool:
    """Removes the cluster's nodes, state and logs. Returns False if there was no such cluster.

    Jobs' results on remote hosts are fetched first.
    """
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
        if set(drivers) & set(REMOTE_DRIVERS):
            _save_results(name, reporter, may_lose_results or reporter.agrees)
        for driver in drivers:
            open_driver(driver, name, reporter).remove()
        stop_queue(name)
        store.delete()
        if not keeps_logs:
            store.remove_kept_logs()
    return existed


def _save_results(name: str, reporter: Reporter, may_lose: bool) -> None:
    from meslab.lifecycle.results import fetch_results

    problems = fetch_results(name, reporter)
    if problems and not may_lose:
        raise DeclinedError(
            "\n".join([*problems, f"The cluster {name!r} was left as it is."]),
            "To remove the cluster and lose those results, give --yes.",
        )
    for problem in problems:
        reporter.warn(f"results are lost with the cluster. {problem}")


def remove_private_cluster(name: str, reporter: Reporter, keeps_logs: bool = False) -> None:
    """Removes a cluster whose name is never used again, and so its lock files too."""
    remove_cluster(name, reporter, keeps_logs, may_lose_results=True)
    locks = home.state_folder() / "locks"
    for path in locks / name, *locks.glob(f".{name}.*"):
        path.unlink(missing_ok=True)


def remove_lost_cluster(spec: Spec, reporter: Reporter) -> bool:
    """Removes a cluster from the hosts or the account of the spec. Returns whether it was there."""
    drivers = (open_as(RemoteHosts, name, spec.name, reporter) for name in REMOTE_DRIVERS)
    with Store(spec.name).lock(reporter):
        return any(driver.remove_lost(spec) for driver in drivers)
