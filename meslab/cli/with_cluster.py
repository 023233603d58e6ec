"""The command `with`."""

import os
import shutil
import sysconfig
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option

from meslab.base.errors import InputError, MeslabError
from meslab.cli import options
from meslab.cli.console import TerminalReporter, fail, say
from meslab.spec.names import NAME_VARIABLE

if TYPE_CHECKING:
    from meslab.api.cluster import Cluster


def with_cluster(
    context: Context,
    command: Annotated[
        list[str] | None, Argument(metavar="-- COMMAND [ARGUMENT]...", help="What to run.")
    ] = None,
    file: options.File = None,
    name: Annotated[
        str | None, Option(help="The start of the cluster's name. Default: 'with'.")
    ] = None,
    driver: options.Driver = None,
    hosts: options.Hosts = None,
    agents: options.Agents = None,
    gpus: options.Gpus = None,
    share: options.Share = None,
    gpu_mode: options.GpuMode = None,
    resources: options.Resources = None,
    attributes: options.Attributes = None,
    masters: options.Masters = None,
    no_marathon: options.NoMarathon = False,
    quick_faults: options.QuickFaults = False,
    ip_hostnames: options.IpHostnames = False,
    auth: options.Auth = False,
    retain: options.Retain = False,
    yes: options.Yes = False,
    debug: options.Debug = False,
) -> None:
    """Run a command with a private cluster, which is removed when the command ends."""
    from meslab.api.private import start_private_cluster
    from meslab.cli.child import check_program, run_child

    if not command:
        raise InputError("There is no command to run.", "For example: meslab with -- go test ./...")
    check_program(command[0])
    spec, reporter = options.spec_from(context.params), TerminalReporter(agrees=yes)
    cluster, exit_code = start_private_cluster(spec, name, reporter, retain), 0
    try:
        environment = _environment(cluster)
        say(f"The cluster {cluster.name!r} is running at {environment['MESOS_MASTER_URL']}.")
        exit_code = run_child(command, environment, cluster.watch_command)
    finally:
        is_removed = _remove(cluster)
    raise Exit(exit_code or int(not is_removed))


def _environment(cluster: "Cluster") -> dict[str, str]:
    from meslab.base import home
    from meslab.base.background import COMMAND_VARIABLE

    environment = dict(os.environ)
    for variable in "MARATHON_URL", "MESOS_PRINCIPAL", "MESOS_SECRET":
        environment.pop(variable, None)  # which would be another cluster's
    if environment.get("MESLAB_HOME"):  # a relative path fails in a test that runs elsewhere
        environment["MESLAB_HOME"] = str(home.state_folder())
    if not shutil.which("meslab"):  # as in a virtual environment that is not active
        environment["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    return (
        environment | cluster.env() | dict.fromkeys([NAME_VARIABLE, COMMAND_VARIABLE], cluster.name)
    )


def _remove(cluster: "Cluster") -> bool:
    """Ends what the command left running, and removes the cluster. Returns False if that fails."""
    from meslab.lifecycle.command_processes import end_processes

    try:
        try:
            if names := sorted(set(end_processes(cluster.name))):
                say(f"Ended the processes that the command left running: {', '.join(names)}.")
        finally:
            cluster.down()
    except MeslabError as error:
        fix = f"{error.fix} Then run `meslab down --name {cluster.name}`."
        fail(MeslabError(f"The cluster may not have been removed. {error.cause}", fix.strip()))
        return False
    return True
