"""Keeps a cluster's job queue in step with its nodes. The queue's code is loaded only if needed."""

from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from meslab.base import home
from meslab.base.errors import MeslabError
from meslab.base.waiting import poll
from meslab.base.wording import listed
from meslab.clients.endpoint import Endpoint
from meslab.clients.master import QUEUE_FRAMEWORK, framework_names
from meslab.drivers.interface import Driver
from meslab.plan.model import Plan, PlannedNode
from meslab.spec.drivers import REMOTE_DRIVERS
from meslab.state.store import Store

_MAX_AGENT_WAIT = 5.0


class Interruption(NamedTuple):
    """What a pause of the queue has done to its jobs."""

    interrupted: Sequence[str] = ()
    """The jobs whose running tasks were ended."""
    never_started: Sequence[str] = ()
    """The jobs that ended without a start: foreground runs, and those that depended on another."""
    waiting: int = 0

    def sentences(self) -> list[str]:
        ended = [*self.interrupted, *self.never_started]
        applies = {
            f"Ended the running tasks of {listed(self.interrupted)}.": self.interrupted,
            f"{listed(self.never_started)} ended without having started.": self.never_started,
            f"While the cluster runs, `meslab retry {ended[0] if len(ended) == 1 else 'JOB'}` "
            "queues a job's ended tasks again.": ended,
        }
        return [sentence for sentence, jobs in applies.items() if jobs]


def pause_queue(plan: Plan, driver: Driver, agents: Sequence[str] | None) -> Interruption:
    """Ends the jobs' tasks on these agents, or on all, and launches none until the queue resumes.

    The nodes can stop without it, so a failure only warns.
    """
    if not home.jobs_folder(driver.cluster).exists():
        return Interruption()
    from meslab.jobs.queue import JobQueue

    queue, reporter = JobQueue(plan, driver, driver.reporter), driver.reporter
    try:
        running = (job for job in queue.unfinished() if job.agents)
        if ids := [job.id for job in running if agents is None or set(job.agents) & set(agents)]:
            reporter.note(f"Sending SIGTERM to {listed(ids)}, and waiting for the tasks to end.")
        return Interruption(**queue.pause(agents))
    except (MeslabError, OSError) as error:
        reporter.warn(f"running jobs end without SIGTERM: {getattr(error, 'cause', error)}")
        return Interruption()


def unpause_queue(plan: Plan, driver: Driver) -> None:
    """Lets the queue go on after a stop or a change has failed. Otherwise the next `up` does."""
    if home.jobs_folder(driver.cluster).exists():
        from meslab.jobs.queue import JobQueue

        with suppress(MeslabError, OSError):
            JobQueue(plan, driver, driver.reporter).unpause()


def resume_queue(plan: Plan, driver: Driver) -> None:
    """Lets any queue go on with these nodes. They work without it, so a failure only warns."""
    if home.jobs_folder(driver.cluster).exists():
        from meslab.jobs.queue import JobQueue

        try:
            JobQueue(plan, driver, driver.reporter).resume()
        except (MeslabError, OSError) as error:
            driver.reporter.warn(f"the job queue was not resumed: {getattr(error, 'cause', error)}")


def remove_idle_dispatchers(plan: Plan, driver: Driver, agent: PlannedNode) -> None:
    """Tears the queue's framework down if it has no job, and waits until the agent has followed.

    Call it before the agent falls silent. An agent that the master has dropped must not return with
    the executor of a removed framework: Mesos's master then aborts when it drops that agent again.
    """
    if not home.jobs_folder(driver.cluster).exists():
        return
    from meslab.jobs.queue import JobQueue

    queue = JobQueue(plan, driver, driver.reporter)
    endpoint = Endpoint(agent.name, driver.url(agent.address), _MAX_AGENT_WAIT, login=agent.login)

    def has_dispatcher() -> bool:
        return QUEUE_FRAMEWORK in framework_names(endpoint).values()

    with suppress(MeslabError, OSError), closing(endpoint):
        if has_dispatcher() and not queue.unfinished():
            queue.release()
            poll(lambda: not has_dispatcher(), _MAX_AGENT_WAIT, 0.02)


def start_queue_early(cluster: str) -> None:
    """Starts a local cluster's scheduler, so that it loads while the command with a job does.

    Any failure is left for that command to find and report.
    """
    from meslab.jobs.connection import start_scheduler

    with suppress(MeslabError, OSError):
        if (record := Store(cluster).read()) and record.driver not in REMOTE_DRIVERS:
            start_scheduler(cluster)


def stop_queue(cluster: str) -> None:
    """Stops the scheduler if it runs on this machine. On a host, it ends with its folder."""
    if home.queue_folder(cluster).exists():
        from meslab.jobs.connection import stop_scheduler

        stop_scheduler(cluster)
