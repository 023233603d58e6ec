"""The comparisons that need no engine."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import bare
import psutil
from comparison import MESLAB, Figures, Row, medians, seconds
from leaks import processes_in

from meslab.base import home
from meslab.drivers.embedded.library import library_path

_BARE = sys.executable, "-I", "-S", bare.__file__
_BARE_PORT = 15050
_UP = MESLAB, "up", "--driver", "embedded", "--resources", bare.RESOURCES
_FIRST_TASK = f"""
import os, meslab
cluster = meslab.up(driver="embedded", resources={bare.RESOURCES!r})
assert cluster.run(["true"], gpus=1).exit_code == 0
os._exit(0)
"""
_EMPTY_PROGRAM = "import typer; typer.run(lambda: None)"


def _megabytes(processes: list[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # executors end after their tasks
            total += process.memory_full_info().pss
    return total / 2**20


@contextmanager
def _ours(*command: object) -> Iterator[Figures]:
    """The seconds that a cluster took, and its memory."""
    try:
        yield seconds(*command), _megabytes(processes_in(home.clusters_folder()))
    finally:
        seconds(MESLAB, "down")


@contextmanager
def _bare(flags: str, agents: int, *tasks: int) -> Iterator[Figures]:
    folder = Path(tempfile.mkdtemp(prefix="meslab-bare-"))
    try:
        took = seconds(*_BARE, "up", library_path(), folder, _BARE_PORT, flags, agents, *tasks)
        yield took, _megabytes(processes_in(folder) if not tasks else [])
    finally:
        while left := processes_in(folder):
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.1)
        shutil.rmtree(folder)


def _up(agents: int) -> Figures:
    with _ours(*_UP, "--agents", agents) as figures:
        return figures


def _bare_up(flags: str, agents: int, *tasks: int) -> Figures:
    with _bare(flags, agents, *tasks) as figures:
        return figures


def start(runs: int) -> Iterator[str]:
    def first_task() -> Figures:
        try:
            return (seconds(sys.executable, "-c", _FIRST_TASK),)
        finally:
            seconds(MESLAB, "down")

    ours, theirs = medians(runs, partial(_up, 2), partial(_bare_up, "stock", 2))
    yield Row("`meslab up`, 2 agents", "bare with stock flags", 0.5).line(ours[0], theirs[0])
    ours, theirs = medians(runs, first_task, partial(_bare_up, "tuned", 2, 1))
    work = "`meslab.up()` to the first finished GPU task"
    yield Row(work, "bare with tuned flags", 1.5).line(ours[0], theirs[0])
    ours, theirs = medians(runs, partial(_up, 20), partial(_bare_up, "tuned", 20))
    yield Row("`meslab up`, 20 agents", "bare with tuned flags", 1.5).line(ours[0], theirs[0])
    yield Row("memory, 20 agents", "bare", 1.15, "MB").line(ours[1], theirs[1])
    many, few = medians(runs, partial(_up, 50), partial(_up, 5))
    yield Row("`meslab up`, 50 agents", "5 agents", 10).line(many[0], few[0])
    yield Row("memory, 50 agents", "5 agents", 10, "MB").line(many[1], few[1])


def commands(runs: int) -> Iterator[str]:
    lines = (MESLAB, "--help"), (MESLAB, "status"), (sys.executable, "-c", _EMPTY_PROGRAM, "--help")
    with _ours(*_UP):
        [usage], [status], [empty] = medians(runs, *(lambda w=w: (seconds(*w),) for w in lines))
    yield Row("`meslab --help`", "an empty typer program's", 1.2).line(usage, empty)
    yield Row("`meslab status`", "the same", 1).line(status, empty)


def _run(count: int) -> Figures:
    """It exits 0 only if no task was lost. The memory is that of `run` at its most."""
    with _ours(*_UP, "--agents", 4):
        started = time.perf_counter()
        process = subprocess.Popen([MESLAB, "run", "--count", str(count), "--", "true"])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"Some of {count} tasks failed.")
        took = time.perf_counter() - started
        return took, usage.ru_maxrss / 1024 + _megabytes(processes_in(home.clusters_folder()))


def tasks(runs: int) -> Iterator[str]:
    def bare_run() -> Figures:
        with _bare("tuned", 4):
            return (seconds(*_BARE, "run", _BARE_PORT, 1000, 0),)

    many, few, theirs = medians(runs, partial(_run, 1000), partial(_run, 100), bare_run)
    work = "`run --count 1000 -- true`, 4 agents"
    yield Row(work, "bare with Mesos's launcher", 0.13).line(many[0], theirs[0])
    yield Row("the same", "100 tasks", 10).line(many[0], few[0])
    yield Row("memory of that `run` and its cluster", "100 tasks", 10, "MB").line(many[1], few[1])


def first_up(runs: int) -> Iterator[str]:
    def cold() -> Figures:
        shutil.rmtree(home.cache_folder())
        return _up(2)

    empty, warm = medians(runs, cold, partial(_up, 2))
    yield Row("the first `meslab up`, with the download", "a later one").line(empty[0], warm[0])
