"""A real Apache Mesos cluster with GPUs, in one command. Only what `__all__` names is public."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from meslab.api.cluster import Cluster, connect
    from meslab.api.nodes import Agent, Node
    from meslab.api.up import up
    from meslab.apps.check import check_definition
    from meslab.apps.overview import App
    from meslab.base.errors import InputError, MeslabError, MeslabWarning, WaitTimeout
    from meslab.base.waiting import wait_until
    from meslab.jobs.job import RunResult
    from meslab.jobs.records import DetachedJob, JobTask
    from meslab.state.tasks import Task

__all__ = [
    "Agent",
    "App",
    "Cluster",
    "DetachedJob",
    "InputError",
    "JobTask",
    "MeslabError",
    "MeslabWarning",
    "Node",
    "RunResult",
    "Task",
    "WaitTimeout",
    "check_definition",
    "connect",
    "up",
    "wait_until",
]

# Loaded on first use: every task's executor imports this package, and has no site-packages.
_MODULES = {
    "Agent": "api.nodes",
    "App": "apps.overview",
    "Cluster": "api.cluster",
    "DetachedJob": "jobs.records",
    "InputError": "base.errors",
    "JobTask": "jobs.records",
    "MeslabError": "base.errors",
    "MeslabWarning": "base.errors",
    "Node": "api.nodes",
    "RunResult": "jobs.job",
    "Task": "state.tasks",
    "WaitTimeout": "base.errors",
    "check_definition": "apps.check",
    "connect": "api.cluster",
    "up": "api.up",
    "wait_until": "base.waiting",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'meslab' has no attribute {name!r}")
        return getattr(importlib.import_module(f"meslab.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
