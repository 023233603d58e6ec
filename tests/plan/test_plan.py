import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meslab import InputError
from meslab.plan.build import build_plan
from meslab.plan.defaults import fill_in
from meslab.plan.facts import Capabilities, HostFacts, ProcessFolders
from meslab.plan.ports import first_ports
from meslab.spec.load import load_spec
from meslab.spec.resource import totals

ABILITIES = Capabilities(
    "small", ("counted",), marathon=False, many_masters=False, alternative="Go on."
)


def plan_for(spec=None, cpus=8, mem=17_408, warn=lambda text: None, **options):
    spec = fill_in(load_spec(spec, options, warn), ABILITIES)
    host = HostFacts(
        cpus,
        mem,
        45_120,
        False,
        address="127.0.0.1",
        process_folders=ProcessFolders("/nodes", "/programs"),
    )
    return build_plan(spec, {None: host}, first_ports(spec), warn)


def resources(plan):
    return [node.flags["resources"] for node in plan.agents]


def test_the_default_is_two_agents_with_two_gpus_that_divide_the_host():
    plan = plan_for()
    assert [(node.name, node.address[1]) for node in plan.nodes] == [
        ("master", 5050),
        ("agent-1", 5051),
        ("agent-2", 5052),
    ]
    assert resources(plan) == [
        "cpus:4;mem:8192;disk:20000;gpus:2;ports:[31000-31099]",
        "cpus:4;mem:8192;disk:20000;gpus:2;ports:[31100-31199]",
    ]
    assert plan.agents[0].flags["attributes"] == "gpu_mode:counted"
    assert plan.agents[0].flags["master"] == "127.0.0.1:5050"


def test_agents_that_are_processes_have_loopback_addresses_of_their_own():
    agents = plan_for({"agents": [{"count": 199}, {}]}, ip_hostnames=True).agents
    names = [node.flags["hostname"] for node in agents]
    assert names == [node.flags["ip"] for node in agents]
    assert (names[0], names[-1], len(set(names))) == ("127.1.0.1", "127.1.0.200", 200)


def test_the_master_takes_no_offer_back():
    assert "offer_timeout" not in plan_for().master.flags


def test_another_cluster_leaves_5050_to_the_default_one():
    assert plan_for(name="other").master.address[1] == 5100


def test_a_small_host_still_has_a_cpu_and_memory_for_each_gpu():
    assert resources(plan_for(cpus=2, mem=2048, agents=1, gpus=8))[0].startswith("cpus:8;mem:8192;")


def test_what_the_user_names_gets_no_default_even_if_it_is_zero():
    given = "cpus:0;mem(ml):64;disk:0;ports:[];gpus:{a}"
    assert resources(plan_for(resources=given)) == [given]


def test_gpus_in_resources_set_the_number():
    assert resources(plan_for(agents=1, resources="gpus(*):4"))[0].startswith("gpus:4;cpus:8;")


def test_unreserved_stays_explicit_beside_a_default_role():
    group = {"resources": "cpus(*):1;cpus(ml):2", "flags": {"default_role": "ml"}}
    assert resources(plan_for({"agents": [group]}))[0].startswith("cpus(*):1;cpus:2;")


def test_agents_divide_the_ports_of_their_group_and_say_so():
    warnings = []
    plan = plan_for(agents=2, resources="ports:[9000-9002,9010-9010]", warn=warnings.append)
    assert [text.split(";")[0] for text in resources(plan)] == [
        "ports:[9000-9001]",
        "ports:[9002-9002,9010-9010]",
    ]
    assert "divide" in warnings[0]


def test_user_flags_win_over_defaults_under_their_old_names_too():
    flags = {"filter_gpu_resources": True, "slave_ping_timeout": "9secs"}
    master = plan_for({"master_flags": flags}).master.flags
    assert (master["filter_gpu_resources"], master["agent_ping_timeout"]) == ("true", "9secs")
    assert plan_for().master.flags["filter_gpu_resources"] == "false"


def test_a_flag_under_both_its_names_is_refused():
    flags = {"slave_ping_timeout": "9secs", "agent_ping_timeout": "8secs"}
    with pytest.raises(InputError, match="are the same flag of the master"):
        plan_for({"master_flags": flags})


def test_unnamed_groups_get_names_that_are_not_taken():
    plan = plan_for({"agents": [{}, {"name": "agent"}, {}]})
    assert [node.name for node in plan.agents] == ["agent2-1", "agent-1", "agent3-1"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"marathon": True}, "has no Marathon"),
        ({"masters": 3}, "ZooKeeper"),
        ({"agents": {"gpu_mode": "nvidia"}}, "mode nvidia"),
        ({"agents": {"count": 2, "resources": "ports:[80-80]"}}, "cannot share"),
        ({"agents": [{"resources": "ports:[1-5]"}, {"resources": "ports:[5-9]"}]}, r"\[5-5\]"),
        ({"agents": {"resources": "ports:[1-5];ports(ml):[5-9]"}}, "port 5 twice"),
        ({"agents": {"flags": {"port": 1}}}, "'port' itself"),
        ({"agents": {"flags": {"resources": "cpus:1"}}}, "own key"),
        ({"master_flags": {"ip": "0.0.0.0"}}, "'ip' itself"),
    ],
)
def test_what_cannot_be_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        plan_for(spec)


@given(
    groups=st.lists(st.tuples(st.integers(0, 6), st.integers(0, 8), st.booleans()), max_size=4),
    first_port=st.sampled_from([5040, 30_990, 31_150]),
    cpus=st.integers(1, 64),
    mem=st.integers(512, 500_000),
)
def test_no_port_is_given_twice_and_every_gpu_can_be_used(groups, first_port, cpus, mem):
    agents = [
        {"count": count, "gpus": gpus, "resources": f"ports:[{first}-{first + 19}]" if own else ""}
        for first, (count, gpus, own) in zip(itertools.count(first_port, 20), groups)
    ]
    plan = plan_for({"agents": agents}, cpus, mem)
    ports = [node.address[1] for node in plan.nodes]
    for total in (totals(node.resources) for node in plan.agents):
        ports += [port for a, b in total["ports"].spans for port in range(a, b + 1)]
        assert total["cpus"] >= max(total["gpus"], 1)
        assert total["mem"] >= 1024 * max(total["gpus"], 1)
    assert len(ports) == len(set(ports))
    assert len(plan.agents) == sum(count for count, _, _ in groups)
