"""What every driver promises about up, status, ls, env, logs and down."""

import shutil
import subprocess
from pathlib import Path

import pytest

import meslab
from meslab.drivers.registry import driver_class
from meslab.state.store import Store
from tests.support.cli import COMMAND, finish, meslab_cli, meslab_json, spawn
from tests.support.engine import NO_CARDS
from tests.support.observe import eventually, listens, state


@pytest.fixture
def on_driver(on_driver):
    """Each test here sets its hosts up anew, which takes long. The other modules have two."""
    return on_driver | ({"hosts": on_driver["hosts"][:1]} if "hosts" in on_driver else {})


@pytest.fixture
def up(driver, on_driver, name):
    hosts = [word for host in on_driver.get("hosts", []) for word in ("--host", host)]
    place = ["--driver", driver, *hosts, "--name", name]
    return ["up", "--no-marathon", "--gpu-mode", NO_CARDS[driver], *place]


def stop_nodes(name, *nodes):
    record = Store(name).read()
    driver_class(record.driver)(name).stop([n for n in record.plan.nodes if n.name in nodes])


def listed(name):
    return [row["state"] for row in meslab_json("ls") if row["name"] == name]


def test_up_returns_a_usable_cluster_that_outlives_it_and_down_removes_it(up, name, driver, home):
    up += "--gpus", 3, "--resources", "fpgas:{a,b}", "--attributes", "rack:r1"
    status = meslab_json(*up)
    assert (status["name"], status["driver"], status["state"]) == (name, driver, "running")
    real = {agent["id"]: agent for agent in state(status["master_url"])["slaves"]}
    assert len(real) == len(status["agents"]) == 2
    for agent in status["agents"]:
        assert agent["resources"] == real[agent["id"]]["resources"]
        assert agent["attributes"] == {"rack": "r1", "gpu_mode": agent["gpu_mode"]}
        assert (agent["resources"]["gpus"], agent["resources"]["fpgas"]) == (3, "{a, b}")
        assert state(agent["url"])["id"] == agent["id"]
    assert meslab_json("status", "--name", name) == status
    assert meslab_json(*up, "--agents", 2) == status, "a second up with the same spec does nothing"
    assert listed(name) == ["running"]
    assert meslab_json("down", "--name", name) == {"removed": [name]}
    assert not any(
        listens(url) for url in [status["master_url"], *(a["url"] for a in status["agents"])]
    )
    assert listed(name) == []
    assert not (home / "clusters" / name).exists()


