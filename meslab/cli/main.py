"""The `meslab` command."""

import copy
import errno
import gc
import os
import signal
import sys
import threading
import time
from types import FrameType
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from meslab.base.errors import MeslabError
from meslab.cli import (
    apps,
    doctor,
    faults,
    housekeeping,
    inspect,
    jobs,
    lifecycle,
    nodes,
    render,
    run,
    spark,
    top,
    with_cluster,
)
from meslab.cli.console import fail, say
from meslab.cli.options import DEBUG_VARIABLE, Debug
from meslab.cli.plain_values import skip_needless_validation

_CLEANUP_SECONDS = 20.0
_REPEAT_PAUSE = 0.05


class _RootGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _hide_python_types(self, ctx)
        skip_needless_validation(self, ctx)
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            skip_needless_validation(command, ctx)
        return name, command, rest


def _hide_python_types(command: Any, context: Any) -> None:
    """Replaces `<bool>` and `<list[str]>`, which typer's help would show beside options."""
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
        elif parameter.multiple:
            parameter.metavar = "<str>..."
    for subcommand in getattr(command, "commands", {}).values():
        _hide_python_types(subcommand, context)


app = typer.Typer(
    cls=_RootGroup,
    help="A real Apache Mesos cluster with GPUs, in one command.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(lifecycle.up)
# Options after the start of the user's command belong to that command.
_TAKES_A_COMMAND = {"allow_interspersed_args": False}
app.command("with", context_settings=_TAKES_A_COMMAND)(with_cluster.with_cluster)
app.command(context_settings=_TAKES_A_COMMAND)(run.run)
for job_command in jobs.jobs, jobs.wait, run.retry, jobs.kill:
    app.command()(job_command)
app.command("spark-submit", context_settings=spark.SETTINGS)(spark.spark_submit)
app.command()(apps.deploy)
app.command()(apps.apps)
app.command()(apps.undeploy)
for command in inspect.status, inspect.ls, inspect.env, inspect.logs, inspect.verify:
    app.command()(command)
app.command()(top.top)
app.command()(doctor.doctor)
app.command("exec")(nodes.execute)
app.command()(nodes.ssh)
app.command("open")(nodes.open_ui)
app.command()(lifecycle.reset)
app.command()(housekeeping.prune)
app.command()(lifecycle.stop)
app.command()(lifecycle.down)
app.add_typer(faults.app, name="node")
app.add_typer(nodes.image_app, name="image")
app.add_typer(render.app, name="render")


def _show_version(given: bool) -> None:
    if given:
        from importlib.metadata import version

        print(f"meslab {version('meslab')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
    debug: Debug = False,
) -> None:
    pass


class Interrupted(BaseException):
    """Raised on a signal, like KeyboardInterrupt, so that `up` rolls back and `run` kills tasks."""


class _SignalHandler:
    """Raises Interrupted, then ignores signals for a while, so that the cleanup can finish."""

    def __init__(self) -> None:
        self._ignore_until = 0.0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if time.monotonic() > self._ignore_until:
            self._ignore_until = time.monotonic() + _CLEANUP_SECONDS
            raise Interrupted(number)

    def on_unraisable(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """Repeats a signal whose exception Python has dropped, as it may during an import."""
        if isinstance(error := unraisable.exc_value, Interrupted):
            self._ignore_until = 0.0
            threading.Timer(_REPEAT_PAUSE, os.kill, [os.getpid(), *error.args]).start()
        else:
            sys.__unraisablehook__(unraisable)


def main() -> None:
    gc.set_threshold(100_000)  # imports create many objects and little garbage
    # docker-py would import paramiko for this transport. meslab reaches ssh:// engines through ssh.
    sys.modules["docker.transport.sshconn"] = None  # type: ignore[assignment]
    handler = _SignalHandler()
    sys.unraisablehook = handler.on_unraisable
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores SIGHUP
        signal.signal(signal.SIGHUP, handler)
    try:
        _app_for(sys.argv[1:])(prog_name="meslab")
    except Interrupted as interruption:
        say("Interrupted.")
        sys.exit(128 + interruption.args[0])
    except Exception as error:
        if os.environ.get(DEBUG_VARIABLE):
            raise
        problem = _as_meslab_error(error)
        fail(problem)
        sys.exit(problem.exit_code)
    finally:
        gc.freeze()  # skips the garbage collection at exit


def _app_for(arguments: list[str]) -> typer.Typer:
    """Returns the app with only the command that is asked for, if the arguments begin with one.

    Typer builds a validator for each option of each command, which would take a tenth of a `run`.
    """
    for command in app.registered_commands:
        if command.callback and arguments[:1] == [command.name or command.callback.__name__]:
            smaller = copy.copy(app)
            smaller.registered_commands, smaller.registered_groups = [command], []
            return smaller
    return app


def _as_meslab_error(error: Exception) -> MeslabError:
    if isinstance(error, MeslabError):
        return error
    if isinstance(error, OSError):
        fix = "To keep meslab's own files in another folder, set MESLAB_HOME."
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            where = f" while writing {error.filename}" if error.filename else ""
            return MeslabError(f"The disk is full{where}.", f"Free some space. {fix}")
        return MeslabError(str(error), fix)
    return MeslabError(f"Unexpected {error!r}", "This is a bug. --debug shows the traceback.")
