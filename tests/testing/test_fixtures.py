"""The fixtures, as another project's tests meet them."""

import re
from pathlib import Path

import psutil
import pytest

import meslab
from tests.support.framework import Framework
from tests.support.observe import eventually, processes_mentioning, state
from tests.testing.conftest import started_by_tests

CLEANING = """
    def reserve(cluster, cpus, port, *more):
        mine = {"reservations": [{"type": "DYNAMIC", "role": "ml"}]}
        span = {"range": [{"begin": port, "end": port}]}
        resources = [
            {"name": "cpus", "type": "SCALAR", "scalar": {"value": cpus}} | mine,
            {"name": "ports", "type": "RANGES", "ranges": span} | mine,
            *(each | mine for each in more),
        ]
        agent = {"agent_id": {"value": cluster.agents[0].id}}
        master = Endpoint("master", cluster.master_url)
        master.operator("RESERVE_RESOURCES", agent | {"resources": resources})
        if more:
            disk = {"persistence": {"id": "v"}, "volume": {"container_path": "v", "mode": "RW"}}
            master.operator("CREATE_VOLUMES", agent | {"volumes": [resources[2] | {"disk": disk}]})

    def first_port(cluster):
        return int(cluster.agents[0].resources["ports"][1:6])

    def frameworks(cluster):
        return [each["name"] for each in state(cluster.master_url)["frameworks"]]

    def running(cluster, name):
        framework = Framework(cluster, "GPU_RESOURCES", name=name, failover_timeout=600)
        framework.launch("sleep 600")
        framework.until("state", "TASK_RUNNING")
        return framework

    NAMES = set()

    @pytest.fixture(autouse=True)
    def one_cluster(mesos_cluster):
        NAMES.add(mesos_cluster.name)
        assert len(NAMES) == 1

    @pytest.mark.meslab(agents=3)
    class TestWithWiderFixtures:
        @pytest.fixture(scope="class", autouse=True)
        @classmethod
        def wider(cls, mesos_cluster):
            mesos_cluster.agents[2].kill()
            reserve(mesos_cluster, 0.5, first_port(mesos_cluster))
            return running(mesos_cluster, "wider")

        def test_makes_a_mess(self, mesos_cluster):
            disk = {"name": "disk", "type": "SCALAR", "scalar": {"value": 8}}
            reserve(mesos_cluster, 0.25, first_port(mesos_cluster) + 1, disk)
            mesos_cluster.add_agent()
            self.kept = running(mesos_cluster, "own")
            mesos_cluster.agents[1].pause()

        def test_only_the_wider_fixtures_things_are_left(self, mesos_cluster):
            agents, port = mesos_cluster.agents, first_port(mesos_cluster)
            assert [each.state for each in agents] == ["running", "running", "stopped"]
            assert agents[0].reserved == {"ml": {"cpus": 0.5, "ports": f"[{port}-{port}]"}}
            assert frameworks(mesos_cluster) == ["wider"]
            mesos_cluster.agents[1].remove()

    @pytest.mark.meslab(agents=3, gpus=2)
    def test_all_is_as_at_first(mesos_cluster):
        agents = sorted(mesos_cluster.agents, key=lambda each: each.name)
        assert [(a.name, a.state, a.reserved, a.used["cpus"]) for a in agents] == [
            (f"agent-{number}", "running", {}, 0) for number in (1, 2, 3)
        ]
        assert frameworks(mesos_cluster) == []
        assert mesos_cluster.run(["true"], gpus=1).exit_code == 0
"""


@pytest.mark.parametrize("where", ["embedded", pytest.param("docker", marks=pytest.mark.docker)])
@pytest.mark.slow
def test_each_test_finds_only_what_wider_fixtures_made(project, where, request):
    project.run(CLEANING, f"--meslab-driver={request.getfixturevalue(where)}", summary="3 passed")


@pytest.mark.slow
def test_shapes_are_reused_and_private_clusters_end_with_their_owner(project):
    source = """
        NAMES, PRIVATE = [], []

        @pytest.fixture(scope="module")
        def follower(mesos_cluster):
            return mesos_cluster.name

        @pytest.fixture(scope="module")
        def lasting(mesos_cluster_factory):
            return mesos_cluster_factory(agents=0)

        @pytest.mark.parametrize("shape", [
            (2, 2),
            pytest.param((3, 4), marks=pytest.mark.meslab(agents=3, gpus=4)),
            pytest.param((2, 2), marks=pytest.mark.meslab(gpus=2)),
        ])
        def test_shape(mesos_cluster, follower, shape):
            count, gpus = shape
            agents = mesos_cluster.agents
            sizes = [[each.resources[key] for key in ("gpus", "cpus", "mem")] for each in agents]
            assert sizes == [[gpus, 4, 4096]] * count
            assert (follower, mesos_cluster.marathon_url) == (mesos_cluster.name, None)
            NAMES.append(follower)

        def test_private(mesos_cluster_factory, lasting):
            assert NAMES[0] == NAMES[2] != NAMES[1]
            PRIVATE.append(mesos_cluster_factory(agents=1, gpus=7))
            assert PRIVATE[0].run(["true"], gpus=7).exit_code == 0

        def test_afterwards(lasting):
            assert PRIVATE[0].status()["state"] == "stopped"
            assert lasting.status()["state"] == "running"
    """
    project.run(source, summary="5 passed")


