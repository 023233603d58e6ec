"""What every driver promises about `stop`, a changed spec, and what `down` says."""

import re

import pexpect
import pytest

import meslab
from meslab.clients.endpoint import Endpoint
from meslab.state.store import Store
from tests.support.cli import COMMAND, finish, meslab_cli, meslab_json, spawn
from tests.support.engine import NO_CARDS
from tests.support.observe import eventually, listens, state

NAME = "lasting"
NAMED = "--name", NAME
# It takes longer to end than a stopping node would give it.
SAVES_ON_SIGTERM = "trap 'sleep 4; echo saved; exit' TERM; echo ready; while :; do sleep 0.1; done"


@pytest.fixture(scope="module")
def up(driver, on_driver):
    """Gives the module's cluster a spec. Its groups `a` and `b` have one agent each by default."""

    def up(a=None, b=None, yes=True, **keys):
        group = {"count": 1, "gpus": 1, "gpu_mode": NO_CARDS[driver], "resources": "disk:2048"}
        groups = [
            group | {"name": name, "attributes": f"group:{name}"} | (changes or {})
            for name, changes in (("a", a), ("b", b))
        ]
        spec = {"agents": groups, "quick_faults": True} | keys
        return meslab.up(spec, name=NAME, yes=yes, **on_driver)

    with up():
        yield up


@pytest.fixture
def cluster(up):
    cluster = up()
    yield cluster
    if Store(NAME).read():
        meslab.up(name=NAME).reset()


def started_on(cluster, group, script="echo ready; exec sleep 600", **options):
    job = cluster.submit(script, gpus=1, constraints={"group": group}, **options)
    eventually(lambda: b"ready" in b"".join(cluster.logs(job.id)))
    return job.id


def start_times(cluster):
    urls = {"master": cluster.master_url} | {agent.name: agent.url for agent in cluster.agents}
    return {name: state(url)["start_time"] for name, url in urls.items()}


def ids(cluster):
    return {agent.name: agent.id for agent in cluster.agents}


def volume_file(cluster, agent):
    [node] = [each for each in Store(NAME).read().plan.agents if each.name == agent]
    return f"{node.flags['work_dir']}/volumes/roles/db/data/file"


def make_volume(cluster, agent):
    master, on = Endpoint("master", cluster.master_url, login=None), {"value": ids(cluster)[agent]}
    disk = {"name": "disk", "type": "SCALAR", "scalar": {"value": 1000}}
    disk["reservations"] = [{"type": "DYNAMIC", "role": "db"}]
    master.operator("RESERVE_RESOURCES", {"agent_id": on, "resources": [disk]})
    volume = {"persistence": {"id": "data"}, "volume": {"mode": "RW", "container_path": "data"}}
    master.operator("CREATE_VOLUMES", {"agent_id": on, "volumes": [disk | {"disk": volume}]})
    write = ["sh", "-c", 'echo kept >"$0"', volume_file(cluster, agent)]
    eventually(lambda: cluster.exec(agent, write).exit_code == 0)


def has_volume(cluster, agent):
    [found] = [each for each in cluster.agents if each.name == agent]
    content = cluster.exec(agent, ["cat", volume_file(cluster, agent)]).stdout
    return (found.reserved, content) == ({"db": {"disk": 1000}}, "kept\n")


@pytest.mark.slow
def test_stop_ends_jobs_gently_and_up_resumes_the_queue_history_and_volumes(cluster):
    make_volume(cluster, "a-1")
    before, done = ids(cluster), cluster.wait(cluster.submit("echo earlier").id)
    running = started_on(cluster, "a", SAVES_ON_SIGTERM, grace=60)
    run = spawn("run", *NAMED, "sh", "-c", "echo ready; exec sleep 600")
    run.stdout.readline()
    on_a = {"gpus": 1, "constraints": {"group": "a"}}
    waiting = [cluster.submit("true", **on_a).id for _ in range(2)]
    urls = [cluster.master_url, *(agent.url for agent in cluster.agents)]

    stop = meslab_cli("stop", *NAMED)
    assert re.search(f"Ended the running tasks of {running}, run-.*\n.*`meslab retry", stop.stderr)
    assert "2 jobs keep their place" in stop.stderr
    assert "ended by `meslab stop`" in finish(run, 143).stderr
    assert cluster.status()["state"] == "stopped"
    assert cluster.driver == "ssh" or not any(map(listens, urls))  # a tunnel keeps its ports
    assert cluster.job(waiting[0]).reason.startswith("The cluster is stopped.")
    doctor = ["doctor", "--timeout", 60]
    for words, code in (["status"], 0), (["ls"], 0), (["run", "true"], 1), (doctor, 1):
        result = meslab_cli(words[0], *NAMED, *words[1:], expect=code)
        assert re.search("`meslab up.*` resumes", result.stdout + result.stderr)
    assert meslab_json("stop", *NAMED)["ended"] == []

    assert meslab_json("up", *NAMED)["state"] == "running"
    first, second = (cluster.wait(each, timeout=120) for each in waiting)
    assert (first.exit_code, second.exit_code, first.started < second.started) == (0, 0, True)
    assert (ids(cluster), has_volume(cluster, "a-1")) == (before, True)
    assert b"".join(cluster.logs(done.id)) == b"earlier\n"
    assert (cluster.job(running).state, cluster.job(running).exit_code) == ("killed", 143)
    assert b"".join(cluster.logs(running)).endswith(b"saved\n")
    assert cluster.retry(running).command == cluster.job(running).command


