"""Plans for clusters that have hosts of their own."""

from dataclasses import replace

import pytest
import yaml
from hypothesis import assume, given
from hypothesis import strategies as st

from meslab import InputError
from meslab.drivers.engine.labels import Labels
from meslab.drivers.hosts.capabilities import hosts_capabilities
from meslab.drivers.hosts.inventory import inventory_of, inventory_text
from meslab.drivers.hosts.login import Login
from meslab.lifecycle.compose_plan import plan_for_any_host
from meslab.plan.build import build_plan
from meslab.plan.defaults import fill_in
from meslab.plan.earlier import Earlier
from meslab.plan.facts import Card, HostFacts, HostSlot, Nvidia, Ports
from meslab.plan.ports import all_ports, daemon_ports, first_ports
from meslab.spec.load import load_spec
from meslab.spec.resource import amount

CONTROLS = ("/dev/nvidiactl", "/dev/nvidia-uvm")


def facts_of(name, number, cards):
    found = tuple(Card(f"GPU-{name}{n}", n, "T4", 15_360, f"GPU-{name}{n}") for n in range(cards))
    nvidia = Nvidia(found, "550.54.14", "request", CONTROLS) if cards else None
    return HostFacts(4, 8192, None, True, nvidia, cgroup_version=None, address=f"10.0.0.{number}")


def planned(cards, spec=None, machine="x86_64", earlier=None, **options):
    """`cards` are those of the hosts a, b and so on."""
    hosts = dict(zip("abcdef", cards, strict=False))
    spec = load_spec(spec, options | {"hosts": list(hosts)}, print)
    host_slots = [HostSlot(name, count) for name, count in hosts.items()]
    spec = fill_in(spec, hosts_capabilities("ssh", spec, host_slots, machine, "No card."), earlier)
    facts = {name: facts_of(name, n, count) for n, (name, count) in enumerate(hosts.items(), 1)}
    return spec, facts, build_plan(spec, facts, first_ports(spec), print)


def plan_for(*arguments, **options):
    return planned(*arguments, **options)[2]


def layout(plan):
    return " ".join(
        f"{node.host}:{node.gpu_mode[0]}{amount(node.resources, 'gpus'):g}" for node in plan.agents
    )


@pytest.mark.parametrize(
    ("cards", "spec", "expected"),
    [
        ([4], {}, "a:n4"),
        ([4, 1], {}, "a:n4 b:n1"),
        ([0, 4, 4], {}, "b:n4 c:n4"),
        ([0], {}, "a:v2 a:v2"),
        ([0, 0, 0], {}, "a:v2 b:v2 c:v2"),
        ([4], {"agents": 2}, "a:n2 a:n2"),
        ([4, 2], {"agents": {"count": 3, "gpus": 2}}, "a:n2 b:n2 a:n2"),
        ([1, 4], {"agents": {"count": 2, "gpus": 2}}, "b:n2 b:n2"),
        ([2, 4], {"agents": [{"gpus": 2}, {"gpus": 4}]}, "a:n2 b:n4"),
        ([0, 4], {"agents": [{"name": "gpu"}, {"name": "cpu", "gpus": 0}]}, "b:n4 a:v0"),
        ([0, 4], {"agents": [{"hosts": "a"}, {"hosts": ["b", "b"]}]}, "a:v2 b:n2 b:n2"),
        ([4, 4], {"agents": {"gpu_devices": [2, 3], "hosts": "b"}}, "b:n2"),
    ],
)
def test_agents_go_where_the_cards_are(cards, spec, expected):
    assert layout(plan_for(cards, spec)) == expected


@pytest.mark.parametrize(
    ("cards", "group", "message"),
    [
        ([2, 2], {"count": 1, "gpus": 4}, "4 cards in all, and a has 2"),
        ([2, 2], {"count": 5}, "3 cards in all, and a has 2"),
        ([0, 2], {"hosts": "a", "gpu_mode": "nvidia"}, "a has no card"),
        ([2, 2], {"hosts": "z"}, "the host 'z', which 'hosts' does not list"),
        ([2, 2], {"hosts": "a, b", "gpu_devices": [0, 1]}, "GPUs of one host"),
    ],
)
def test_what_the_hosts_cannot_give_is_refused(cards, group, message):
    with pytest.raises(InputError, match=message):
        plan_for(cards, {"agents": group})


@pytest.mark.parametrize(("quick", "pings"), [(False, [None, None]), (True, ["1secs", "3"])])
def test_hosts_keep_mesoss_ping_times_unless_faults_are_to_be_quick(quick, pings):
    flags = plan_for([0], quick_faults=quick).master.flags
    assert [flags.get("agent_ping_timeout"), flags.get("max_agent_ping_timeouts")] == pings


