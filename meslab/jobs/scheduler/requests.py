"""The requests that clients make. Each runs in its client's thread, and yields the replies."""

import queue
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from meslab.base.errors import RESTART_HINT, InputError, MeslabError
from meslab.base.recordio import Json
from meslab.base.waiting import poll
from meslab.jobs.agents import ClusterAgents, candidates, explain_no_candidate
from meslab.jobs.job import Job
from meslab.jobs.scheduler import pruning
from meslab.jobs.scheduler.database import JobRow
from meslab.jobs.scheduler.framework import Framework
from meslab.jobs.scheduler.loop import Loop
from meslab.jobs.scheduler.model import (
    CLIENT_DIED,
    KILLED,
    JobStatus,
    Outcome,
    Settings,
    Submission,
)
from meslab.jobs.scheduler.outputs import OutputStore
from meslab.jobs.scheduler.table import JobTable
from meslab.plan.model import Plan

Replies = Iterator[Json]

_MIN_ABSENCE_AT_START = 10.0  # in which the clients of a crashed scheduler connect again
_MAX_RELEASE_WAIT = 10.0
_FOLDERS_INTERVAL = 0.5
_PAUSE_INTERVAL = 0.05


class Requests:
    def __init__(
        self, loop: Loop, table: JobTable, framework: Framework, outputs: OutputStore
    ) -> None:
        self._loop, self._table, self._framework, self._outputs = loop, table, framework, outputs
        self._owners: dict[str, object] = {}  # the latest connection of each foreground run
        for job in table.jobs.values():
            if not job.is_detached:
                self._await_owner(job.id, None, _MIN_ABSENCE_AT_START)

    def submit(self, settings: Json, submission: Json, job_id: str | None = None) -> Replies:
        """Adds a job, unless its token shows that it has been added before."""
        parsed, table = Submission.from_json(submission), self._table

        def add() -> JobRow:
            if table.database.find(parsed.token):
                return table.row(parsed.token)
            if (pause := table.pause) and pause.agents is None and not parsed.detached:
                raise MeslabError(pause.reason)
            self._framework.confirm_master(settings)
            row = table.add(parsed, job_id)
            if not parsed.detached and row.id in table.jobs:
                self._framework.start_clock(table.jobs[row.id])
                self._await_owner(row.id, None, _MIN_ABSENCE_AT_START)
            return row

        if not job_id and not self._loop.call(partial(table.database.find, parsed.token)):
            self._check_agents(Settings(**settings), parsed)
        row = self._loop.call(add)
        yield self._loop.call(lambda: table.describe(table.row(row.id)))

    def _check_agents(self, settings: Settings, submission: Submission) -> None:
        with closing(ClusterAgents(settings.plan, settings)) as cluster:
            agents = cluster.refresh()
        if not candidates(submission.job, agents):
            why = explain_no_candidate(submission.job, settings.plan, agents)
            raise MeslabError(why, RESTART_HINT)
        self._loop.post(partial(self._framework.on_agents, agents))

    def resume(self, settings: Json | None) -> Replies:
        """Takes the cluster's present nodes, after a client has started some. Ends any pause."""
        if settings:
            self._loop.call(partial(self._framework.confirm_master, settings))
        self._loop.call(self._framework.unpause)
        yield from ()

    def pause(self, agents: list[str] | None) -> Replies:
        """Pauses the queue, and replies once the tasks on the agents have ended and are stored."""
        table = self._table

        def begin() -> tuple[list[str], list[str]]:
            unfinished = list(table.jobs)
            on_agents = (t.job for t in table.live.values() if agents is None or t.agent in agents)
            interrupted = list(dict.fromkeys(on_agents))
            self._framework.pause(agents)
            return unfinished, interrupted

        def is_done() -> bool:
            pause = table.pause
            is_ending = pause and any(map(pause.ends, table.live.values()))
            table.commit()
            return not is_ending

        def never_started() -> list[str]:
            ended = (table.row(each) for each in unfinished if each not in table.jobs)
            return [row.id for row in ended if not row.status.started]

        unfinished, interrupted = self._loop.call(begin)
        while not self._loop.call(is_done):  # the tracker gives up on a task after its grace period
            time.sleep(_PAUSE_INTERVAL)
        yield {
            "interrupted": interrupted,
            "never_started": self._loop.call(never_started),
            "waiting": self._loop.call(lambda: sum(bool(j.pending) for j in table.jobs.values())),
        }

    def unfinished(self, nodes: list[Json] | None) -> Replies:
        """Yields each unfinished job with its agents, and whether it could run on these nodes."""
        plan = Plan.from_json({"nodes": nodes}) if nodes else None

        def describe(job_id: str) -> Json | None:
            if not (job := self._table.jobs.get(job_id)):
                return None
            agents = sorted({task.agent for task in job.live.values()})
            fits = not plan or not job.pending or _fits(job.job, plan)
            return {"id": job_id, "agents": agents, "fits": fits}

        for job_id in self._loop.call(lambda: list(self._table.jobs)):
            if found := self._loop.call(partial(describe, job_id)):
                yield found

    def follow(
        self, job: str, on_hangup: Callable[[Callable[[], None]], None], is_owner: bool = False
    ) -> Replies:
        """Yields the job as it is, then each event, and at its end the job again.

        A foreground run is ended if its owner's connection closes, and none takes its place.
        """
        events: queue.SimpleQueue[Json | None] = queue.SimpleQueue()
        table, follower = self._table, events.put

        def start() -> Json:
            row = table.row(job)
            table.followers[row.id].append(follower)
            if is_owner:
                self._owners[row.id] = events
                table.on_client_connected(row.id)
            return table.describe(row) | {"is_unfinished": row.id in table.jobs}

        def finish(job_id: str) -> None:
            table.followers[job_id].remove(follower)
            if not table.followers[job_id]:
                del table.followers[job_id]
            if is_owner:
                self._await_owner(job_id, events, 0)

        first = self._loop.call(start)
        try:
            on_hangup(partial(events.put, None))
            yield {"job": first}
            while first["is_unfinished"] and (event := events.get()):
                if "ended" in event:
                    yield {"job": self._loop.call(lambda: table.describe(table.row(job), False))}
                    return
                yield event
        finally:
            self._loop.post(partial(finish, first["id"]))

    def _await_owner(self, job_id: str, connection: object, at_least: float) -> None:
        def check() -> None:
            if self._owners.get(job_id) is connection:
                self._owners.pop(job_id, None)
                if job := self._table.jobs.get(job_id):
                    self._framework.stop(job, CLIENT_DIED)

        if job_id not in self._table.jobs:
            self._owners.pop(job_id, None)
        else:
            self._loop.later(max(self._framework.settings.max_client_absence, at_least), check)

    def kill(self, jobs: list[str], outcome: list[Any] | None = None) -> Replies:
        """Starts to end the jobs, all in one step, so that none of them starts meanwhile."""

        def kill() -> list[str]:
            ids = [self._table.row(name).id for name in jobs]
            for job in filter(None, list(map(self._table.jobs.get, ids))):
                given = Outcome(*outcome) if outcome else Outcome("killed", KILLED)
                self._framework.stop(job, given)
            return ids

        yield {"ids": self._loop.call(kill)}

    def describe(self, job: str) -> Replies:
        yield self._loop.call(lambda: self._table.describe(self._table.row(job)))

    def list_jobs(self, states: list[str] | None, with_runs: bool, with_tasks: bool) -> Replies:
        def page(after: int) -> tuple[list[Json], int | None]:
            rows, last = self._table.page(after, states, with_runs)
            return [self._table.describe(row, with_tasks) for row in rows], last

        position: int | None = 0
        while position is not None:
            jobs, position = self._loop.call(partial(page, position))
            yield from jobs

    def submission(self, job: str) -> Replies:
        """Yields what was submitted, without the driver's form of the command."""
        row = self._loop.call(partial(self._table.row, job))
        if not (found := self._loop.call(partial(self._table.database.submission, row.serial))):
            raise InputError(f"{row.id} has no stored submission.")
        yield {"request": found.request, "stderr": found.command.stderr}

    def output(self, job: str, attempts: list[list[int]], whole_lines: bool) -> Replies:
        """Yields the stored output of these attempts, each given as an index and a number."""
        job_id = self._loop.call(partial(self._table.row, job)).id
        for index, number in attempts:
            chunk = b"\n"
            for chunk in self._outputs.read(job_id, index, number):
                yield {"data": b64encode(chunk).decode()}
            if whole_lines and not chunk.endswith((b"\n", b"\r")):
                yield {"data": b64encode(b"\n").decode()}

    def folders(self, repeat: bool) -> Replies:
        """Yields the folders that unfinished jobs use: once, or again and again."""
        while True:
            yield {"in_use": self._loop.call(lambda: list(self._table.folders))}
            if not repeat:
                return
            time.sleep(_FOLDERS_INTERVAL)

    def images(self) -> Replies:
        """Yields the image that each unfinished job names, if any, by the job's id."""

        def image_of(job_id: str) -> str | None:
            found = self._table.database.submission(self._table.row(job_id).serial)
            return found.request.get("image") if found else None

        unfinished = self._loop.call(lambda: list(self._table.jobs))
        yield {job_id: self._loop.call(partial(image_of, job_id)) for job_id in unfinished}

    def old_jobs(self, min_age: float, kept_folders: list[str]) -> Replies:
        """Yields the size of each job that may be removed, by its id."""

        def find() -> Json:
            has_settings = "settings" in self._table.variables
            absence = self._framework.settings.max_client_absence if has_settings else 0
            return pruning.old_jobs(self._table, self._outputs, min_age, absence, kept_folders)

        yield self._loop.call(find)

    def remove_jobs(self, jobs: list[str]) -> Replies:
        self._loop.call(partial(pruning.remove_jobs, self._table, self._outputs, jobs))
        yield from ()

    def add_notice(self, job: str, text: str) -> Replies:
        def add() -> None:
            row = self._table.row(job)
            status = self._table.jobs[row.id].status if row.id in self._table.jobs else row.status
            if text not in status.notices:
                status.notices.append(text)
                self._table.save_status(row.id, status)

        self._loop.call(add)
        yield from ()

    def add_earlier_job(self, job_id: str, status: Json, summary: Json) -> Replies:
        """Stores a job that an earlier release has run or is running, so that it is listed."""

        def add() -> None:
            row = self._table.database.find(job_id)
            if not row or not row.token:
                self._table.database.add(job_id, JobStatus.from_json(status), summary, None)

        self._loop.call(add)
        yield from ()

    def release(self) -> Replies:
        """Tears the framework down if it has no job, and returns when that is done."""
        self._loop.call(self._framework.release)
        poll(
            lambda: self._table.jobs or not self._framework.is_subscribed, _MAX_RELEASE_WAIT, 0.002
        )
        yield from ()


def _fits(job: Job, plan: Plan) -> bool:
    try:
        explain_no_candidate(job, plan, [])
    except InputError:
        return False
    return True
