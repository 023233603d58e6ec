"""Jobs that the first format has stored go on in the queue. The contract tests live processes."""

import json
from pathlib import Path

from meslab.base import home
from tests.support.recorded import DATA

SAMPLE = json.loads((DATA / "formats/v1/jobs/job-1/job.json").read_text())


def store(cluster, number, state, **changes):
    """Writes a job as a reboot would have left it."""
    (folder := home.jobs_folder(cluster.name) / f"job-{number}").mkdir(parents=True)
    job = SAMPLE["job"] | {"extras": {}, "constraints": {}, "role": None}
    job["command"] = ["sh", "-c", f"echo {number}$A | tee -a order"]
    record = SAMPLE | {"state": state, "job": job, "workdir": str(Path.cwd()), "exit_code": None}
    record |= {"path": "/usr/bin:/bin", "agent": None}
    (folder / "job.json").write_text(json.dumps(record | changes))
    (folder / "output").write_text("old\n" * (state in ("running", "failed")))
    return folder


def test_up_migrates_each_kind_of_job_and_runs_those_that_had_not_begun(start):
    cluster = start(agents=1, gpus=1)
    store(cluster, 1, "failed", exit_code=3)
    store(cluster, 2, "running")
    store(cluster, 3, "waiting")
    (store(cluster, 4, "queued") / "job.json").write_bytes(bytes(100))
    store(cluster, 5, "queued", workdir="/no/such/folder")
    store(cluster, 10, "queued")
    start(agents=1, gpus=1)
    assert cluster.wait("job-10", 30).exit_code == 0
    jobs = cluster.jobs()
    assert [job.state for job in jobs] == [
        "failed",
        "lost",
        "finished",
        "lost",
        "failed",
        "finished",
    ]
    assert ("damaged" in jobs[3].reason, "not a folder" in jobs[4].reason) == (True, True)
    assert [b"".join(cluster.logs(job.id)) for job in jobs[:3]] == [b"old\n", b"old\n", b"3b\n"]
    assert cluster.wait(cluster.retry("job-1").id, 30).id == "job-11"
    assert Path("order").read_text().split() == ["3b", "10b", "1b"]


def test_a_job_stays_queued_and_can_be_killed_while_the_cluster_is_down(start):
    cluster = start(agents=1, gpus=1)
    for node in "agent-1", "master":
        cluster.node(node).kill()
    for number in 1, 2:
        store(cluster, number, "queued")
    assert [job.state for job in cluster.jobs()] == ["queued", "queued"]
    assert cluster.kill_job("1").state == "killed"
    start(agents=1, gpus=1)
    assert b"".join(cluster.logs("job-2", follow=True)) == b"2b\n"
