"""Compares the queue with Slurm, each on one node with 4 GPUs that have no card behind them.

It needs root and Debian's slurm-wlm and munge. Run it as
`tests/lab/offline python benchmarks/speed.py slurm`, since srun listens on every address.
"""

import os
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import psutil
from comparison import MESLAB, Figures, Row, medians, seconds
from queue_process import scheduler_of

import meslab

_GPUS, _RUNS, _JOBS, _TASKS, _BYTES = 4, 40, 100, 200, 100_000_000
_RUN = MESLAB, "run", "--gpus", 1
_SRUN = "srun", "--gres=gpu:1"
_SBATCH = "sbatch", "--gres=gpu:1", "--output=/dev/null"
_PRINT = "sh", "-c", f"yes {'x' * 99} | head -c {_BYTES}"
_POLL_SECONDS = 0.1
_CONFIG = """\
ClusterName=bench
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/completed
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
EpilogMsgTime=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs={gpus} Gres=gpu:{gpus}
PartitionName=all Nodes={host} Default=YES State=UP
"""


def _check_host() -> None:
    if missing := [each for each in ("slurmctld", "slurmd", "munged") if not shutil.which(each)]:
        sys.exit(f"{missing[0]} is missing. Install the packages slurm-wlm and munge.")
    up = [name for name, link in psutil.net_if_stats().items() if link.isup]
    if up != ["lo"] or os.geteuid():
        sys.exit("Slurm would listen on this machine's network. Run this in tests/lab/offline.")
    # Slurm resolves with AI_ADDRCONFIG, which fails on a host that has only 127.0.0.1.
    seconds("ip", "address", "replace", "127.0.0.2/8", "dev", "lo")


def _output(*words: str) -> str:
    return subprocess.run(words, capture_output=True, text=True, timeout=60).stdout.strip()


@contextmanager
def _daemon(folder: Path, is_ready: Callable[[], bool], *words: str) -> Iterator[None]:
    """Runs a daemon for the length of the block."""
    log = folder / f"{words[0]}.log"
    with log.open("wb") as file, subprocess.Popen(words, stdout=file, stderr=file) as process:
        try:
            deadline = time.monotonic() + 60
            while not is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{words[0]} did not start:\n{log.read_text()}")
                time.sleep(_POLL_SECONDS)
            yield
        finally:
            process.terminate()


