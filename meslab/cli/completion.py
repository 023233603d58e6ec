"""Shell completion. It reads only the stored state, so that it never waits for a cluster."""

from contextlib import suppress

import typer

from meslab.base.errors import MeslabError
from meslab.cli.parent_spec import cluster_name
from meslab.spec.drivers import DRIVERS


def clusters() -> list[str]:
    from meslab.state.store import stored_names

    return sorted(stored_names())


def nodes(context: typer.Context) -> list[str]:
    from meslab.state.store import Store

    with suppress(MeslabError):
        if record := Store(cluster_name(context.params.get("name"))).read():
            return [node.name for node in record.plan.nodes]
    return []


def jobs(context: typer.Context) -> list[str]:
    """Returns the ids of the detached jobs, which are numbered from 1."""
    from meslab.base import home

    with suppress(MeslabError, OSError, ValueError):
        if (name := cluster_name(context.params.get("name"))) in clusters():
            last = int(home.last_job_file(name).read_text().removeprefix("job-"))
            return [f"job-{number}" for number in range(1, last + 1)]
    return []


def logs(context: typer.Context) -> list[str]:
    return nodes(context) + jobs(context)


def drivers() -> list[str]:
    return ["auto", *DRIVERS]
