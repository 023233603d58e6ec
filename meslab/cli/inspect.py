"""The commands `status`, `ls`, `env`, `verify` and `logs`."""

import shlex
import sys
from typing import Annotated

from typer import Argument, Exit, Option

from meslab.cli import completion, options
from meslab.cli.console import TerminalReporter, say, show, show_json, show_table
from meslab.cli.views import show_checks, show_status


def status(
    name: options.Name = None, as_json: options.Json = False, debug: options.Debug = False
) -> None:
    """Show a cluster's state, and each agent's used and total resources."""
    show_status(options.cluster_from(name).status(), as_json)


def ls(
    name: Annotated[
        str | None, Option(help="List only this cluster.", autocompletion=completion.clusters)
    ] = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """List all clusters, or only the cluster that --name gives."""
    from meslab.state.clusters import cluster_names, summary

    rows = [summary(each, TerminalReporter()) for each in cluster_names() if name in (None, each)]
    if as_json:
        show_json(rows)
    elif rows:
        keys = "name", "driver", "state", "agents", "master_url"
        cells = [["-" if row[key] is None else str(row[key]) for key in keys] for row in rows]
        show_table(["NAME", "DRIVER", "STATE", "AGENTS", "MASTER"], cells)
        if any(row["state"] == "stopped" for row in rows):
            say("`meslab up --name NAME` resumes a stopped cluster.")
    elif name is not None:
        say(f"There is no cluster named {name!r}. `meslab ls` lists the clusters.")
    else:
        say("There are no clusters. Run `meslab up` to start a cluster.")


def env(
    name: options.Name = None, as_json: options.Json = False, debug: options.Debug = False
) -> None:
    """Print the cluster's addresses as shell variables. Use: eval "$(meslab env)"."""
    variables = options.cluster_from(name).env()
    if as_json:
        show_json(variables)
        return
    for variable, value in variables.items():
        show(f"export {variable}={shlex.quote(value)}")


def verify(
    name: options.Name = None, as_json: options.Json = False, debug: options.Debug = False
) -> None:
    """Run test tasks to check that a cluster schedules GPUs, and keeps each task to its own."""
    report = options.cluster_from(name).verify()
    show_checks(report, as_json)
    raise Exit(any(check["status"] == "fail" for check in report["checks"]))


def logs(
    node: Annotated[
        str,
        Argument(metavar="NODE|JOB|APP", help="A name or id.", autocompletion=completion.logs),
    ] = "master",
    follow: Annotated[bool, Option("--follow", "-f", help="Follow the log.")] = False,
    task: Annotated[int | None, Option(help="Print only this task of a job, from 0.")] = None,
    name: options.Name = None,
    debug: options.Debug = False,
) -> None:
    """Print a node's log, or the output of a job or an app."""
    for chunk in options.cluster_from(name).logs(node, follow=follow, task=task):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