def test_exec_runs_in_the_node_with_the_users_streams(up, name):
    meslab_cli(*up, "--agents", 1)
    words = (
        "exec",
        "agent-1",
        "--name",
        name,
        "--",
        "sh",
        "-c",
        'cat; echo "$0" >&2; exit 3',
        "$a b",
    )
    data = bytes(range(256)) * 1000
    result = subprocess.run([*COMMAND, *words], input=data, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (3, data, b"$a b\n")
    cluster = meslab.connect(name)
    assert cluster.exec("master", ["echo", "hi"]).stdout == "hi\n"
    assert cluster.exec("master", ["no-such-program"]).exit_code == 127
    stop_nodes(name, "agent-1")
    assert "agent-1 is not running" in meslab_cli(*words, expect=1).stderr


@pytest.mark.not_on_hosts
@pytest.mark.slow
def test_verify_passes_and_then_fails_without_an_agent(up, name):
    [agent, _] = meslab_json(*up)["agents"]
    checks = {each["id"]: each for each in meslab_json("verify", "--name", name)["checks"]}
    assert [checks[each]["status"] for each in ("resources", "tasks", "queueing")] == ["ok"] * 3
    assert checks["gpu-fencing"]["status"] == ("ok" if agent["fenced"] else "warn")
    assert ("not fenced" in checks["gpu-fencing"]["detail"]) != agent["fenced"]
    eventually(lambda: not state(meslab.connect(name).master_url)["frameworks"])
    stop_nodes(name, "agent-2")
    assert (
        "agent-2: The agent is not registered"
        in meslab_cli("verify", "--name", name, expect=1).stdout
    )


@pytest.mark.not_on_hosts
def test_an_old_handle_does_not_reach_the_cluster_that_has_its_ports_now(on_driver, name):
    old = meslab.up(name=name, agents=1, **on_driver)
    url = old.master_url
    old.down()
    with meslab.up(name=f"{name}-2", agents=0, **on_driver) as stranger:
        assert stranger.master_url == url
        with pytest.raises(meslab.MeslabError, match="not running"):
            old.run(["true"])
        assert meslab.up(name=name, agents=1, **on_driver).master_url == old.master_url != url


def test_env_and_logs(up, name):
    status = meslab_json(*up, "--agents", 1)
    script = meslab_cli("env", "--name", name).stdout + 'echo "http://$MESOS_MASTER"'
    assert subprocess.check_output(["sh", "-c", script], text=True).strip() == status["master_url"]
    assert status["agents"][0]["id"] in meslab_cli("logs", "agent-1", "--name", name).stdout
    assert "master, agent-1" in meslab_cli("logs", "agent-9", "--name", name, expect=2).stderr
    following = spawn("logs", "master", "-f", "--name", name)
    following.stdout.readline()
    meslab.connect(name).run(["true"])
    assert any("meslab-run" in line for line in following.stdout)
    meslab.connect(name).down()
    finish(following)


def test_clusters_side_by_side_share_no_port_and_go_one_by_one(driver, on_driver, name):
    with meslab.up(name=name, gpu_mode=NO_CARDS[driver], **on_driver) as one:
        with meslab.up(name=f"{name}-2", gpu_mode=NO_CARDS[driver], **on_driver) as two:
            agents = one.agents + two.agents
            assert len({one.master_url, two.master_url, *(agent.url for agent in agents)}) == 6
            assert len({agent.resources["ports"] for agent in agents}) == 4
        assert not listens(two.master_url)
        assert one.run(["true"], gpus=1).exit_code == 0


@pytest.mark.not_on_hosts
def test_a_second_up_with_another_spec_shows_the_difference_and_changes_nothing(up, name):
    first = meslab_json(*up)
    for more in [], ["--dry-run"]:
        assert "agents[0].gpus: 2 -> 4" in meslab_cli(*up, "--gpus", 4, *more, expect=1).stderr
    assert meslab_json("status", "--name", name) == first


@pytest.mark.not_on_hosts
def test_two_ups_of_one_name_at_once_give_one_cluster(up):
    first, second = spawn(*up, "--json"), spawn(*up, "--json")
    assert finish(first).stdout == finish(second).stdout


@pytest.mark.parametrize(
    ("nodes", "while_down"),
    [
        (["agent-2"], "degraded"),
        pytest.param(["master"], "degraded", marks=pytest.mark.not_on_hosts),
        (["master", "agent-1", "agent-2"], "stopped"),
    ],
)
def test_a_second_up_restarts_what_died(up, name, nodes, while_down):
    before = meslab_json(*up, "--quick-faults")  # or agents take long to miss their master
    stop_nodes(name, *nodes)
    assert listed(name) == [while_down]
    stopped = [each.name for each in meslab.connect(name).agents if each.state == "stopped"]
    assert stopped == [node for node in nodes if node != "master"]
    assert meslab_json(*up) == before
    results = meslab.connect(name).run_many(["true"], gpus=2, count=2)
    assert [result.exit_code for result in results] == [0, 0]


@pytest.mark.parametrize(
    ("spec", "node", "cause"),
    [
        ("agents: {flags: {gc_delay: soon}}", "agent-", "gc_delay"),
        pytest.param(
            "agents: {flags: {isolation: no/such}}",
            "agent-",
            "no/such",
            marks=pytest.mark.not_on_hosts,
        ),
        pytest.param(
            "master_flags: {allocation_interval: soon}",
            "master",
            "allocation_interval",
            marks=pytest.mark.not_on_hosts,
        ),
    ],
)
def test_a_daemon_that_dies_fails_up_with_its_log_and_leaves_only_logs(
    up, name, driver, spec, node, cause
):
    if driver != "embedded":  # where Clusterd would first abort for want of any cgroups isolator
        spec = spec.replace("no/such", "'cgroups/mem,no/such'")
    Path("meslab.yaml").write_text(spec)
    message = meslab_cli(*up, expect=1).stderr.partition("Error: ")[2]
    assert message.startswith(node)
    assert cause in message
    assert listed(name) == []
    logs = Path(message.rpartition("logs are in ")[2].strip())
    assert any(cause in log.read_text() for log in logs.iterdir())


@pytest.mark.not_on_hosts
def test_retain_keeps_a_failed_cluster(up, name):
    Path("meslab.yaml").write_text("agents: {count: 1, flags: {gc_delay: soon}}")
    meslab_cli(*up, "--retain", expect=1)
    assert listed(name) == ["degraded"]
    assert "gc_delay" in meslab_cli("logs", "agent-1", "--name", name).stdout


@pytest.mark.parametrize(
    "damage", [shutil.rmtree, lambda folder: (folder / "state.json").write_text("{")]
)
@pytest.mark.slow
def test_ls_and_down_work_without_the_state(up, name, home, damage):
    url = meslab_json(*up, "--agents", 1)["master_url"]
    damage(home / "clusters" / name)
    assert listed(name) == ["damaged"]
    assert "meslab down" in meslab_cli("status", "--name", name, expect=1).stderr
    meslab_cli("down", "--name", name)
    assert not listens(url)
    assert listed(name) == []


@pytest.mark.not_on_hosts
def test_a_with_block_removes_only_the_cluster_that_it_created(on_driver, name):
    with meslab.up(name=name, agents=1, **on_driver) as cluster:
        with meslab.connect(name), meslab.up(name=name, agents=1, **on_driver):
            pass
        assert listens(cluster.master_url)
    eventually(lambda: not listens(cluster.master_url))
    with pytest.raises(meslab.MeslabError, match="no cluster named"):
        meslab.connect(name)
