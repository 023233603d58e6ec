"""Runs a job in the foreground: submits it, follows it, and ends it on an interruption."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

from meslab.base.background import start_in_background
from meslab.base.errors import HostsStoppedError, InputError, MeslabError
from meslab.base.recordio import Json
from meslab.jobs.eligibility import prepare_job
from meslab.jobs.ending import OUTPUT_REMOVED
from meslab.jobs.follower import JobFollower, OutputCopier, OutputSettings
from meslab.jobs.job import RunResult
from meslab.jobs.queue import JobQueue
from meslab.jobs.records import JobTask, snapshot_of
from meslab.jobs.request import Request
from meslab.jobs.sandbox_reader import OutputLostError
from meslab.jobs.scheduler.model import Outcome, Submission, TaskRecord
from meslab.jobs.submission import submission_for

if TYPE_CHECKING:
    from meslab.jobs.task_input import TaskInput

_STOP_MARGIN = 6.0  # the scheduler gives up on a kill 5 s after the grace period


@dataclass(frozen=True)
class RunStreams:
    stdin: BinaryIO | None = None
    stdout: BinaryIO | None = None
    stderr: BinaryIO | None = None
    """Without `stdout` or `stderr`, that stream goes into the results."""
    tty: bool = False


@contextmanager
def foreground_run(
    request: Request, queue: JobQueue, streams: RunStreams
) -> Iterator["ForegroundRun"]:
    """Yields the run for a request, and provides the job's image and folders meanwhile."""
    terminal = None
    if streams.stdin or streams.tty:
        from meslab.jobs.task_input import terminal_size

        if request.job.count > 1 or request.job.retries:
            raise InputError("-i and -t are for one task.", "Leave out --count and --retries.")
        terminal = terminal_size(streams.stdin, streams.stdout) if streams.tty else None
    queue.connection.announce_deadline()
    job = prepare_job(request, queue.plan, queue.driver)
    reads_stdin = bool(streams.stdin and not streams.tty)
    making = submission_for(
        request, job, queue.plan, queue.driver, reads_stdin=reads_stdin, terminal=terminal
    )
    with making as made, queue.folders().for_run(made, queue.driver) as submission:
        yield ForegroundRun(submission, queue, streams)


class ForegroundRun:
    def __init__(self, submission: Submission, queue: JobQueue, streams: RunStreams) -> None:
        self._submission, self._queue, self._streams = submission, queue, streams
        command = submission.command
        settings = OutputSettings(
            streams.stdout,
            streams.stderr,
            command.stderr if not streams.tty else "stderr",
            whole_lines=submission.job.count > 1,
            is_terminal=streams.tty,
            start_marker=command.start_marker.encode(),
            on_marker=lambda: self._follower.post(self._start_input),
        )
        self._copier = OutputCopier(queue, settings)
        self._follower = JobFollower(queue, self._copier, self._on_event)
        self._input: TaskInput | None = None
        self._said: set[str] = set()
        self._cancelled_for: str | None = None
        self._have_hosts_stopped = False

    def run(self) -> list[RunResult]:
        """Returns each task's result, once the job has ended and its output has been copied."""
        queue, follower = self._queue, self._follower
        arguments = {"settings": queue.settings()}
        with ExitStack() as stack:
            stack.enter_context(closing(self._copier))
            stack.enter_context(closing(follower))
            stack.callback(self._close_input)
            if queue.connection.remote:
                stack.enter_context(self._guard())
            try:
                follower.start("run", arguments | {"submission": self._submission.to_json()})
                follower.process()
            except HostsStoppedError:
                self._have_hosts_stopped = True
                raise
            except BaseException:
                with suppress(MeslabError, OSError):
                    if follower.description:
                        self._kill("The job was interrupted.")
                        follower.process(self._submission.job.grace + _STOP_MARGIN)
                raise
        records = [vars(task) for task in follower.tasks.values()]
        latest = {task.index: task for task in follower.tasks.values()}
        job = snapshot_of(follower.description | {"tasks": records})
        results = [self._result(task, latest.get(task.index)) for task in job.tasks]
        # An agent's instance may power off before the master's, which then reports a lost task.
        if any(each.exit_code for each in results) and queue.connection.is_past_deadline():
            queue.reporter.note(
                "The instances' ttl has run out, which stops them. `meslab up` starts them again."
            )
        return results

    def cancel(self) -> None:
        """Kills the tasks, which makes `run` return. Any thread may call this."""
        self._follower.post(partial(self._kill, "The job was cancelled."))

    def _kill(self, reason: str) -> None:
        self._cancelled_for = reason
        if (job := self._follower.description) and job["status"]["exit_code"] is None:
            outcome = Outcome("killed", 1, reason)
            self._queue.connection.ask("kill", jobs=[job["id"]], outcome=outcome)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Starts a shell that kills the job if this process dies.

        A remote scheduler cannot tell a dead client from a sleeping laptop, and so would wait.
        """
        shell = start_in_background(
            "meslab.jobs.guard",
            self._queue.cluster,
            self._submission.token,
            script='read -r _ || exec "$@"',
            stdin=subprocess.PIPE,
        )
        try:
            yield
        finally:
            has_ended = self._follower.description.get("status", {}).get("exit_code") is not None
            shell.communicate(b"\n" if has_ended or self._have_hosts_stopped else b"")

    def _on_event(self, event: Json) -> None:
        job = event.get("job", {})
        status = job.get("status", {})
        waits = status.get("reason") if status.get("exit_code") is None else None
        for text in *status.get("notices", []), waits, event.get("notice"), event.get("reason"):
            if text and text not in self._said:
                self._said.add(text)
                self._queue.reporter.note(text)
        if job and self._cancelled_for and not self._follower.description:
            self._follower.post(partial(self._kill, self._cancelled_for))
        # Before a terminal's marker, Ctrl-C would reach Mesos's executor.
        if self._streams.stdin and not self._submission.command.start_marker:
            self._follower.post(self._start_input)

    def _start_input(self) -> None:
        from meslab.jobs.task_input import TaskInput

        for task in self._follower.tasks.values():
            if task.state == "running" and self._streams.stdin and not self._input:
                self._input = TaskInput(self._queue, task, self._streams.stdin)
                self._input.start(self._streams.tty)

    def _close_input(self) -> None:
        if self._input:
            self._input.close()

    def _result(self, task: JobTask, record: TaskRecord | None) -> RunResult:
        assert task.exit_code is not None
        exit_code, reason = task.exit_code, task.reason
        if not task.agent or not record or not (output := self._follower.outputs.get(record.id)):
            return RunResult(exit_code, "", "", task.agent, reason)
        if isinstance(output.error, OutputLostError):
            exit_code, reason = (exit_code, reason) if exit_code else (1, OUTPUT_REMOVED)
        elif output.error and reason is None:
            reason = f"The command ended, but {task.agent} was lost before all the output was read."
            exit_code = exit_code or 1
        return RunResult(exit_code, output.stdout, output.stderr, task.agent, reason)
