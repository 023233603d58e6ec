"""Kills the scheduler, the master and agents at seeded moments, while a queue of jobs runs.

The jobs are their own witnesses: each writes down when it starts and ends, and locks its GPU's
name. The script exits 1 if what they wrote, or what meslab reported, breaks a promise of the queue.

usage: python benchmarks/queue_faults.py [--jobs 500] [--kills 100] [--seed 0]
"""

import argparse
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import psutil
from queue_process import scheduler_of

import meslab

_AGENTS, _GPUS = 2, 2
_ENDED = "finished", "failed", "killed", "lost"
_OWN_FAILURE = 3
_STALL_SECONDS = 120
# The lock lasts for as long as any process of the task does.
_SCRIPT = """
witness=$1 folder=$2 seconds=$3 code=$4
echo start >>"$witness"
exec 9>>"$folder/locks/${MESLAB_LOCKS:?}"
flock --nonblock 9 || [ $? != 1 ] || echo "clash:$MESLAB_LOCKS" >>"$witness"
sleep "$seconds" || exit 9
echo end >>"$witness"
exit "$code"
"""


@dataclass(frozen=True)
class Work:
    seconds: float
    exit_code: int
    retries: int


class Trial:
    """The jobs of one run, and all that meslab has reported about them."""

    def __init__(self, cluster: meslab.Cluster, folder: Path, works: list[Work]) -> None:
        self.cluster, self.folder, self.works = cluster, folder, works
        self.accepted: list[tuple[str, Work, Path]] = []
        self.refused: list[Path] = []
        self.outcomes: dict[str, tuple[object, ...]] = {}
        self.first_starts: dict[str, datetime] = {}
        self.problems: list[str] = []
        self.is_over = threading.Event()
        for name in "locks", "witnesses":
            (folder / name).mkdir()

    def submit_all(self) -> None:
        """Submits each job, again under another name for as long as meslab refuses it."""
        cluster = meslab.connect(self.cluster.name)
        while (index := len(self.accepted)) < len(self.works) and not self.is_over.is_set():
            work, witness = (
                self.works[index],
                self.folder / f"witnesses/{index}.{len(self.refused)}",
            )
            arguments = map(str, (witness, self.folder, work.seconds, work.exit_code))
            try:
                job = cluster.submit(
                    ["sh", "-c", _SCRIPT, "job", *arguments],
                    gpus=1,
                    resources={"locks": 1},
                    retries=work.retries,
                )
                self.accepted.append((job.id, work, witness))
            except meslab.MeslabError:
                self.refused.append(witness)
                time.sleep(0.2)

    def observe(self) -> None:
        """Notes each job's outcome and first start, and any outcome that has changed."""
        try:
            jobs = self.cluster.jobs()
        except meslab.MeslabError as error:
            self.problems.append(f"The jobs could not be listed: {error.cause}")
            return
        for job in jobs:
            if job.started:
                started = datetime.fromisoformat(job.started.replace("Z", "+00:00"))
                self.first_starts.setdefault(job.id, started)
            outcome = job.state, job.exit_code, job.ended
            if (before := self.outcomes.get(job.id, outcome)) != outcome:
                self.problems.append(f"The outcome of {job.id} went from {before} to {outcome}.")
                del self.outcomes[job.id]
            if job.state in _ENDED:
                self.outcomes[job.id] = outcome

    def wait_for(self, ended: int) -> bool:
        """Waits until so many jobs have ended. Returns False if the queue has stalled."""
        seen, deadline = -1, 0.0
        while True:
            self.observe()
            if len(self.outcomes) >= ended:
                return True
            if len(self.outcomes) > seen:
                seen, deadline = len(self.outcomes), time.monotonic() + _STALL_SECONDS
            elif time.monotonic() > deadline:
                self.problems.append(f"No job ended for {_STALL_SECONDS} s, after {seen} had.")
                return False
            time.sleep(0.2)

    def kill(self, victim: str, downtime: float) -> bool:
        """Kills the scheduler, or kills and restarts a node. Returns whether there was a victim."""
        if victim == "scheduler":  # its shell restarts it
            with suppress(psutil.NoSuchProcess):
                if scheduler := scheduler_of(self.cluster.name):
                    scheduler.kill()
                    return True
            return False
        node = self.cluster.node(victim)
        node.kill()
        time.sleep(downtime)
        node.start()
        return True

    def violations(self) -> Iterator[str]:
        yield from self.problems
        listed = [job.id for job in self.cluster.jobs()]
        ids = [job for job, _, _ in self.accepted]
        for job, count in Counter(ids).items():
            if (count, listed.count(job)) != (1, 1):
                yield f"{job} was given out {count} times, and is listed {listed.count(job)} times."
        yield from (f"{job} is listed, but was never accepted." for job in {*listed} - {*ids})
        yield from (f"The refused job {each.name} ran." for each in self.refused if each.exists())
        latest = None
        for job, work, witness in self.accepted:
            yield from (f"{job} {each}." for each in self._faults_of(job, work, witness))
            if job in self.first_starts:
                if latest and self.first_starts[job] < self.first_starts[latest]:
                    yield f"{job} started before {latest}."
                else:
                    latest = job

    def _faults_of(self, job: str, work: Work, witness: Path) -> Iterator[str]:
        lines = witness.read_text().split() if witness.exists() else []
        starts = lines.count("start")
        for clash in (line for line in lines if line.startswith("clash:")):
            yield f"was given the GPU {clash.partition(':')[2]} while another task held it"
        if starts > 1 + work.retries:
            yield f"started {starts} times, with {work.retries} retries"
        if job not in self.outcomes:
            yield "has no outcome"
            return
        state, exit_code, _ = self.outcomes[job]
        if state == "finished" and (work.exit_code or exit_code):
            yield f"is finished with the exit code {exit_code}, but its own is {work.exit_code}"
        if (state == "finished" or exit_code == _OWN_FAILURE) and lines[-1:] != ["end"]:
            yield f"is {state} with the exit code {exit_code}, but did not run to its end"
        if state != "finished" and job not in self.first_starts:
            yield f"is {state}, though it had not begun"


