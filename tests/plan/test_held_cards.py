"""Clusters that are planned one after another on a host, each seeing the others' arguments."""

from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meslab import InputError
from meslab.drivers.engine.capabilities import engine_capabilities
from meslab.drivers.engine.gpu_detection import DetectedGpus
from meslab.lifecycle.cards import with_earlier_cards
from meslab.plan.build import build_plan
from meslab.plan.defaults import fill_in
from meslab.plan.facts import Card, HostFacts, Nvidia
from meslab.plan.held_cards import with_holders
from meslab.plan.model import Plan
from meslab.plan.ports import first_ports
from meslab.spec.load import load_spec

CARDS = tuple(Card(f"GPU-{n}", n, "Tesla T4", 15_360, f"GPU-{n}") for n in range(4))
ENGINE = SimpleNamespace(is_rootless=False, remaps_users=False, is_wsl=False)


def plan(name, running=(), stored=None, user="ada", **group):
    lines = "\n".join(" ".join(node.arguments) for each in running for node in each.nodes)
    nvidia = with_holders(Nvidia(CARDS, "550.54.14", "runtime", ()), lines, name, name, user)
    spec = load_spec({"agents": group, "marathon": False}, {}, print)
    spec = fill_in(spec, engine_capabilities(ENGINE, DetectedGpus(nvidia)))
    hosts = {None: HostFacts(8, 17_408, None, True, nvidia, cgroup_version=2)}
    hosts = with_earlier_cards(hosts, stored) if stored else hosts
    return build_plan(spec, hosts, first_ports(spec), print)


def cards(of):
    return [node.cards for node in of.agents]


groups = st.fixed_dictionaries(
    {"gpu_mode": st.sampled_from(["auto", "nvidia", "counted", "virtual"])},
    optional={
        "count": st.integers(1, 2),
        "gpus": st.integers(0, 2),
        "share": st.just(2),
        "gpu_devices": st.lists(st.integers(0, 3), min_size=1, max_size=2, unique=True),
    },
)


@given(st.lists(groups, min_size=2, max_size=4))
def test_no_card_is_in_two_clusters(wanted):
    running = []
    for number, group in enumerate(wanted):
        with suppress(InputError):
            running.append(plan(f"c{number}", running, **group))
    taken = [card for each in running for card in {c for own in cards(each) for c in own}]
    assert len(taken) == len(set(taken))


def test_the_second_takes_the_rest_and_the_third_gets_virtual_gpus_or_the_holders_names():
    first = plan("a", gpu_devices=[1], user="DOMAIN\\ada $x")
    second = plan("b", [first])
    assert cards(second) == [["GPU-0", "GPU-2", "GPU-3"]]
    assert [node.gpu_mode for node in plan("c", [first, second]).agents] == ["virtual"] * 2
    with pytest.raises(InputError) as refusal:
        plan("c", [first, second], gpu_mode="nvidia")
    assert refusal.value.cause.endswith(
        "The cluster 'b' of the user ada holds the cards 0, 2, 3. "
        "The cluster 'a' of the user DOMAIN_ada__x holds the card 1."
    )


def test_a_new_plan_keeps_a_clusters_own_cards_when_earlier_ones_have_become_free():
    stored = plan("b", [plan("a", gpus=1)], count=2, gpus=1)
    assert cards(stored) == [["GPU-1"], ["GPU-2"]]
    assert plan("b", [stored], stored, count=2, gpus=1) == stored


def test_the_new_fields_of_an_agent_are_stored():
    [agent] = plan("a").agents
    agent = replace(agent, landlock_devices={}, visible_cards=[])
    assert Plan.from_json(Plan((agent,)).to_json()).nodes == (agent,)
