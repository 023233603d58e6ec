"""What every driver promises about shared GPUs, roles, sets, discovery and detached jobs."""

import secrets
from pathlib import Path

import pytest
import yaml

import meslab
from tests.support.cards import OPENABLE
from tests.support.cli import finish, meslab_cli, meslab_json, spawn
from tests.support.engine import CHECKOUT, NO_CARDS
from tests.support.jobs import timed_out
from tests.support.observe import eventually, processes_mentioning, state

EXAMPLES = CHECKOUT / "examples"


@pytest.fixture(scope="module")
def examples(driver, on_driver):
    """The groups of two examples, in one cluster."""
    sharing, fpgas = (
        yaml.safe_load((EXAMPLES / n / "meslab.yaml").read_text()) for n in ("sharing", "fpgas")
    )
    boards = fpgas["agents"] | {"discover": str(EXAMPLES / "fpgas/find-fpgas")}
    spec = {"agents": [*sharing["agents"], boards]}
    with meslab.up(spec, name="kinds", gpu_mode=NO_CARDS[driver], **on_driver) as up:
        yield up
        for _ in range(3):  # which `down` is to end
            up.submit("sleep 600", resources="fpgas:2")
    eventually(lambda: not processes_mentioning("/clusters/kinds/jobs/"))


@pytest.fixture
def cluster(examples):
    yield examples
    eventually(lambda: not state(examples.master_url)["frameworks"])


def holding(cluster, count, *options, script="echo ready"):
    """A run whose tasks are all running, and the line that each has printed."""
    words = "--name", cluster.name, "--count", count, *options
    run = spawn("run", *words, "sh", "-c", f"{script}\nsleep 600")
    return run, [run.stdout.readline().strip() for _ in range(count)]


def release(run):
    run.terminate()
    finish(run, 143)


@pytest.mark.slow
def test_four_jobs_share_one_gpu_and_the_fifth_waits(cluster, driver):
    run, opened = holding(
        cluster, 4, "--gpus", 1, "--constraint", "gpu_shared:true", script=OPENABLE
    )
    if driver != "embedded":
        assert (len(set(opened)), len(opened[0].split())) == (1, 1)
    fifth = timed_out(cluster, gpus=1, constraints={"gpu_shared": True})
    assert (fifth.agent, "the most free on one agent is 0" in fifth.reason) == (None, True)
    assert cluster.run(["true"], gpus=1).agent == "whole-1"
    row = meslab_cli("status", "--name", cluster.name).stdout.partition("\nsmall-1")[2]
    assert ("4/4" in row, "4 slots of 1 GPU" in row) == (True, True)
    release(run)
    kinds = [(each.attributes["hasGpu"], each.attributes["gpu_shared"]) for each in cluster.agents]
    assert kinds == [("true", "false"), ("true", "true"), ("false", "false")]


@pytest.mark.not_on_hosts
def test_a_role_has_its_own_gpus_first_and_two_gpus_are_never_two_slots(cluster):
    with pytest.raises(meslab.InputError, match="Reserved for other roles: 2 GPUs"):
        cluster.run(["true"], gpus=2)
    run, _ = holding(cluster, 1, "--gpus", 2, "--role", "ml", "--mem", 64, "--cpus", 0.1)
    assert cluster.run(["true"], gpus=1, constraints={"gpu_shared": "f*"}).agent == "whole-1"
    release(run)
    assert cluster.run(["true"], gpus=3, role="ml/vision").exit_code == 0


