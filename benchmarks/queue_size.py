"""Measures the scheduler's memory with a long queue, and the cost of many ended jobs.

It exits 1 if the memory misses its target.

usage: python benchmarks/queue_size.py [--jobs 10000] [--runs 9]
"""

import argparse
import os
import re
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from comparison import HEADING, Figures, Row, medians
from queue_process import scheduler_of

import meslab

_SPEC = {"agents": {"count": 1, "gpus": 1, "cards": False}}
_FOREVER = "sleep", "86400"
_MAX_MEGABYTES = 60
_CALLS = "`Cluster.submit`", "`Cluster.run`", '`Cluster.jobs(state="running")`'


def _hold(cluster: meslab.Cluster, gpus: int) -> str:
    """Starts a job that never ends, and returns its id once it runs."""
    job = cluster.submit(_FOREVER, gpus=gpus, cpus=0.1, mem=64)
    meslab.wait_until(lambda: cluster.job(job.id).state == "running")
    return job.id


def _megabytes(cluster: meslab.Cluster) -> Figures:
    """Returns the scheduler's resident memory, now and at its highest."""
    scheduler = meslab.wait_until(lambda: scheduler_of(cluster.name))
    status = Path(f"/proc/{scheduler.pid}/status").read_text()
    sizes = dict(re.findall(r"(Vm\w+):\s+(\d+) kB", status))
    return int(sizes["VmRSS"]) / 1024, int(sizes["VmHWM"]) / 1024


def _fill_and_end(cluster: meslab.Cluster, count: int) -> float:
    """Queues jobs behind a blocker, then kills them all. Returns the scheduler's peak memory."""
    blocker = _hold(cluster, gpus=1)
    empty, _ = _megabytes(cluster)
    started = time.perf_counter()
    jobs = [cluster.submit(["true"], gpus=1).id for _ in range(count)]
    took = time.perf_counter() - started
    time.sleep(2)  # the scheduler may not have read the last jobs yet
    full, peak = _megabytes(cluster)
    if (queued := len(cluster.jobs(state=["queued", "waiting"]))) != count:
        sys.exit(f"Only {queued} of {count} jobs are queued.")
    verdict = "met" if peak < _MAX_MEGABYTES else "**missed**"
    print(
        f"Submitting {count:,} jobs took {took:.0f} s. The scheduler went from {empty:.0f} MB to "
        f"{full:.0f} MB, and peaked at {peak:.0f} MB. Under {_MAX_MEGABYTES} MB: {verdict}.\n",
        flush=True,
    )
    for job in *reversed(jobs), blocker:
        cluster.kill_job(job)
    return peak


def _milliseconds(cluster: meslab.Cluster) -> Figures:
    """Returns the time of each of `_CALLS`."""
    before_submit = time.perf_counter()
    job = cluster.submit(["true"], gpus=1, cpus=0.1, mem=64)
    submit = time.perf_counter() - before_submit
    submitted = cluster.wait(job.id, timeout=60)
    before_run = time.perf_counter()
    result = cluster.run(["true"], gpus=1, cpus=0.1, mem=64)
    before_list = time.perf_counter()
    running = cluster.jobs(state="running")
    listing = time.perf_counter() - before_list
    if (submitted.state, result.exit_code, len(running)) != ("finished", 0, 1):
        sys.exit(f"The measured calls went wrong: {submitted}, {result}, {running}")
    return 1000 * submit, 1000 * (before_list - before_run), 1000 * listing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="meslab-size-") as home:
        os.environ["MESLAB_HOME"] = home
        up = partial(meslab.up, _SPEC, driver="embedded")
        with up(name="used") as used, up(name="fresh") as fresh:
            peak = _fill_and_end(used, options.jobs)
            for cluster in used, fresh:
                _hold(cluster, gpus=0)  # keeps its scheduler subscribed, and is a job to list
            sides = (partial(_milliseconds, cluster) for cluster in (used, fresh))
            many, none = medians(options.runs, *sides)
    print(HEADING)
    for call, ours, theirs in zip(_CALLS, many, none, strict=True):
        row = Row(f"{call} after {options.jobs:,} ended jobs", "a new cluster", unit="ms")
        print(row.line(ours, theirs))
    return peak >= _MAX_MEGABYTES


if __name__ == "__main__":
    sys.exit(main())
