"""The command `doctor`."""

from dataclasses import asdict
from typing import Annotated

import typer

from meslab.base.errors import InputError
from meslab.cli import options, parent_spec
from meslab.cli.console import TerminalReporter
from meslab.cli.views import show_checks
from meslab.spec.names import chosen_name, spec_file

_MAX_TIMEOUT = 3600


def doctor(
    file: options.File = None,
    name: options.Name = None,
    driver: options.Driver = None,
    timeout: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="How long a check may take. Default: 1 s on a local Docker."
        ),
    ] = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Find out why a cluster does not start on this machine, or has no GPUs."""
    from meslab.doctor.gather.worker import WorkerProcess

    seconds = options.timeout_seconds(timeout)
    if seconds is not None and not 0 < seconds <= _MAX_TIMEOUT:
        raise InputError(f"--timeout: {timeout!r} must be more than 0, and at most 1h.")
    worker = WorkerProcess()  # started first, so that its imports run in parallel with those below

    from meslab.doctor.gather.all_facts import gather
    from meslab.doctor.report import findings
    from meslab.spec.load import load_spec

    overrides = {"name": chosen_name(name), "driver": driver}
    file = spec_file(file) or parent_spec.file_of_cluster(name)
    spec = load_spec(file, overrides, TerminalReporter().warn)
    checks = findings(gather(spec, worker, seconds))
    show_checks({"checks": [asdict(each) for each in checks]}, as_json)
    raise typer.Exit(any(each.status == "fail" for each in checks))
