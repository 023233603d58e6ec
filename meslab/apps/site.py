"""A cluster, as the commands for apps see it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from meslab.clients.marathon import Marathon
from meslab.drivers.base import Driver
from meslab.errors import RESTART, MeslabError
from meslab.jobs.fleet import Fleet
from meslab.plan.model import Plan


@dataclass(frozen=True)
class Site:
    plan: Plan
    driver: Driver
    marathon: Marathon
    fleet: Fleet


@contextmanager
def site_of(plan: Plan, driver: Driver) -> Iterator[Site]:
    if not plan.marathon:
        raise MeslabError(
            f"The cluster {driver.cluster!r} has no Marathon.",
            "Start one on the docker driver, without --no-marathon. `meslab run` needs none.",
        )
    if plan.marathon.name not in driver.running():
        raise MeslabError("Marathon is not running.", RESTART)
    with (
        closing(Marathon(driver.url(plan.marathon.address))) as marathon,
        closing(Fleet(plan, driver)) as fleet,
    ):
        yield Site(plan, driver, marathon, fleet)
