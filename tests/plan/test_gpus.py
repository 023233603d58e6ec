"""Which agent gets which GPU, on hosts with and without cards."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meslab import InputError
from meslab.drivers.engine.capabilities import engine_capabilities
from meslab.drivers.engine.gpu_detection import (
    DetectedGpus,
    explain_cuda_failure,
    explain_missing_gpus,
)
from meslab.drivers.nvidia_smi import read_cards
from meslab.plan.build import build_plan
from meslab.plan.defaults import fill_in
from meslab.plan.facts import Card, HostFacts, Nvidia
from meslab.plan.ports import first_ports
from meslab.spec.load import load_spec
from meslab.spec.resource import amount

CONTROLS = ("/dev/nvidiactl", "/dev/nvidia-uvm")
LIMITED = {"agents": {"share": 4, "share_limits": True}}


def report(version="550.54.14", uuid="GPU-1", minor=0, memory="15360 MiB"):
    return f"""<nvidia_smi_log><driver_version>{version}</driver_version><gpu><uuid>{uuid}</uuid>
    <product_name>GB10</product_name><minor_number>{minor}</minor_number>
    <fb_memory_usage><total>{memory}</total></fb_memory_usage></gpu></nvidia_smi_log>"""


def with_mps(**fields):
    return read_cards(f"{report(**fields)}\n/usr/bin/nvidia-cuda-mps-control", "runtime", ())


def plan_for(spec=None, cards=4, version="550.54.14", cgroups=2, kind="", nvidia=None, **options):
    found = tuple(Card(f"GPU-{n}", 7 - n, "Tesla T4", 15_360, f"GPU-{n}") for n in range(cards))
    nvidia = nvidia or (Nvidia(found, version, "runtime", CONTROLS) if cards else None)
    engine = SimpleNamespace(
        is_rootless=kind == "rootless", remaps_users=kind == "userns", is_wsl=kind == "wsl"
    )
    capabilities = engine_capabilities(engine, DetectedGpus(nvidia, "It has no card."))
    spec = fill_in(load_spec(spec, {"marathon": False} | options, print), capabilities)
    host = HostFacts(8, 17_408, None, kind in ("", "wsl"), nvidia, cgroup_version=cgroups)
    return build_plan(spec, {None: host}, first_ports(spec), print)


def gpus(plan):
    return [(node.gpu_mode, amount(node.resources, "gpus")) for node in plan.agents]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, [("nvidia", 4)]),
        ({"agents": 2}, [("nvidia", 2)] * 2),
        ({"agents": 3}, [("nvidia", 1)] * 3),
        ({"gpus": 1}, [("nvidia", 1)]),
        ({"resources": "gpus(ml):2;gpus:1"}, [("nvidia", 3)]),
        ({"spec": {"agents": [{"gpus": 1}, {}, {"gpus": 0}]}}, [("nvidia", n) for n in (1, 3, 0)]),
        ({"gpu_mode": "virtual", "gpus": 8}, [("virtual", 8)] * 2),
        ({"cards": 0}, [("virtual", 2)] * 2),
        ({"cards": 1, "kind": "wsl"}, [("counted", 1)]),
        ({"cards": 1, "kind": "wsl", "gpus": 4}, [("counted", 4)]),
        ({"cards": 0, "kind": "wsl"}, [("virtual", 2)] * 2),
        ({"cards": 0, "kind": "rootless"}, [("counted", 2)] * 2),
        ({"cards": 2, "kind": "userns"}, [("counted", 2)]),
    ],
)
def test_auto_takes_the_best_that_the_host_allows(given, expected):
    assert gpus(plan_for(**given)) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"gpus": 5}, "5 cards in all, and the host has 4"),
        ({"agents": 2, "cards": 1}, "2 cards in all, and the host has 1"),
        ({"gpu_mode": "nvidia", "cards": 0}, "It has no card"),
        ({"gpu_mode": "nvidia", "kind": "wsl"}, "/dev/dxg"),
        ({"gpu_mode": "virtual", "kind": "rootless"}, "is rootless"),
        ({"resources": "gpus:1.5"}, "whole number"),
        ({"spec": {"agents": {"gpu_devices": [4]}}}, "GPU 4, which the host does not have"),
        ({"spec": {"agents": {"gpu_devices": [1, "GPU-1"]}}}, "GPU 1 twice"),
        ({"spec": {"agents": {"gpu_devices": [0, 1, 2], "count": 2}}}, "names 3 cards"),
        ({"spec": {"agents": {"gpu_devices": [0], "gpus": 2}}}, "names 1 card"),
        ({"spec": {"agents": {"gpu_devices": [0]}}, "cards": 0}, "picks physical GPUs"),
        ({"spec": {"agents": {"gpu_devices": ["first"]}}}, "index or UUID"),
        ({"spec": {"agents": {"flags": {"nvidia_gpu_devices": "2"}}}}, "key gpu_devices"),
        ({"gpus": 0.25}, "not 0.25. For 1/4 of a GPU.*`share: 4`.*share_limits"),
        ({"spec": {"agents": {"gpus": "0.33"}}}, "`share: 3`"),
        ({"spec": {"agents": {"share_limits": True}}}, "give the key share"),
        ({"spec": LIMITED, "share": 49}, "serves 48 tasks"),
        ({"spec": LIMITED, "cards": 0}, "GPUs are virtual"),
        ({"spec": LIMITED, "kind": "wsl"}, "GPUs are counted"),
        ({"spec": LIMITED, "version": "470.256.02"}, "The host has 470"),
        ({"spec": LIMITED, "nvidia": read_cards(report(), "runtime", ())}, "nvidia-cuda-mps"),
        ({"spec": LIMITED, "nvidia": with_mps(memory="N/A")}, "GB10 has no memory of its own"),
    ],
)
def test_what_cannot_be_had_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        plan_for(**given)


def test_picked_cards_are_renumbered_for_mesos_and_keep_their_minors():
    [agent] = plan_for({"agents": {"gpu_devices": "2, 3"}}).agents
    assert agent.flags["nvidia_gpu_devices"] == "0,1"
    assert agent.flags["isolation"].endswith("cgroups/devices,gpu/nvidia")
    assert agent.container.devices == [*CONTROLS, "/dev/nvidia5", "/dev/nvidia4"]
    assert agent.container.environment["NVIDIA_VISIBLE_DEVICES"] == "GPU-2,GPU-3"
    assert agent.flags["attributes"] == (
        "gpu_model:Tesla_T4;gpu_memory:15360;gpu_driver:550.54.14;gpu_mode:nvidia"
    )


def test_a_driver_version_is_not_turned_into_another_number_and_the_users_attribute_wins():
    attributes = plan_for(version="570.10", attributes="gpu_model:t4").agents[0].attributes
    assert [each for each in attributes if each.name in ("gpu_model", "gpu_driver")] == [
        ("gpu_model", "t4"),
        ("gpu_driver", "v570.10"),
    ]


@pytest.mark.parametrize(("cgroups", "rules"), [(1, 3), (2, 0)])
def test_each_cgroup_version_gets_only_what_it_needs(cgroups, rules):
    capabilities = ["SYS_ADMIN", "NET_ADMIN", "SYS_PTRACE", "IPC_LOCK"]
    container = plan_for(cgroups=cgroups).agents[0].container
    assert (container.cap_add, len(container.device_cgroup_rules)) == (capabilities, rules)


def allowed_devices(agent):
    flag = json.loads(agent.flags.get("allowed_devices", "{}"))
    return [each["device"]["path"] for each in flag.get("allowed_devices", [])]


def test_the_tasks_of_an_agent_without_the_gpu_isolator_may_open_its_cards():
    for group in {"gpu_mode": "counted"}, {"flags": {"isolation": "cgroups/devices"}}:
        [agent] = plan_for({"agents": group | {"gpu_devices": [1]}}).agents
        assert allowed_devices(agent) == agent.container.devices == [*CONTROLS, "/dev/nvidia6"]
    assert allowed_devices(plan_for().agents[0]) == []
    own = {"gpu_mode": "counted", "flags": {"allowed_devices": '{"allowed_devices": []}'}}
    assert allowed_devices(plan_for({"agents": own}).agents[0]) == []


def test_under_wsl_tasks_may_open_dxg_and_cdi_has_one_name_for_all_cards():
    nvidia = read_cards(f"/dev/dxg\n{report(minor='N/A')}", "cdi", ["nvidia.com/gpu=all"])
    [agent] = plan_for(nvidia=nvidia, kind="wsl").agents
    assert allowed_devices(agent) == agent.container.devices == ["/dev/dxg"]
    assert agent.cards == ["nvidia.com/gpu=all"]
    assert explain_cuda_failure(nvidia, '{"opens": [], "cuda": 1}') == ""


def test_a_limited_slot_has_its_part_of_the_memory_and_threads():
    variables = plan_for(LIMITED, nvidia=with_mps(), share=3).agents[0].container.environment
    assert (variables["MESLAB_SLOT_MEGABYTES"], variables["MESLAB_SLOT_PERCENT"]) == ("5120", "33")


@pytest.mark.parametrize(
    ("version", "uuid", "expected"),
    [
        ("", "GPU-1", ("unknown", ["GPU-1"])),
        ("[N/A]", "[Unknown Error]", ("unknown", ["0"])),
        (" 550.54.14 [a; remark]", "", ("550.54.14", ["0"])),
    ],
)
def test_a_report_with_empty_or_odd_fields_is_planned(version, uuid, expected):
    [agent] = plan_for(nvidia=read_cards(report(version, uuid), "runtime", ())).agents
    assert (dict(agent.attributes)["gpu_driver"], agent.cards) == expected


GROUPS = st.fixed_dictionaries(
    {"count": st.integers(0, 2), "gpu_mode": st.sampled_from(["nvidia", "virtual", "counted"])},
    optional={"gpus": st.integers(0, 2)},
)


@given(st.lists(GROUPS, max_size=3))
def test_no_gpu_is_given_twice_and_a_virtual_agent_has_no_way_to_a_card(groups):
    agents = plan_for({"agents": groups}, cards=16).agents
    fenced = [card for node in agents if node.fences_gpus for card in node.container.cards]
    assert len(fenced) == len(set(fenced))
    rules = []
    for node in agents:
        container, count = node.container, amount(node.resources, "gpus")
        if node.gpu_mode == "nvidia":
            assert len(container.cards) == count
        elif node.gpu_mode == "counted":
            assert not set(container.cards) & set(fenced)
        else:
            assert (container.cards, container.devices) == ([], [])
            assert container.environment["NVIDIA_VISIBLE_DEVICES"] == "void"
            minors = [
                int(rule.split()[1].partition(":")[2]) for rule in container.device_cgroup_rules
            ]
            assert all(minor > 255 for minor in minors)
            rules += minors[2:]
    assert len(rules) == len(set(rules))


def test_a_card_without_a_minor_or_memory_of_its_own_is_read():
    report = """WARNING: infoROM is corrupted
    <nvidia_smi_log><driver_version>566.36</driver_version><gpu>
    <product_name>NVIDIA GeForce RTX 4070 Laptop GPU</product_name><uuid>GPU-1</uuid>
    <minor_number>N/A</minor_number><fb_memory_usage><total>N/A</total></fb_memory_usage>
    </gpu></nvidia_smi_log>"""
    [by_index] = read_cards(report, "cdi", []).cards
    assert (by_index.minor, by_index.memory, by_index.handle) == (None, None, "nvidia.com/gpu=0")
    [by_uuid] = read_cards(report, "cdi", ["nvidia.com/gpu=GPU-1"]).cards
    assert by_uuid.handle == "nvidia.com/gpu=GPU-1"


@pytest.mark.parametrize(
    ("seen", "complaint", "fix"),
    [
        (["card"], 'could not select device driver "" with capabilities: [[gpu]]', "the driver"),
        (["driver"], "Failed to initialize NVML: Driver/library version mismatch", "Reboot"),
        (["driver", "card"], "something new", "got: something new"),
        (["driver"], "AMD CDI spec not found", "Restart the engine"),
        ([], "nvml error: driver not loaded", "no NVIDIA card"),
    ],
)
def test_cards_that_cannot_be_used_are_explained(seen, complaint, fix):
    assert fix in explain_missing_gpus(seen, [complaint])
