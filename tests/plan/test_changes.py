"""Which nodes a changed spec concerns, and what the others keep."""

from itertools import islice

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from meslab import InputError
from meslab.plan.build import build_plan
from meslab.plan.changes import node_changes
from meslab.plan.container import virtual_minors
from meslab.plan.earlier import Earlier
from meslab.plan.facts import Ports
from meslab.plan.ports import all_ports, block_candidates, daemon_candidates, daemon_ports
from meslab.plan.task_network import agent_addresses, task_gateways
from meslab.spec.difference import why_not_in_place
from tests.plan.test_hosts import planned


def changed(cards, old, new, new_cards=None):
    """Returns the plans before and after a change, on hosts with these numbers of cards."""
    old_spec, _, before = planned(cards, old)
    spec, facts, _ = planned(new_cards or cards, new, earlier=old_spec)
    earlier, taken = Earlier(old_spec, before), all_ports(before.nodes)
    daemons, blocks = earlier.ports_needed(spec)
    free = Ports(
        tuple(islice((port for port in daemon_candidates(spec) if port not in taken), daemons)),
        tuple(islice((block for block in block_candidates(spec) if not block & taken), blocks)),
    )
    return before, build_plan(spec, facts, earlier.ports(spec, free), print, earlier)


def names(nodes):
    return " ".join(node.name for node in nodes)


def groups(a, b=None):
    return {"agents": [{"name": "a", "gpus": 1} | a, {"name": "b", "gpus": 1} | (b or {})]}


@pytest.mark.parametrize("cards", [[0], [4]])
@pytest.mark.parametrize(
    ("old", "new", "added", "removed", "restarted", "with_new_id"),
    [
        (groups({}), groups({"count": 3}), "a-2 a-3", "", "marathon", ""),
        (groups({"count": 3}), groups({}), "", "a-2 a-3", "", ""),
        (groups({}), groups({"gpus": 2}), "", "", "a-1", "a-1"),
        (groups({}), groups({"resources": "mem:512"}), "", "", "a-1", "a-1"),
        (groups({"resources": "ports:[80-81]"}), groups({}), "", "", "a-1", "a-1"),
        (groups({}), groups({"flags": {"gc_delay": "1days"}}), "", "", "a-1", ""),
        (groups({}), groups({}) | {"mounts": ["/data"]}, "", "", "a-1 b-1", ""),
        ({}, {"master_flags": {"offer_timeout": "1mins"}}, "", "", "master", ""),
        ({}, {"marathon_flags": {"task_launch_timeout": "1"}}, "", "", "marathon", ""),
        ({"marathon": False}, {"marathon": True}, "zookeeper marathon", "", "", ""),
        ({"marathon": True}, {"marathon": False}, "", "zookeeper marathon", "", ""),
    ],
)
def test_only_the_nodes_concerned_change(cards, old, new, added, removed, restarted, with_new_id):
    found = node_changes(*changed(cards, old, new))
    assert list(map(names, vars(found).values())) == [added, removed, restarted, with_new_id]


def test_an_agent_gives_up_a_card_that_the_spec_names_for_another():
    _, after = changed([2], groups({}), groups({}, {"gpu_devices": [0]}))
    assert [node.cards for node in after.agents] == [["GPU-a1"], ["GPU-a0"]]


def test_an_agent_that_moves_to_a_new_host_is_removed_and_added():
    moved = {"agents": {"hosts": ["a", "b"]}}
    found = node_changes(*changed([0], {"agents": 2}, moved, new_cards=[0, 0]))
    assert [(node.name, node.host) for node in (*found.removed, *found.added)] == [
        ("agent-2", "a"),
        ("agent-2", "b"),
    ]


@pytest.mark.parametrize("cards", [[0, 0], [4, 4]])
def test_an_added_agent_moves_no_other_to_another_host(cards):
    found = node_changes(*changed(cards, groups({}), groups({"count": 2})))
    assert list(map(names, vars(found).values())) == ["a-2", "", "marathon", ""]


def test_agents_move_if_they_no_longer_fit_their_hosts():
    three = {"agents": {"count": 2, "gpus": 3}}
    _, after = changed([4], {"agents": {"count": 2, "gpus": 2}}, three, new_cards=[4, 4])
    assert [node.host for node in after.agents] == ["a", "b"]


def test_new_names_for_the_web_guard_restart_every_guarded_node():
    plans = changed([0], {"agents": 1}, {"agents": 1, "allowed_hosts": ["a.example"]})
    assert names(node_changes(*plans, restart_guarded=True).restarted) == "master agent-1 marathon"


GROUP = st.fixed_dictionaries(
    {"count": st.integers(0, 3), "gpus": st.integers(0, 2)},
    optional={"gpu_mode": st.sampled_from(["virtual", "counted"]), "share": st.just(2)},
)


@given(st.lists(st.sampled_from([0, 8]), min_size=1, max_size=2), GROUP, GROUP, GROUP, GROUP)
def test_no_change_gives_a_port_a_gpu_or_an_address_twice(cards, a, b, new_a, new_b):
    try:
        _, plan = changed(cards, groups(a, b), groups(new_a, new_b))
    except InputError:
        assume(False)
    daemons = [port for node in plan.nodes for port in daemon_ports(node)]
    assert all_ports(plan.nodes).size == len(daemons) + 100 * len(plan.agents)
    held = [(n.host, card) for n in plan.agents if n.fences_gpus for card in n.cards]
    held += [(n.host, m) for n in plan.agents for m in virtual_minors(n.container) if m >= 1000]
    held += agent_addresses(plan.agents)
    assert len(set(held)) == len(held)
    gateways = set(
        zip((node.host for node in plan.agents), task_gateways(plan.agents), strict=True)
    )
    assert len(gateways) == len(dict(gateways)) == len({gateway for _, gateway in gateways})


@pytest.mark.parametrize(
    ("update", "why"),
    [
        ({"driver": "docker"}, "another driver"),
        ({"masters": 3}, "number of masters"),
        ({"auth": True}, "`auth`"),
        (lambda hosts: hosts[::-1], "first hosts"),
        (lambda hosts: [hosts[0], hosts[1].model_copy(update={"user": "bob"})], "the host b"),
    ],
)
def test_what_cannot_change_in_place(update, why):
    spec = planned([0, 0])[0]
    update = {"hosts": update(spec.hosts)} if callable(update) else update
    assert why in why_not_in_place(spec, spec.model_copy(update=update))
    assert why_not_in_place(spec, planned([0, 0, 0])[0]) is None