@contextmanager
def _slurm() -> Iterator[Path]:
    """Runs a Slurm of one node in a temporary folder. Yields its log of completed jobs."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="meslab-slurm-")))
        folder.chmod(0o755)  # munged wants its socket to be reachable
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(_CONFIG.format(host=host, folder=folder, gpus=_GPUS))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-{_GPUS - 1}]\n")
        for index in range(_GPUS):
            os.mknod(folder / f"gpu{index}", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
        for name in "state", "spool":
            (folder / name).mkdir()
        (folder / "munge.key-file").touch(0o600)
        (folder / "munge.key-file").write_bytes(os.urandom(128))
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        stack.callback(os.environ.pop, "SLURM_CONF")

        def start(is_ready: Callable[[], bool], *words: str) -> None:
            stack.enter_context(_daemon(folder, is_ready, *words))

        paths = "socket", "key-file", "pid-file", "seed-file"
        options = (f"--{each}={folder}/munge.{each}" for each in paths)
        start((folder / "munge.socket").exists, "munged", "--foreground", *options)
        start(lambda: "is UP" in _output("scontrol", "ping"), "slurmctld", "-D")
        start(lambda: _output("sinfo", "--noheader", "--format=%T") == "idle", "slurmd", "-D")
        yield folder / "completed"


def _timed(work: Callable[[], object]) -> Callable[[], Figures]:
    def measure() -> Figures:
        started = time.perf_counter()
        work()
        return (time.perf_counter() - started,)

    return measure


def _warm(*words: object) -> Figures:
    seconds(*words)
    return (seconds(*words),)


def _cold(cluster: meslab.Cluster) -> Figures:
    """Times a run that must start the scheduler, which would take 30 s to exit by itself."""
    time.sleep(2)  # the idle scheduler tears its framework down
    if scheduler := scheduler_of(cluster.name):
        shell = scheduler.parent()
        if shell and shell.pid != 1 and shell.name() in ("sh", "dash", "bash"):
            shell.kill()  # or it would restart the scheduler
            scheduler.kill()
        meslab.wait_until(lambda: not scheduler_of(cluster.name), timeout=60)
    return (seconds(*_RUN, "--", "true"),)


def _run_each(cluster: meslab.Cluster) -> None:
    if any(cluster.run(["true"], gpus=1).exit_code for _ in range(_RUNS)):
        sys.exit("A run failed.")


def _srun_each() -> None:
    for _ in range(_RUNS):
        seconds(*_SRUN, "true")


def _submit_all(cluster: meslab.Cluster) -> None:
    jobs = [cluster.submit(["true"], gpus=1) for _ in range(_JOBS)]
    if any(cluster.wait(job.id, timeout=900).state != "finished" for job in jobs):
        sys.exit("A submitted job failed.")


def _sbatch_all(log: Path, submissions: int, tasks: int, *options: str) -> None:
    """Submits jobs, and waits for them in Slurm's log. `sbatch --wait` would poll every 2 s."""
    with log.open() as file:
        file.seek(0, os.SEEK_END)
        for _ in range(submissions):
            seconds(*_SBATCH, *options, "--wrap=true")
        text, deadline = "", time.monotonic() + 900
        while (text := text + file.read()).count("\n") < tasks and time.monotonic() < deadline:
            time.sleep(0.01)
    if text.count("JobState=COMPLETED") != tasks:
        sys.exit(f"Not all of Slurm's {tasks} jobs completed:\n{text}")


def _print(*words: object) -> None:
    with tempfile.TemporaryFile() as file:
        subprocess.run([*map(str, words), *_PRINT], stdout=file, check=True, timeout=900)
        if (size := os.fstat(file.fileno()).st_size) != _BYTES:
            sys.exit(f"{words[0]} printed {size} of {_BYTES} bytes.")


def _when_idle(side: Callable[[], Figures]) -> Figures:
    """Measures a side once Slurm has finished with its earlier jobs."""
    meslab.wait_until(lambda: not _output("squeue", "--noheader"), timeout=60)
    return side()


def slurm(runs: int) -> Iterator[str]:
    _check_host()
    spec = {"agents": {"count": 1, "gpus": _GPUS, "cards": False}}
    with _slurm() as log, meslab.up(spec, driver="embedded") as cluster:
        one, srun = "`meslab run --gpus 1 -- true`", partial(_warm, *_SRUN, "true")
        rows = {
            Row(f"{one}, scheduler running", "`srun`", 5): (
                partial(_warm, *_RUN, "--", "true"),
                srun,
            ),
            Row(f"{one}, no scheduler yet", "`srun`", 5): (partial(_cold, cluster), srun),
            Row(f"{_RUNS} of `Cluster.run`", f"{_RUNS} of `srun`", 1.5): (
                _timed(partial(_run_each, cluster)),
                _timed(_srun_each),
            ),
            Row(f"{_JOBS} jobs through `Cluster.submit`", "`sbatch`", 0.5): (
                _timed(partial(_submit_all, cluster)),
                _timed(partial(_sbatch_all, log, _JOBS, _JOBS)),
            ),
            Row(f"`run --count {_TASKS}`", "an array", 0.12): (
                _timed(partial(seconds, *_RUN, "--count", _TASKS, "--", "true")),
                _timed(partial(_sbatch_all, log, 1, _TASKS, f"--array=1-{_TASKS}")),
            ),
            Row(f"{_BYTES // 10**6} MB of output", "`srun`", 1): (
                _timed(partial(_print, *_RUN, "--")),
                _timed(partial(_print, *_SRUN)),
            ),
        }
        for row, sides in rows.items():
            [ours], [theirs] = medians(runs, *(partial(_when_idle, side) for side in sides))
            yield row.line(ours, theirs)
