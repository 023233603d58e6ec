"""Runs probe tasks on one agent, and checks what they report about its GPUs."""

import io
import json
import shlex
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.base.waiting import poll
from meslab.drivers.interface import Driver
from meslab.jobs.foreground import RunStreams, foreground_run
from meslab.jobs.job import MAX_PRIORITY, Job
from meslab.jobs.queue import JobQueue
from meslab.jobs.request import Request
from meslab.plan.container import TOOLS_FOLDER
from meslab.plan.model import Plan, PlannedNode
from meslab.verify.result import CheckResult

_MAX_WAIT = 120.0
_MAX_TASKS = 8
_ISOLATORS = "Keep cgroups/devices and gpu/nvidia in the agents' flag 'isolation'."
_COUNT = "meslab's Landlock fence does not hold on this machine. Use `--gpu-mode counted`."
_OPEN_TO_ALL = "A shared GPU is open to every task of its agent."
_NOT_FENCED = "GPUs are counted, and not fenced."


class Probe:
    """A task that reports what it can do with GPUs, and then holds them until it is closed."""

    def __init__(
        self, plan: Plan, driver: Driver, agent: PlannedNode, gpus: int, sizes: Sequence[int] = ()
    ) -> None:
        """Starts the task, which tries to allocate each of `sizes`, in megabytes, on its GPU."""
        self.gpus = gpus
        self.has_reported = threading.Event()
        """Set when the task has reported, or has ended without a report."""
        self.has_waited = threading.Event()
        """Set when the scheduler reports that the task waits for resources."""
        self._output = _LineBuffer(self.has_reported)
        self._problem = f"The probe task did not start within {_MAX_WAIT:g} s."
        report = " ".join([_probe_command(agent), *map(str, sizes)])
        words = ["/bin/sh", "-ec", f"{report}; exec sleep 3600"]
        # A probe goes first, since a waiting job may be saving up on its idle agent.
        job = Job(words, gpus, agents=[agent.name], label="verify", priority=MAX_PRIORITY)
        self._stack, listener = ExitStack(), _WaitListener(self.has_waited)
        queue, streams = JobQueue(plan, driver, listener), RunStreams(stdout=self._output)
        self._job = self._stack.enter_context(foreground_run(Request(job), queue, streams))
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def report(self) -> Json:
        self.has_reported.wait(_MAX_WAIT)
        if not (line := self._output.getvalue()).endswith(b"\n"):
            raise MeslabError(self._problem)
        report: Json = json.loads(line)
        return report

    def close(self) -> None:
        self._job.cancel()
        self._thread.join()
        self._stack.close()

    def _run(self) -> None:
        try:
            [result] = self._job.run()
            exited = f"The probe task exited with status {result.exit_code}."
            self._problem = result.reason or f"{exited} {result.stderr[-300:].strip()}"
        except MeslabError as error:
            self._problem = error.cause
        finally:
            self.has_reported.set()


def _probe_command(agent: PlannedNode) -> str:
    if agent.container:
        return f"{TOOLS_FOLDER}/meslab-gpus"
    script = str(Path(__file__).with_name("gpu_probe.py"))
    return shlex.join([sys.executable, "-I", script]) if agent.landlock_devices else "echo {}"


class _LineBuffer(io.BytesIO):
    def __init__(self, whole: threading.Event) -> None:
        super().__init__()
        self._whole = whole

    def write(self, data: Any) -> int:
        size = super().write(data)
        if self.getvalue().endswith(b"\n"):
            self._whole.set()
        return size


class _WaitListener(Reporter):
    def __init__(self, waiting: threading.Event) -> None:
        self._waiting = waiting

    def note(self, text: str) -> None:
        if text.startswith("Waiting"):
            self._waiting.set()


@dataclass(frozen=True)
class ProbeReports:
    without_gpus: Json
    holders: list[tuple[int, Json]]
    """Tasks that together held every GPU at one moment: how many each asked for, and its report."""
    extra_waited: bool


