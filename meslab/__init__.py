"""A real Apache Mesos cluster with GPUs, in one command. Only what `__all__` names is public."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from meslab.apps.overview import App
    from meslab.apps.rules import check_definition
    from meslab.cluster import Cluster, connect
    from meslab.errors import InputError, MeslabError, MeslabWarning
    from meslab.jobs.job import RunResult
    from meslab.startup import up
    from meslab.status import Agent

__all__ = [
    "Agent",
    "App",
    "Cluster",
    "InputError",
    "MeslabError",
    "MeslabWarning",
    "RunResult",
    "check_definition",
    "connect",
    "up",
]

# Loaded on first use: every task's executor imports this package, and has no site-packages.
_MODULES = {
    "Agent": "status",
    "App": "apps.overview",
    "Cluster": "cluster",
    "InputError": "errors",
    "MeslabError": "errors",
    "MeslabWarning": "errors",
    "RunResult": "jobs.job",
    "check_definition": "apps.rules",
    "connect": "cluster",
    "up": "startup",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'meslab' has no attribute {name!r}")
        return getattr(importlib.import_module(f"meslab.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