@pytest.mark.slow
def test_parameters_patches_and_undone_fixtures_leak_nothing(project):
    source = """
        import urllib3

        @pytest.fixture(scope="module", params=["a", "b"])
        def grown(mesos_cluster):
            return mesos_cluster.add_agent()

        @pytest.fixture(autouse=True)
        def elsewhere(monkeypatch, tmp_path):
            monkeypatch.setenv("MESLAB_HOME", str(tmp_path))

        @pytest.mark.parametrize("turn", [1, 2])
        def test_undoes_it(mesos_cluster, grown, turn):
            assert [each.name for each in mesos_cluster.agents][2:] == [grown.name]
            if turn == 1:
                grown.remove()

        def test_fails_with_mocks(mesos_cluster, mesos_cluster_factory, monkeypatch):
            mesos_cluster_factory(agents=0)
            monkeypatch.setattr(urllib3.PoolManager, "request", lambda *a, **k: 1 / 0)
            assert False
    """
    assert "The rest could not be read: ZeroDivision" in project.run(
        source, summary="1 failed, 4 passed"
    )


@pytest.mark.slow
def test_markers_take_any_key_and_cleaning_copes_with_operators_and_acls(project):
    Path("lab.yaml").write_text("master_flags: {cluster: file, weights: 'a=2'}\nagents: 1")
    Path("delay").write_text("3days")
    source = """
        pytestmark = [
            pytest.mark.meslab(master_flags={"cluster": "module"}, flags={"gc_delay": "file://delay"}),
            pytest.mark.filterwarnings("error::meslab.MeslabWarning"),
        ]
        ANY = {"type": "ANY"}
        ACLS = {
            "permissive": False,
            "register_agents": [{"principals": ANY, "agents": ANY}],
            "register_frameworks": [{"principals": ANY, "roles": ANY}],
            "run_tasks": [{"principals": ANY, "users": ANY}],
        }

        def busy(cluster):
            framework = Framework(cluster, "GPU_RESOURCES", failover_timeout=600)
            framework.launch("sleep 600")
            return framework.until("state", "TASK_RUNNING")

        def test_flags(mesos_cluster, mesos_cluster_factory, monkeypatch):
            monkeypatch.chdir("/")
            private = mesos_cluster_factory(master_flags={"--weights": "b=3"}, count=2)
            shared, own = (state(each.master_url)["flags"] for each in (mesos_cluster, private))
            assert (shared["cluster"], shared["weights"]) == ("module", "a=2")
            assert (own["cluster"], own["weights"], len(private.agents)) == ("file", "b=3", 2)
            assert state(mesos_cluster.agents[0].url)["flags"]["gc_delay"] == "3days"

        @pytest.mark.parametrize("call", ["DRAIN_AGENT", "DEACTIVATE_AGENT", "GET_AGENTS"])
        def test_operator(mesos_cluster, call):
            agent = {"agent_id": busy(mesos_cluster)["agent_id"]}
            Endpoint("master", mesos_cluster.master_url).operator(call, agent)

        @pytest.mark.meslab(master_flags={"acls": ACLS})
        class TestStrict:
            @pytest.fixture(scope="class")
            @classmethod
            def wider(cls, mesos_cluster):
                return busy(mesos_cluster)

            @pytest.mark.parametrize("leaves_one", [False, True, False])
            def test_only_the_fixtures_framework_is_there(self, mesos_cluster, wider, leaves_one):
                [agent] = mesos_cluster.agents
                assert agent.id == wider["agent_id"]["value"]
                assert len(state(agent.url)["frameworks"]) == 1
                assert mesos_cluster.reset() == {"changes": []}
                if leaves_one:
                    Framework(mesos_cluster, failover_timeout=600)

        @pytest.mark.meslab(driver="docker")
        def test_elsewhere(mesos_cluster): ...
    """
    options = "--meslab-spec=lab.yaml", "--meslab-driver=embedded"
    said = project.run(source, *options, summary="7 passed, 1 skipped")
    assert "The test needs the docker driver, and this run has embedded." in said


NEEDY = """
    @pytest.mark.meslab(cards=True)
    def test_cards(mesos_cluster): ...

    @pytest.mark.meslab(fenced=True)
    def test_fenced(mesos_cluster): ...

    def test_marathon(marathon): ...

    def test_masters(mesos_cluster_factory):
        mesos_cluster_factory(masters=3)

    @pytest.mark.meslab(agnets=3)
    def test_mistyped(mesos_cluster): ...
"""


@pytest.mark.slow
def test_what_the_host_lacks_is_a_skip_with_its_reason_or_else_a_failure(project):
    said = project.run(NEEDY, summary="4 skipped, 1 error")
    for reason in "real GPUs", "fenced GPUs", "Marathon, which the embedded", "3 masters":
        assert f"The test needs {reason}" in said
    assert "no keyword 'agnets'.\nDid you mean 'agents'?" in said
    Path("pytest.ini").write_text("[pytest]\nmeslab_strict = true")
    project.run(NEEDY, summary="1 failed, 4 errors")