def probe_agent(plan: Plan, driver: Driver, agent: PlannedNode, gpus: int) -> ProbeReports:
    """Fills the agent's GPUs with probes, then starts one more. Raises MeslabError if any fails."""
    with closing(Probe(plan, driver, agent, 0)) as probe:
        without_gpus = probe.report()
    if not gpus:
        return ProbeReports(without_gpus, [], False)
    singles = min(gpus, _MAX_TASKS) - 1
    with ExitStack() as running:

        def start(size: int) -> Probe:
            return running.enter_context(closing(Probe(plan, driver, agent, size)))

        holders = [start(size) for size in [1] * singles + [gpus - singles]]
        reports = [(holder.gpus, holder.report()) for holder in holders]
        extra = start(1)
        poll(lambda: extra.has_waited.is_set() or extra.has_reported.is_set(), _MAX_WAIT)
        waited = not extra.has_reported.is_set()
        holders[0].close()
        extra.report()
    return ProbeReports(without_gpus, reports, waited)


def check_reports(agent: PlannedNode, reports: ProbeReports) -> list[CheckResult]:
    findings = [CheckResult("tasks", "ok", "Tasks run, and their output comes back.")]
    if not reports.holders:
        return findings
    if agent.gpu_mode == "counted":
        fix = "The docker driver fences GPUs, on an engine that is not rootless."
        if agent.cards and not agent.container:
            fix = "`--gpu-mode nvidia` fences the cards."
        findings.append(CheckResult("gpu-fencing", "warn", _NOT_FENCED, fix))
        findings.append(CheckResult("no-gpu-task", "skip", _NOT_FENCED))
    elif agent.gpu_mode == "shared":
        findings += [_shared(reports.holders), CheckResult("no-gpu-task", "skip", _OPEN_TO_ALL)]
    else:
        findings += [_fencing(reports.holders), _without_gpus(reports.without_gpus)]
    if agent.landlock_devices:
        findings = [replace(f, fix=_COUNT) if f.fix == _ISOLATORS else f for f in findings]
    return [*findings, _queueing(reports), _cuda(agent, reports.holders)]


def _fencing(holders: Sequence[tuple[int, Json]]) -> CheckResult:
    for gpus, report in holders:
        if len(report["opens"]) != gpus:
            opened = ", ".join(report["opens"]) or "none"
            detail = f"A task that was given {gpus} of the GPUs can open {opened}."
            return CheckResult("gpu-fencing", "fail", detail, _ISOLATORS)
    devices = [device for _, report in holders for device in report["opens"]]
    if twice := next((each for each in devices if devices.count(each) > 1), None):
        return CheckResult("gpu-fencing", "fail", f"Two tasks can open {twice}.", _ISOLATORS)
    return CheckResult("gpu-fencing", "ok", "Each GPU task opens its own device and no other.")


def _shared(holders: Sequence[tuple[int, Json]]) -> CheckResult:
    for _, report in holders:
        if len(report["opens"]) != 1:
            detail = f"A task on a shared GPU can open {', '.join(report['opens']) or 'none'}."
            return CheckResult("gpu-fencing", "fail", detail, _ISOLATORS)
    return CheckResult("gpu-fencing", "ok", "Each task opens the shared GPU and no other.")


def _without_gpus(report: Json) -> CheckResult:
    if opened := ", ".join(report["opens"]):
        detail = f"A task without GPUs can open {opened}."
        return CheckResult("no-gpu-task", "fail", detail, _ISOLATORS)
    return CheckResult("no-gpu-task", "ok", "A task without GPUs opens none.")


def _queueing(reports: ProbeReports) -> CheckResult:
    if reports.extra_waited:
        return CheckResult("queueing", "ok", "A job beyond capacity waits, and then runs.")
    detail = "A job ran while every GPU was held."
    return CheckResult("queueing", "fail", detail, "See `meslab logs`.")


def _cuda(agent: PlannedNode, holders: Sequence[tuple[int, Json]]) -> CheckResult:
    if not agent.cards or not (agent.container or agent.landlock_devices):
        is_virtual = agent.gpu_mode == "virtual"
        why = "the GPUs are virtual" if is_virtual else "meslab passed the agent no physical GPU"
        return CheckResult("cuda", "skip", f"CUDA was not tested, because {why}.")
    for gpus, report in holders:
        expected = len(agent.cards) if agent.gpu_mode != "nvidia" else gpus
        if (found := report["cuda"]) != expected:
            miscount = f"CUDA counts {found} devices, not {expected}"
            what = miscount if isinstance(found, int) else found
            fix = f"Try `meslab exec {agent.name} -- nvidia-smi`. After an NVIDIA update, reboot."
            return CheckResult("cuda", "fail", f"In a task, {what}.", fix)
    return CheckResult("cuda", "ok", "CUDA starts, and counts the right number of devices.")
