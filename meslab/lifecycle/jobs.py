"""Keeps a cluster's job queue in step with its nodes. The queue's code is loaded only if needed."""

from meslab.base import home
from meslab.base.errors import MeslabError
from meslab.drivers.interface import Driver
from meslab.plan.model import Plan


def resume_queue(plan: Plan, driver: Driver) -> None:
    """Lets any queue go on with these nodes. They work without it, so a failure only warns."""
    if home.jobs_folder(driver.cluster).exists():
        from meslab.jobs.queue import JobQueue

        try:
            JobQueue(plan, driver, driver.reporter).resume()
        except (MeslabError, OSError) as error:
            driver.reporter.warn(f"the job queue was not resumed: {getattr(error, 'cause', error)}")


def stop_queue(cluster: str) -> None:
    """Stops the scheduler if it runs on this machine. On a host, it ends with its folder."""
    if home.queue_folder(cluster).exists():
        from meslab.jobs.connection import stop_scheduler

        stop_scheduler(cluster)
