"""Lists the jobs and the apps that wait."""

from collections.abc import Callable
from dataclasses import dataclass

from meslab.apps.marathon_context import marathon_context
from meslab.apps.overview import observe_apps
from meslab.drivers.interface import Driver
from meslab.jobs.records import DetachedJob
from meslab.plan.model import Plan

ListJobs = Callable[..., list[DetachedJob]]
"""`Cluster.jobs`."""


@dataclass(frozen=True)
class Waiter:
    kind: str
    """`job`, `app` or `pod`."""
    id: str
    state: str
    gpus: int
    """The GPUs of each task or instance."""
    reason: str | None
    user: str | None = None
    label: str | None = None


def waiting_jobs(list_jobs: ListJobs) -> list[Waiter]:
    """Returns the jobs that have not started, in the queue's order."""
    jobs = sorted(list_jobs(all=True, state=["queued", "waiting"]), key=lambda job: -job.priority)
    return [
        Waiter("job", job.id, job.state, job.gpus, job.reason, job.user, job.label) for job in jobs
    ]


def waiting_apps(plan: Plan, driver: Driver) -> list[Waiter]:
    """Returns Marathon's apps and pods that ask for GPUs and cannot be placed."""
    with marathon_context(plan, driver) as context:
        apps = [each.app for each in observe_apps(context).values()]
    return [
        Waiter(app.kind, app.id, app.state, app.gpus, f"{app.id} {app.reason}.")
        for app in apps
        if app.gpus and app.state == "waiting"
    ]