def test_a_change_is_shown_first_and_restarts_only_the_agent_concerned(cluster, up):
    make_volume(cluster, "a-1")
    on_a, on_b = started_on(cluster, "a"), started_on(cluster, "b")
    waiting = cluster.submit("echo $MESLAB_MEM", gpus=1, constraints={"group": "a"}).id
    times, before = start_times(cluster), ids(cluster)
    change = {"resources": "disk:2048;mem:777"}

    with pytest.raises(meslab.MeslabError, match="--yes applies") as refusal:
        up(a=change, yes=False)
    assert refusal.value.cause.splitlines()[1:] == [
        "  agents[0].resources: disk:2048 -> disk:2048;mem:777",
        f"The change restarts a-1{' on one' * (cluster.driver == 'ssh')}.",
        f"Mesos gives a new agent id to a-1{' on one' * (cluster.driver == 'ssh')}. "
        "Reservations and persistent volumes stay.",
        f"That ends the running tasks of {on_a}.",
    ]
    with pytest.raises(meslab.MeslabError, match=r"reserved disk:1000 on a-1, .* have disk:999"):
        up(a={"resources": "disk:999"})
    assert (start_times(cluster), cluster.job(on_a).state) == (times, "running")

    up(a=change)
    assert [name for name, at in start_times(cluster).items() if at != times[name]] == ["a-1"]
    assert [name for name, each in ids(cluster).items() if each != before[name]] == ["a-1"]
    assert len(state(cluster.master_url)["slaves"]) == 2
    assert cluster.wait(waiting, timeout=120).exit_code == 0
    assert b"".join(cluster.logs(waiting)) == b"777\n"
    assert cluster.job(on_a).reason == "The task was ended by a change of the cluster's spec."
    assert (cluster.job(on_b).state, has_volume(cluster, "a-1")) == ("running", True)


def test_agents_are_added_and_removed_while_the_others_run_on(cluster, up):
    job, times = started_on(cluster, "b"), start_times(cluster)
    up(a={"count": 2})
    assert list(ids(cluster)) == ["a-1", "a-2", "b-1"]
    both = cluster.run_many("true", count=2, gang=True, gpus=1, constraints={"group": "a"})
    assert {each.agent for each in both} == {"a-1", "a-2"}
    make_volume(cluster, "a-2")
    with pytest.raises(meslab.MeslabError, match="deletes the data of the volume data"):
        up(yes=False)
    up()
    assert (start_times(cluster), cluster.job(job).state) == (times, "running")
    assert {each["id"] for each in state(cluster.master_url)["slaves"]} == {*ids(cluster).values()}


def test_a_change_that_fails_is_undone(cluster, up):
    job, record = started_on(cluster, "b"), Store(NAME).read()
    with pytest.raises(meslab.MeslabError, match="gc_delay") as failure:
        up(a={"count": 2, "flags": {"gc_delay": "soon"}})
    assert "The change was undone, and the cluster runs with its earlier spec" in failure.value.fix
    assert (Store(NAME).read(), cluster.status()["state"]) == (record, "running")
    assert cluster.run("true", gpus=1, constraints={"group": "a"}).exit_code == 0
    assert cluster.job(job).state == "running"


@pytest.mark.not_on_hosts
def test_down_says_what_it_ends_and_asks_only_on_a_terminal(cluster):
    running = started_on(cluster, "a")
    waiting = cluster.submit("true", gpus=1, constraints={"group": "a"}).id
    terminal = pexpect.spawn(COMMAND[0], [*COMMAND[1:], "down", *NAMED], timeout=120)
    terminal.expect(f"the running job {running}.*the waiting job {waiting}.*Remove the cluster")
    terminal.sendline("n")
    terminal.expect(pexpect.EOF)
    assert (terminal.wait(), cluster.job(running).state) == (1, "running")
    assert f"the running job {running}" in meslab_cli("down", *NAMED).stderr
    assert not Store(NAME).read()
