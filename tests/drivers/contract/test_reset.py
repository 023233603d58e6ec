"""`meslab reset`, and the files that flags name."""

import json
from pathlib import Path

import psutil
import pytest
import urllib3

import meslab
from meslab.clients.endpoint import Endpoint
from meslab.lifecycle.reset.snapshots import windows
from tests.support.cli import meslab_cli, meslab_json
from tests.support.framework import Framework
from tests.support.observe import processes_mentioning, state

ANY = {"type": "ANY"}
STRICT = {
    "permissive": False,
    "register_agents": [{"principals": ANY, "agents": ANY}],
    "register_frameworks": [{"principals": ANY, "roles": ANY}],
    "reserve_resources": [{"principals": ANY, "roles": ANY}],
}
SECRET = 'top $ecret {{ "é" }}'


@pytest.fixture(params=["embedded", pytest.param("docker", marks=pytest.mark.docker)])
def here(request):
    """The arguments of `meslab.up` for the drivers that start quickly."""
    return {
        "driver": request.getfixturevalue(request.param),
        "marathon": False,
        "quick_faults": True,
    }


def running(cluster, name):
    """A framework that never acknowledges the end of its task, so that a drain never ends."""
    framework = Framework(cluster, name=name, failover_timeout=600)
    framework.launch("sleep 600")
    return framework.until("state", "TASK_RUNNING")["agent_id"]


def reserve(master, agent):
    cpus = {"name": "cpus", "type": "SCALAR", "scalar": {"value": 0.5}}
    resources = [cpus | {"reservations": [{"type": "DYNAMIC", "role": "ml"}]}]
    master.operator("RESERVE_RESOURCES", {"agent_id": {"value": agent.id}, "resources": resources})


def messages(cluster):
    return [change["message"] for change in cluster.reset()["changes"]]


def assert_as_new(cluster, names):
    agents = sorted(cluster.agents, key=lambda agent: agent.name)
    found = [(each.name, each.state, each.reserved, each.used["cpus"]) for each in agents]
    assert found == [(name, "running", {}, 0) for name in names]
    assert state(cluster.master_url)["frameworks"] == []
    results = cluster.run_many(["true"], count=len(names), gpus=2, gang=True, timeout=30)
    assert sorted((each.agent, each.exit_code) for each in results) == [(n, 0) for n in names]
    assert messages(cluster) == []


@pytest.mark.slow
def test_work_drains_and_maintenance_end_and_the_queue_goes_on(here, name):
    cluster = meslab.up(name=name, agents=2, gpus=2, **here)
    master, (first, second) = Endpoint("master", cluster.master_url), cluster.agents
    jobs = [cluster.submit(["sleep", "600"], gpus=2, cpus=0.1, mem=64).id for _ in range(3)]
    cluster.wait_for_tasks(count=2)
    reserve(master, first)
    drained = running(cluster, "mine")
    [other] = {first.id, second.id} - {drained["value"]}
    master.operator("DRAIN_AGENT", {"agent_id": drained})
    master.operator("DEACTIVATE_AGENT", {"agent_id": {"value": other}})
    schedulers = processes_mentioning("meslab.jobs.scheduler")

    said = meslab_cli("reset", "--name", name)
    assert said.stdout == ""
    for line in (
        *(f"Killed the job {jobs[2]}.", "Tore down the framework 'mine'"),
        *(f"Reactivated {first.name}.", f"Reactivated {second.name}."),
        f"Unreserved cpus(ml):0.5 on {first.name}.",
    ):
        assert line in said.stderr
    assert [job.id for job in cluster.jobs() if job.exit_code is not None] == jobs
    assert all(map(psutil.Process.is_running, schedulers))
    assert_as_new(cluster, [first.name, second.name])

    [agent] = (each for each in state(cluster.master_url)["slaves"] if each["id"] == first.id)
    down = {"hostname": agent["hostname"], "ip": agent["pid"].split("@")[1].split(":")[0]}
    window = {"unavailability": {"start": {"nanoseconds": 0}}}
    schedule = {"windows": [window | {"machine_ids": [down, {"hostname": "later"}]}]}
    master.operator("UPDATE_MAINTENANCE_SCHEDULE", {"schedule": schedule})
    master.operator("START_MAINTENANCE", {"machines": [down]})
    changes = meslab_json("reset", "--name", name)["changes"]
    ended = {each["name"] for each in changes if each["kind"] == "maintenance"}
    assert (ended, windows(master)) == ({down["hostname"], "later"}, [])
    assert_as_new(cluster, [first.name, second.name])