def _spec() -> dict[str, object]:
    """Returns a spec in which each agent has a set resource with a name for each of its GPUs."""
    groups = []
    for name in (f"group{index}" for index in range(_AGENTS)):
        items = ",".join(f"{name}-gpu{index}" for index in range(_GPUS))
        resources = f"cpus:{_GPUS};mem:1024;gpus:{_GPUS};locks:{{{items}}}"
        groups.append({"name": name, "count": 1, "resources": resources, "cards": False})
    return {"agents": groups}


def _run(trial: Trial, kills: int, chance: random.Random) -> Counter[str]:
    """Runs the jobs among the kills. Returns the kills that came while jobs were unfinished."""
    agents, jobs = [agent.name for agent in trial.cluster.agents], len(trial.works)
    landed: Counter[str] = Counter()
    with ThreadPoolExecutor(1) as pool:
        submitting = pool.submit(trial.submit_all)
        try:
            # A moment is a number of ended jobs and a delay, so it suits a machine of any speed.
            for ended in sorted(int(chance.uniform(0, 0.9) * jobs) for _ in range(kills)):
                kind = chance.choice(["scheduler", "master", "agent"])
                victim = chance.choice(agents) if kind == "agent" else kind
                delay, downtime = chance.uniform(0, 0.5), chance.uniform(0, 1)
                if submitting.done():
                    submitting.result()  # raises what went wrong there
                if not trial.wait_for(ended):
                    return landed
                time.sleep(delay)
                landed[kind] += len(trial.outcomes) < jobs and trial.kill(victim, downtime)
            if trial.wait_for(jobs):
                time.sleep(10)  # for a late status update, which must change no outcome
                trial.observe()
        finally:
            trial.is_over.set()
    return landed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=500)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    works = [
        Work(
            seconds=round(chance.uniform(0.1, 2), 2),
            exit_code=_OWN_FAILURE if chance.random() < 0.1 else 0,
            retries=chance.choice([0, 0, 0, 2]),
        )
        for _ in range(options.jobs)
    ]
    with tempfile.TemporaryDirectory(prefix="meslab-faults-") as folder:
        os.environ["MESLAB_HOME"] = f"{folder}/home"
        with meslab.up(_spec(), driver="embedded", quick_faults=True) as cluster:
            trial = Trial(cluster, Path(folder), works)
            landed = _run(trial, options.kills, chance)
            problems = list(trial.violations())
        unstarted = sum(not witness.exists() for _, _, witness in trial.accepted)
    states = Counter(outcome[0] for outcome in trial.outcomes.values())
    print(
        *problems,
        f"Kills: {dict(landed)}. Outcomes: {dict(states)}.",
        f"{len(trial.refused)} submissions were refused. {unstarted} jobs never ran their command.",
        f"{landed.total()} kills among {len(trial.accepted)} jobs: {len(problems)} problems.",
        sep="\n",
    )
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
