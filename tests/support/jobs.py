"""Jobs that end when a test says so."""

from pathlib import Path

import meslab
from tests.support.observe import eventually


def gated(name, then="true"):
    """A command that adds a line to NAME.began, and goes on once the file NAME exists."""
    path = Path(name).resolve()
    return ["sh", "-c", f'echo >>"$0.began"; until [ -e "$0" ]; do sleep 0.02; done; {then}', path]


def starts(name):
    began = Path(f"{name}.began")
    return len(began.read_text()) if began.exists() else 0


def await_start(name):
    eventually(lambda: starts(name))


def await_reason(cluster, job, text):
    meslab.wait_until(lambda: cluster.job(job.id).reason, lambda reason: text in (reason or ""))


def timed_out(cluster, **options):
    """Returns a run that got no resources. It is repeated if it ended before the queue knew why."""
    return meslab.wait_until(
        lambda: cluster.run(["true"], timeout=1, **options),
        lambda result: not (result.reason or "").endswith("never started."),
    )