def test_a_failure_is_reported_with_its_causes_and_its_cluster_can_be_kept(project):
    Path("shapes").mkdir()
    Path("shapes/lab.yaml").write_text("agents: {count: 1, attributes: 'rack:r7'}")
    Path("pytest.ini").write_text("[pytest]\nmeslab_spec = shapes/lab.yaml")
    source = """
        def test_earlier(mesos_cluster):
            assert mesos_cluster.run("echo old news >&2; exit 1").exit_code == 1

        def test_fails(mesos_cluster):
            mesos_cluster.run("echo out of $((6 * 7)) cheese >&2; exit 1")
            blind = Framework(mesos_cluster, name="blind", failover_timeout=600)
            mesos_cluster.wait_for_tasks(timeout=0.3)

        def test_goes_on(mesos_cluster):
            assert state(mesos_cluster.master_url)["frameworks"] == []
            assert mesos_cluster.agents[0].attributes["rack"] == "r7"
    """
    said = project.run(source, "--meslab-keep", summary="1 failed, 2 passed")
    with meslab.connect(re.search(r"`meslab down --name (\S+)`", said)[1]) as kept:
        meslab.wait_until(  # the queue's framework leaves a second after its last job
            lambda: [each["name"] for each in state(kept.master_url)["frameworks"]],
            lambda names: names == ["blind"],
        )
        kept.down()
    assert " s for 1 in TASK_RUNNING" in said
    assert "'blind' lacks the capability GPU_RESOURCES" in said
    assert "'meslab-run' lacks" not in said
    assert ("stderr: out of 42 cheese" in said, "stderr: old news" in said) == (True, False)
    assert re.search(r"==> master <==(\n.*)+Adding framework.*blind(.*\n)+==> agent-1 <==", said)


def test_an_attached_cluster_keeps_all_that_the_tests_did_not_make(project, start):
    cluster = start(agents=3)
    theirs = Framework(cluster, name="theirs")
    cluster.agents[2].kill()
    source = """
        def test_breaks(mesos_cluster):
            (master := mesos_cluster.node("master")).pause()
            master.resume()  # after which all that is there is in view again
            mesos_cluster.agents[0].pause()
            mesos_cluster.add_agent()
            meslab.connect(mesos_cluster.name).agents[1].kill()  # as a colleague might
            Framework(mesos_cluster, name="unknown", failover_timeout=600)
            with pytest.raises(meslab.MeslabError, match="do not remove"):
                mesos_cluster.down()

        @pytest.mark.meslab(gpus=3)
        def test_wants_more(mesos_cluster): ...

        @pytest.mark.meslab(agents=[{"count": 3, "gpus": 8}], masters=None)
        def test_wants_a_larger_group(mesos_cluster): ...

        @pytest.mark.meslab(master_flags={"weights": "a=2"})
        def test_wants_a_flag(mesos_cluster): ...
    """
    said = project.run(
        source, "--meslab-attach", cluster.name, summary="1 passed, 3 skipped, 1 warning"
    )
    assert "may be somebody else's: framework" in said
    assert [agent.state for agent in cluster.agents] == ["running", "stopped", "stopped"]
    assert sorted(each["name"] for each in state(cluster.master_url)["frameworks"]) == [
        "theirs",
        "unknown",
    ]
    theirs.scheduler.teardown()


@pytest.mark.slow
def test_under_xdist_each_worker_has_its_own(project):
    source = """
        @pytest.mark.parametrize("number", range(4))
        def test_alone(mesos_cluster, number):
            assert state(mesos_cluster.master_url)["frameworks"] == []
            assert mesos_cluster.run(["true"], gpus=1).exit_code == 0
            assert str(os.getpid()) in mesos_cluster.name
            Framework(mesos_cluster, failover_timeout=600)
    """
    project.run(source, "-n2", summary="4 passed")


@pytest.mark.parametrize("options", [[], ["-n1"]])
def test_a_killed_pytest_leaves_no_cluster(project, options):
    source = """
        def test_hangs(mesos_cluster):
            child = os.fork()
            open("ready", "w").write(str(child)) if child else None
            time.sleep(100)
    """
    with project.start(source, *options) as process:
        eventually(lambda: Path("ready").exists() and Path("ready").read_text())
        [name] = started_by_tests()
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    try:
        eventually(lambda: not started_by_tests() and not processes_mentioning(name), 10)
    finally:
        for member in filter(psutil.Process.is_running, family):
            member.kill()


def test_a_run_that_does_not_use_it_loads_and_starts_nothing(project):
    source = """
        def test_nothing():
            import psutil
            assert psutil.Process().children() == []
            assert not {"meslab.testing.manager", "meslab.api", "meslab.spec", "docker"} & LOADED
    """
    Path("conftest.py").write_text("import builtins, sys\nbuiltins.LOADED = set(sys.modules)")
    project.run(source, summary="1 passed")
