"""The scheduler's table and database, at sizes that real jobs would take too long to reach."""

import pytest

import meslab
from meslab.drivers.interface import TaskCommand
from meslab.jobs.job import Job
from meslab.jobs.scheduler import table as table_module
from meslab.jobs.scheduler.database import Database
from meslab.jobs.scheduler.loop import Loop
from meslab.jobs.scheduler.model import Outcome, TaskRecord
from meslab.jobs.scheduler.outputs import OutputStore
from meslab.jobs.scheduler.pruning import old_jobs
from meslab.jobs.scheduler.table import JobTable
from meslab.jobs.scheduler.tracker import TaskTracker
from meslab.jobs.submission import new_submission

FAILED = Outcome("failed", 1)


@pytest.fixture
def table(tmp_path):
    database = Database(tmp_path)
    yield JobTable(database)
    database.close()


def add(table, **options):
    submission = new_submission(None, Job(["true"], **options), TaskCommand(["true"], {}))
    return table.jobs[table.add(submission).id]


def test_the_work_for_a_job_does_not_grow_with_the_ended_jobs(table):
    def steps_of_sqlite():
        steps = []
        table.database._sql.set_progress_handler(lambda: steps.append(1), 1)
        job = add(table)
        table.page(0, ["queued", "running"], with_runs=True)
        table.page(0, None, with_runs=False)
        table.give_up(job, FAILED)
        table.commit()
        table.describe(table.row(job.id))
        JobTable(table.database)  # as when the scheduler starts
        return len(steps)

    first = max(steps_of_sqlite() for _ in range(3))
    for _ in range(2000):
        table.give_up(add(table), FAILED)
    table.commit()
    assert steps_of_sqlite() <= first


def test_a_long_chain_of_after_ends_when_its_first_job_fails(table):
    last = first = add(table)
    for _ in range(2000):
        last = add(table, after=[last.id])
    assert list(table.ready()) == [first]
    table.give_up(first, FAILED)
    assert (table.jobs, table.row(last.id).status.state) == ({}, "failed")


def test_a_job_past_the_limit_is_refused(table, monkeypatch):
    monkeypatch.setattr(table_module, "MAX_JOBS", 2)
    add(table), add(table)
    with pytest.raises(meslab.MeslabError, match="2 unfinished jobs, which is its limit"):
        add(table)
    assert len(table.page(0, None, with_runs=True)[0]) == 2


def test_a_queue_of_a_later_format_is_refused(tmp_path):
    database = Database(tmp_path)
    database._sql.execute("PRAGMA user_version = 99")
    database.close()
    with pytest.raises(meslab.MeslabError, match="made by a newer meslab"):
        Database(tmp_path)


def test_giving_up_on_a_half_launched_gang_ends_each_task_once(table, tmp_path):
    tracker, job = TaskTracker(Loop(), table, OutputStore(tmp_path)), add(table, count=2, gang=True)
    tracker.ask_agent = lambda *arguments: None
    for _ in range(2):
        task = TaskRecord(job.id, *job.take_attempt(), "a", "S0", [], "", "e", {}, [], 0)
        table.start_task(job, task)
    refused = {"state": "TASK_LOST", "reason": "REASON_INVALID_OFFERS"}
    tracker.on_status(refused | {"task_id": {"value": f"{job.id}.1.0"}})
    tracker.end_unconfirmed(list(job.live.values()), FAILED)
    assert (table.jobs, table.live, job.status.state) == ({}, {}, "failed")


def test_pruning_passes_over_an_output_file_that_has_just_gone(table, tmp_path):
    table.give_up(job := add(table), FAILED)
    table.commit()
    (tmp_path / "output").mkdir()
    (tmp_path / "output" / f"{job.id}.0.0").symlink_to("gone")
    assert list(old_jobs(table, OutputStore(tmp_path), 0, 0, [])) == [job.id]