def test_flags_differ_from_a_laptops_only_in_addresses_and_gpu_facts():
    group = {"count": 2, "gpus": 2, "resources": "cpus:4;mem:4096", "attributes": "rack:r1"}
    spec = {"masters": 3, "agents": group, "quick_faults": True}
    laptop, hosts = plan_for_any_host(load_spec(spec, {}, print), print), plan_for([2, 2], spec)
    on_cards = "rack:r1;gpu_model:T4;gpu_memory:15360;gpu_driver:550.54.14;gpu_mode:nvidia"
    # One more port is planned, on which the master calls Marathon back, before ZooKeeper's.
    ours, theirs = (str(plan.nodes[-2].address[1]) for plan in (laptop, hosts))
    for at_home, away in zip(laptop.nodes, hosts.nodes, strict=True):
        expected = {name: value.replace(ours, theirs) for name, value in at_home.flags.items()}
        if away.role == "agent":
            assert expected.pop("attributes") == "rack:r1;gpu_mode:virtual"
            expected["attributes"] = on_cards
        assert (away.name, away.flags) == (at_home.name, expected)
        assert away.container.base_image == at_home.container.base_image
    assert [node.host for node in hosts.nodes] == list("aba" + "ab" + "aa")
    assert hosts.addresses["agent-2.localhost"] == hosts.addresses["agent-2"] == "10.0.0.2"


def test_marathon_is_left_out_where_its_image_cannot_run():
    assert plan_for([0], machine="aarch64").marathon is None
    with pytest.raises(InputError, match="for x86_64, and a is not"):
        plan_for([0], machine="aarch64", marathon=True)


groups = st.fixed_dictionaries(
    {"count": st.integers(0, 3), "gpus": st.none() | st.integers(0, 3)},
    optional={"gpu_mode": st.sampled_from(["virtual", "counted"])},
)


@given(
    st.lists(st.integers(0, 8), min_size=1, max_size=4),
    st.lists(groups, min_size=1, max_size=3),
    st.sampled_from([1, 3]),
    st.sampled_from(["default", "other"]),
)
def test_no_card_or_port_is_given_twice_and_planning_again_changes_nothing(
    cards, agents, masters, name
):
    try:
        spec, facts, plan = planned(cards, {"agents": agents, "masters": masters, "name": name})
    except InputError:
        assume(False)
    owned = [
        (n.host, card) for n in plan.agents if n.gpu_mode == "nvidia" for card in n.container.cards
    ]
    assert len(set(owned)) == len(owned)
    assert all(card.startswith(f"GPU-{host}") for host, card in owned)
    daemons = [port for node in plan.nodes for port in daemon_ports(node)]
    assert all_ports(plan.nodes).size == len(daemons) + 100 * len(plan.agents)
    earlier = Earlier(spec, plan)
    assert build_plan(spec, facts, earlier.ports(spec, Ports((), ())), print, earlier) == plan


@pytest.mark.parametrize("text", ["{{ 7 * 7 }}", "{% raw %}", "a{#b", "#jinja2:x"])
def test_a_text_that_looks_like_a_template_is_marked_as_none(text):
    plan = plan_for([0], marathon=False)
    plan = replace(plan, nodes=(replace(plan.master, flags=plan.master.flags | {"cluster": text}),))
    written = inventory_text(inventory_of(plan, Labels("default", ""), [Login("a", "a")], {}))
    assert f"cluster: !unsafe '{text}'" in written
    assert yaml.safe_load(written.replace("!unsafe", ""))["meslab"]["hosts"]["a"]["meslab_ports"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("box", [("box", "box", None, None)]),
        ("a, b\nc", [(name, name, None, None) for name in "abc"]),
        (["ada@10.0.0.5:2222"], [("10.0.0.5-2222", "10.0.0.5", "ada", 2222)]),
        (["ssh://ada@corp.example@box:22/"], [("box", "box", "ada@corp.example", 22)]),
        (
            ["[fd00::1]:22", "fd00::2"],
            [("fd00--1", "fd00::1", None, 22), ("fd00--2", "fd00::2", None, None)],
        ),
        ({"host": "ada@box", "port": "2", "name": "big"}, [("big", "box", "ada", 2)]),
    ],
)
def test_hosts_as_people_write_them(given, expected):
    hosts = load_spec({"hosts": given}, {}, print).hosts
    assert [(each.label, each.host, each.user, each.port) for each in hosts] == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["-oProxyCommand=id"], "is not a host"),
        (["-x@box"], "not the name of a user"),
        (["box;id"], "is not a host"),
        (["box:99999"], "65535"),
        (["box", "ada@box"], "box is listed twice"),
        ([{"host": "ada@box", "user": "bob"}], "has the user ada, but 'user' is bob"),
        ([{"host": "box", "address": "box.lan"}], "not an IPv4 address"),
        ([{"host": "box", "usr": "ada"}], "Did you mean 'user'"),
        ([{"host": "box", "name": "all"}], "Ansible"),
        ([f"h{number}" for number in range(101)], "limit of 100"),
    ],
)
def test_hosts_that_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        load_spec({"hosts": given}, {}, print)
