"""The command `spark-submit`."""

import os
import signal
from typing import Annotated

import typer
from typer import Argument, Option

from meslab.cli import options
from meslab.cli.console import TerminalReporter, say

SETTINGS = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def spark_submit(
    arguments: Annotated[
        list[str],
        Argument(metavar="[SPARK'S OPTIONS] APP [ARGUMENT]...", help="Spark's usual arguments."),
    ],
    gpus: Annotated[str | None, Option(metavar="N", help="Total GPUs for all executors.")] = None,
    cluster: Annotated[str | None, Option(help="The cluster's name. --name names the job.")] = None,
    debug: options.Debug = False,
) -> None:
    """Run a Spark 3.5 job on the cluster's GPUs, and exit with the Spark driver's status."""
    from meslab.spark.arguments import parse
    from meslab.spark.submit import submit
    from meslab.state.store import stored_names

    given = parse(arguments)
    if "--debug" in given.meslab_options:
        os.environ[options.DEBUG_VARIABLE] = "1"
    gpus = given.meslab_options.get("--gpus", gpus)
    count = None if gpus is None else options.gpu_count(gpus)
    cluster, name = given.meslab_options.get("--cluster", cluster), given.options.get("--name")
    if cluster is None and name in stored_names():  # other commands name the cluster with --name
        cluster = name
    # Python aborts if a thread holds the lock of sys.stdout.buffer at exit, so open new files.
    outputs = os.fdopen(1, "wb", closefd=False), os.fdopen(2, "wb", closefd=False)
    try:
        opened = options.cluster_from(cluster)
        result = submit(opened._record, opened._driver, given, count, TerminalReporter(), outputs)
    except BrokenPipeError:
        raise typer.Exit(128 + signal.SIGPIPE) from None
    if result.reason:
        reason = result.reason.replace("--mem", "--conf spark.driver.memoryOverhead=SIZE")
        say(reason, "Spark's driver failed", "red")
    raise typer.Exit(result.exit_code)