def test_nodes_return_to_what_up_left(here, name):
    cluster = meslab.up(name=name, agents=3, gpus=2, **here)
    gone, killed, removed = cluster.agents
    job = cluster.submit(["sleep", "600"], count=4, gpus=2)
    cluster.wait_for_tasks(count=3)
    removed.remove()
    assert cluster.add_agent(gpus=5).name == removed.name
    killed.kill()
    master = Endpoint("master", cluster.master_url)
    master.operator("MARK_AGENT_GONE", {"agent_id": {"value": gone.id}})
    cluster.node("master").pause()
    assert sorted(messages(cluster)) == [
        f"Killed the job {job.id}.",
        "Put back agent-3, which had been removed.",
        "Removed agent-3, which had been added.",
        "Resumed master.",
        "Started agent-1.",
        "Started agent-2.",
    ]
    assert [each.resources["gpus"] for each in cluster.agents] == [2, 2, 2]
    assert_as_new(cluster, ["agent-1", "agent-2", "agent-3"])


def subscription_status(url):
    """Subscribes a framework that then stays, and returns the HTTP status."""
    info = {"name": "mine", "user": "root", "principal": "me", "failover_timeout": 600}
    call = {"type": "SUBSCRIBE", "subscribe": {"framework_info": info}}
    options = {"json": call, "preload_content": False}
    with urllib3.request("POST", f"{url}/api/v1/scheduler", **options) as response:
        assert response.status != 200 or b"SUBSCRIBED" in next(response.read_chunked())
        return response.status


def test_credentials_and_strict_acls_reach_their_nodes_and_no_command_line(on_driver, name):
    Path("my conf").mkdir()
    Path("my conf/acls.json").write_text(json.dumps(STRICT))
    Path("my conf/acls.json").chmod(0o600)
    Path("my conf/gc").write_text("3days")
    credentials = [{"principal": "me", "secret": SECRET}]
    spec = {
        "master_flags": {
            "credentials": credentials,
            "acls": "acls.json",
        },
        "agents": {"count": 1, "flags": {"http_credentials": credentials, "gc_delay": "file://gc"}},
    }
    Path("my conf/meslab.yaml").write_text(json.dumps(spec))
    cluster = meslab.up("my conf/meslab.yaml", name=name, **on_driver)
    [agent], url = cluster.agents, cluster.master_url
    flags = state(agent.url)["flags"]
    assert flags["gc_delay"] == "3days"
    file = agent.host.file(flags["http_credentials"])
    assert json.loads(file.content) == {"credentials": credentials}
    assert processes_mentioning("ecret {{") == []
    if cluster.driver != "ssh":  # where the host's folder keeps other users out
        assert file.mode == 0o600

    Path("my conf/gc").write_text("4days")
    agent.stop()
    agent.start()
    assert state(agent.url)["flags"]["gc_delay"] == "4days"

    assert messages(cluster) == []
    assert subscription_status(url) == 200
    if cluster.driver == "ssh":
        with pytest.raises(meslab.MeslabError, match="The master's ACLs hide a framework"):
            cluster.reset()
        return
    wiped = "Restarted all nodes without their state, since the master's ACLs hide a "
    assert messages(cluster) == [f"{wiped}framework."]
    reserve(Endpoint("master", url), cluster.agents[0])
    assert messages(cluster) == [f"{wiped}reservation."]
    assert (messages(cluster), subscription_status(url)) == ([], 200)
