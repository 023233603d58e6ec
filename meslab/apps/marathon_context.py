"""Opens the clients that the app commands need: Marathon, the master and the agents."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from meslab.base.errors import RESTART_HINT, MeslabError
from meslab.clients.marathon import Marathon
from meslab.drivers.interface import Driver
from meslab.jobs.agents import ClusterAgents
from meslab.plan.model import Plan


@dataclass(frozen=True)
class MarathonContext:
    plan: Plan
    driver: Driver
    marathon: Marathon
    agents: ClusterAgents


@contextmanager
def marathon_context(plan: Plan, driver: Driver) -> Iterator[MarathonContext]:
    if not plan.marathon:
        raise MeslabError(
            f"The cluster {driver.cluster!r} has no Marathon.",
            "Start a cluster on the docker driver, without --no-marathon. "
            "`meslab run` works without Marathon.",
        )
    if plan.marathon.name not in driver.running():
        raise MeslabError("Marathon is not running.", RESTART_HINT)
    with (
        closing(Marathon(driver.url(plan.marathon.address), login=plan.login)) as marathon,
        closing(ClusterAgents(plan, driver)) as agents,
    ):
        yield MarathonContext(plan, driver, marathon, agents)