@pytest.mark.not_on_hosts
def test_each_task_is_told_its_own_item_of_a_set(cluster):
    run, items = holding(cluster, 2, "--resources", "fpgas:1", script="echo $MESLAB_FPGAS")
    assert sorted(items) == ["f0", "f1"]
    third = timed_out(cluster, resources={"fpgas": 1})
    assert "wants 1 of fpgas; the most free on one agent is 0" in third.reason
    release(run)
    both = cluster.run("echo $MESLAB_FPGAS $MESLAB_PORTS", resources="fpgas:2;ports:2")
    first = int(cluster.agents[2].resources["ports"][1:6])
    assert both.stdout == f"f0,f1 {first},{first + 1}\n"
    assert cluster.agents[2].attributes["fpgas_made_up"] == "true"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resources": "fpgas:3"}, "wants 3 of fpgas; the most on one agent is 2"),
        ({"resources": "fpgas:0.5"}, "counted in whole items"),
        ({"resources": "fpgas:{f0}"}, "as a number"),
        ({"resources": "gpus:1", "gpus": 2}, "two amounts of gpus"),
        ({"constraints": {"gpu_shard": "true"}}, "Did you mean 'gpu_shared'"),
        ({"constraints": {"hasGpu": "yes"}}, "The agents have hasGpu:false, hasGpu:true"),
        ({"constraints": {"gpu_shared": "true"}, "gpus": 2}, "slots would be of the same GPU"),
        ({"role": "m l"}, "is not a role"),
    ],
)
@pytest.mark.not_on_hosts
def test_what_could_never_run_is_refused_and_not_queued(cluster, options, message):
    before = cluster.jobs()
    with pytest.raises(meslab.InputError, match=message):
        cluster.submit(["true"], **options)
    assert cluster.jobs() == before


def test_detached_jobs_run_in_order_and_keep_their_outcomes(cluster, driver):
    count, gate = 20 if driver == "embedded" else 6, f"/tmp/gate-{secrets.token_hex(8)}"
    script = f"echo $N; until [ -e {gate} ]; do sleep 0.05; done; echo end >&2; exit $N"
    small = {"gpus": 1, "constraints": {"gpu_shared": True}}
    ids = [cluster.submit(script, env={"N": n}, **small).id for n in range(count)]
    expected = ["running"] * 4 + ["waiting"] + ["queued"] * (count - 5)
    meslab.wait_until(lambda: [job.state for job in cluster.jobs()] == expected, timeout=90)
    cluster.exec("small-1", ["touch", gate])
    jobs = meslab.wait_until(
        cluster.jobs, lambda js: all(j.exit_code is not None for j in js), timeout=120
    )
    cluster.exec("small-1", ["rm", gate])
    assert [(job.exit_code, job.agent) for job in jobs] == [(n, "small-1") for n in range(count)]
    assert [job.state for job in jobs[:2]] == ["finished", "failed"]
    assert [b"".join(cluster.logs(each)) for each in ids] == [
        b"%d\nend\n" % n for n in range(count)
    ]
    assert [job.started for job in jobs] == sorted(job.started for job in jobs)


@pytest.mark.slow
def test_a_detached_job_is_followed_and_killed_from_the_command_line(cluster):
    name = "--name", cluster.name
    words = "run", *name, "--detach", "--resources", "fpgas:2", "sh", "-c", "echo begun; sleep 600"
    first, second, third = (meslab_cli(*words).stdout.strip() for _ in range(3))
    following = spawn("logs", first, "-f", *name)
    assert following.stdout.readline() == "begun\n"
    eventually(lambda: "wants 2 of fpgas" in meslab_cli("jobs", *name).stdout)
    for job in third, second, first.removeprefix("job-"):
        assert meslab_json("kill", job, *name)["state"] == "killed"
    finish(following)
    assert [job["agent"] for job in meslab_json("jobs", *name)[-3:]] == ["boards-1", None, None]
    assert "no job 'job-999'" in meslab_cli("kill", "job-999", *name, expect=2).stderr


@pytest.mark.not_on_hosts
def test_verify_knows_shared_gpus(cluster):
    checks = {each["id"]: each["status"] for each in cluster.verify()["checks"]}
    assert "fail" not in checks.values()
    assert checks["queueing"] == "ok"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("#!/bin/sh\necho no board >&2; exit 3", "exited with status 3. Its output:\n  no board"),
        ("#!/bin/sh\necho 'resources: fpgas=2'", "printed what meslab cannot use"),
        ("#!/bin/sh\nhead -c 3000000 /dev/zero > scratch && exit 124", "exited with status 124"),
        ("#!/bin/sh\necho hello", "Its output:\n  hello"),
    ],
)
def test_a_script_that_fails_stops_up_with_its_output(on_driver, name, script, message):
    Path("find it").write_text(script)
    with pytest.raises(meslab.MeslabError, match=message):
        meslab.up({"agents": {"discover": "find it"}}, name=name, **on_driver)
    assert name not in [row["name"] for row in meslab_json("ls")]
