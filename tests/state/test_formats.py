"""Files of each released format version must open whole. They are never edited."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from unittest.mock import ANY

import pytest

import meslab
from meslab.base.reporter import Reporter
from meslab.drivers.engine.engine_file import EngineFile
from meslab.drivers.hosts.hosts_file import HostsFile
from meslab.drivers.vm.driver import VmDriver
from meslab.jobs.folder_format import JobFolder
from meslab.jobs.job import Job
from meslab.jobs.records import snapshot_of
from meslab.jobs.request import Request
from meslab.jobs.scheduler.database import Database
from meslab.jobs.scheduler.model import Settings
from meslab.jobs.scheduler.outputs import OutputStore
from meslab.jobs.scheduler.table import JobTable
from meslab.lifecycle import planning
from meslab.lifecycle.down import remove_cluster
from meslab.lifecycle.jobs import stop_queue
from meslab.lifecycle.target import resolve
from meslab.spec.load import load_spec
from meslab.spec.model import Spec
from meslab.state.store import Store
from tests.support.recorded import DATA

V1 = DATA / "formats/v1"


@pytest.fixture
def state_file(tmp_path, monkeypatch):
    monkeypatch.setenv("MESLAB_HOME", str(tmp_path))
    path = tmp_path / "clusters/lab/state.json"
    path.parent.mkdir(parents=True)
    path.write_bytes((V1 / "state.json").read_bytes())
    yield path
    stop_queue("lab")


def test_a_version_1_state_opens_whole(state_file):
    cluster = meslab.connect("lab")
    assert (cluster.master_url, cluster.status()["state"]) == ("http://127.0.0.1:5100", "stopped")
    assert [
        (each.name, each.resources["gpus"], each.resources["mem"]) for each in cluster.agents
    ] == [
        ("gpu-1", 4, 16_384),
        ("gpu-2", 4, 16_384),
        ("cpu-1", 0, 4096),
    ]
    assert cluster.agents[2].reserved == {"ml": {"cpus": 1}}


def test_a_version_1_spec_still_describes_the_cluster_that_it_made(state_file):
    target = resolve(load_spec(V1 / "meslab.yaml", {}, pytest.fail))
    assert target.existing.spec["master_flags"] == {"offer_timeout": "30secs"}
    assert target.changes() == []


def test_a_newer_state_is_neither_misread_nor_removed(state_file):
    state_file.write_text(json.dumps({"version": 2}))
    with pytest.raises(meslab.MeslabError, match="newer meslab"):
        remove_cluster("lab", Reporter())
    assert state_file.exists()


def test_a_stopped_cluster_whose_home_has_moved_is_planned_in_the_new_one(state_file):
    plan = planning.preview(resolve(load_spec(V1 / "meslab.yaml", {}, pytest.fail)), pytest.fail)
    assert plan.master.flags["work_dir"] == f"{state_file.parent}/nodes/master/work"


def test_a_version_1_docker_cluster_opens_whole_and_is_looked_for_on_its_engine(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("MESLAB_HOME", str(tmp_path))
    shutil.copytree(V1 / "docker", tmp_path / "clusters/lab")
    record = Store("lab").read()
    stored = json.loads((V1 / "docker/state.json").read_text())
    assert record.plan.to_json()["nodes"] == [
        {**node, "container": ANY} for node in stored["nodes"]
    ]
    for node, was in zip(record.plan.nodes, stored["nodes"], strict=True):
        assert vars(node.container).items() >= was["container"].items()
    spec = load_spec(V1 / "docker/meslab.yaml", {}, pytest.fail)
    assert Spec.model_validate(record.spec).mounts == spec.mounts
    with pytest.raises(meslab.MeslabError, match=r"/run/engine\.sock"):
        meslab.connect("lab").status()


def test_a_version_1_cluster_on_hosts_opens_whole(state_file):
    shutil.copy(V1 / "ssh/state.json", state_file)
    stored, record = json.loads(state_file.read_text()), Store("lab").read()
    assert record.faults == {"cpu-1": "paused"}
    for node, was in zip(record.plan.nodes, stored["nodes"], strict=True):
        assert vars(node.container).items() >= was.pop("container").items()
        assert vars(node).items() >= was.items()
    asked = load_spec(V1 / "ssh/meslab.yaml", {}, pytest.fail)
    kept = Spec.model_validate(record.spec)
    assert (kept.hosts, kept.ec2, kept.vm) == (asked.hosts, asked.ec2, asked.vm)
    assert (kept.ec2.ttl_seconds, kept.hosts[1].label) == (4 * 3600, "big")


@pytest.mark.parametrize("driver", ["ssh", "ec2"])
def test_a_version_1_hosts_file_opens_whole_and_a_newer_one_is_not_misread(state_file, driver):
    hosts_file = HostsFile("lab")
    shutil.copytree(V1 / driver, hosts_file.folder)
    stored = json.loads((V1 / driver / "hosts.json").read_text())
    assert {"version": 1, **json.loads(json.dumps(asdict(hosts_file.read())))} == stored
    (hosts_file.folder / "hosts.json").write_text(json.dumps(stored | {"version": 2}))
    with pytest.raises(meslab.MeslabError, match="newer meslab"):
        hosts_file.read()


def test_a_version_1_vm_file_opens(state_file):
    shutil.copy(V1 / "vm/vm.json", state_file.parent)
    assert "lab" in VmDriver.clusters()
    assert EngineFile("lab", "vm.json").read()["DOCKER_HOST"].startswith("unix:///lima/")


def test_a_version_1_job_opens_whole(state_file):
    shutil.copytree(V1 / "jobs", state_file.with_name("jobs"))
    cluster = meslab.connect("lab")
    assert cluster.jobs() == [
        meslab.DetachedJob("job-1", "failed", ["sh", "x"], 1, 3, "gpu-1", None)
    ]
    assert b"".join(cluster.logs("job-1")) == b"half done\n"
    stored = json.loads((V1 / "jobs/job-1/job.json").read_text())["job"]
    assert asdict(Job(**stored)).items() >= stored.items()
    assert cluster.wait("1").tasks == [meslab.JobTask(0, "failed", 3)]


def test_a_version_1_queue_opens_whole_and_a_newer_one_is_refused(tmp_path):
    shutil.copytree(V1 / "queue/output", tmp_path / "output")
    with closing(sqlite3.connect(tmp_path / "queue.sqlite")) as sql:
        sql.executescript((V1 / "queue/queue.sql").read_text())
    with closing(Database(tmp_path)) as database:
        table = JobTable(database)
        ended = snapshot_of(table.describe(table.row("1")))
        assert (ended.state, ended.label, ended.user) == ("failed", "lr 0.1", "ada")
        assert [task.exit_code for task in ended.tasks] == [0, 1]
        assert list(OutputStore(tmp_path).read("job-1", 1, 1)) == [b"task 1\n"]
        running, queued = table.jobs["job-2"], table.jobs["job-3"]
        assert [task.agent for task in running.live.values()] == ["agent-1"]
        assert Request.from_json(running.submission.request).job.env == {"RATE": "0.1"}
        assert (queued.job.gang, queued.after, queued.pending) == (True, ("job-2",), 2)
        assert Settings(**table.variables["settings"]).plan.master.address == ("127.0.0.1", 5100)
    with closing(sqlite3.connect(tmp_path / "queue.sqlite")) as sql:
        sql.execute("PRAGMA user_version = 99")
    with pytest.raises(meslab.MeslabError, match="was made by a newer meslab"):
        Database(tmp_path)


@pytest.mark.parametrize(
    ("sample", "folder", "read"),
    [
        ("state.json", "clusters/lab", lambda path: Store("lab").read()),
        ("docker/engine.json", "clusters/lab", lambda path: EngineFile("lab").read()),
        ("vm/vm.json", "clusters/lab", lambda path: EngineFile("lab", "vm.json").read()),
        ("jobs/job-1/job.json", "clusters/lab/jobs/job-1", lambda path: JobFolder(path).read()),
        ("ssh/hosts.json", "hosts/lab", lambda path: HostsFile("lab").read()),
    ],
    ids=["state.json", "engine.json", "vm.json", "job.json", "hosts.json"],
)
def test_each_stored_file_of_version_99_is_refused(tmp_path, monkeypatch, sample, folder, read):
    monkeypatch.setenv("MESLAB_HOME", str(tmp_path))
    (tmp_path / folder).mkdir(parents=True)
    path = Path(shutil.copy(V1 / sample, tmp_path / folder))
    assert read(path.parent)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(meslab.MeslabError, match="was made by a newer meslab"):
        read(path.parent)
