"""Marathon, ZooKeeper and several masters, in the plan."""

import pytest

from meslab import InputError
from meslab.lifecycle.compose_plan import plan_for_any_host
from meslab.spec.load import load_spec


def nodes_of(**spec):
    plan = plan_for_any_host(load_spec(spec, {}, pytest.fail), pytest.fail)
    assert len({node.address[1] for node in plan.nodes}) == len(plan.nodes)
    return {node.name: node for node in plan.nodes}


def test_a_lone_master_does_without_zookeeper_and_marathon_is_set_up_for_gpus():
    nodes = nodes_of()
    assert list(nodes) == ["master", "agent-1", "agent-2", "zookeeper", "marathon"]
    assert "zk" not in nodes["master"].flags
    assert " ".join(nodes["marathon"].arguments).startswith(
        "--hostname marathon.localhost --http_port 8080 --master master.localhost:5050 "
        "--zk zk://zookeeper.localhost:5054/marathon --enable_features gpu_resources "
        "--gpu_scheduling_behavior unrestricted"
    )
    assert [name for name, node in nodes.items() if node.container.restarts] == ["marathon"]
    assert list(nodes_of(marathon=False, agents=0)) == ["master"]


@pytest.mark.parametrize(("masters", "quorum"), [(2, "2"), (3, "2"), (5, "3")])
def test_several_masters_are_found_through_zookeeper(masters, quorum):
    nodes = nodes_of(masters=masters, name="other")
    url = "zk://{}:{}/mesos".format(*nodes["zookeeper"].address)
    assert (nodes["master-2"].flags["zk"], nodes["master-2"].flags["quorum"]) == (url, quorum)
    assert nodes["agent-1"].flags["master"] == nodes["marathon"].flags["master"] == url


@pytest.mark.parametrize(
    ("spec", "role", "principal"),
    [
        ({}, "marathon", "marathon"),
        ({"marathon_flags": {"mesos_role": "ml"}}, "ml", "marathon"),
        ({"master_flags": {"roles": "ml"}}, None, None),
        ({"master_flags": {"acls": '{"permissive": true}'}}, None, None),
    ],
)
def test_marathon_gets_a_role_unless_the_master_could_refuse_it(spec, role, principal):
    flags = nodes_of(**spec)["marathon"].flags
    assert (flags.get("mesos_role"), flags.get("mesos_authentication_principal")) == (
        role,
        principal,
    )


def test_the_users_features_are_added_and_switches_take_marathons_form():
    flags = {"enable_features": "secrets", "checkpoint": False, "ha": True}
    words = nodes_of(marathon_flags=flags)["marathon"].arguments
    assert "gpu_resources,secrets" in words
    assert words[-2:] == ["--disable_checkpoint", "--ha"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"marathon_flags": {"http_port": 80}}, "itself"),
        ({"marathon_flags": {"disable_http": True}}, "lock meslab out"),
        ({"master_flags": {"zk": "zk://a/b"}}, "--masters 3"),
        ({"masters": 3, "agents": {"name": "master"}}, "cannot be named"),
    ],
)
def test_what_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        nodes_of(**spec)
