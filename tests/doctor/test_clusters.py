"""The checks of a cluster, on a table of what its daemons might say."""

from dataclasses import replace

import pytest

from meslab.clients.offer_holders import OfferHolder
from meslab.doctor.facts import ClusterView, Facts, FrameworkView
from meslab.drivers.optional import FirewallStatus
from meslab.spec.resources import parse_resources
from meslab.state.status import AgentStatus, MasterStatus, Status
from tests.doctor.hosts import LATE, assert_findings, spec_of

FENCING = "filesystem/linux,cgroups/devices,gpu/nvidia"
SPARK, RUN = FrameworkView("spark", (), 0), FrameworkView("meslab-run", ("GPU_RESOURCES",), 1)


def cluster(
    resources="gpus:2",
    mode="nvidia",
    isolation=FENCING,
    stock=False,
    frameworks=(),
    second="running",
):
    states = {"agent-1": "running", "agent-2": second}
    agents = [
        AgentStatus(name, None, "", state, mode, True, {}, {}, {}, {})
        for name, state in states.items()
    ]
    state = "running" if second == "running" else "degraded"
    status = Status(
        state,
        "URL",
        "running",
        [MasterStatus("master", "", "leading")],
        None,
        None,
        agents,
        [],
        None,
    )
    flags = {"resources": resources, "attributes": f"gpu_mode:{mode}", "isolation": isolation}
    healthy = [name for name, state in states.items() if state == "running"]
    view = ClusterView(
        status,
        {name: flags if name in healthy else LATE for name in states if states[name] != "stopped"},
        {"filter_gpu_resources": "true" if stock else "false"},
        dict.fromkeys(healthy, parse_resources(resources)),
        frameworks,
    )
    return Facts(spec_of(), cluster=view)


CLUSTERS = {
    "none": (Facts(spec_of()), {"cluster": "skip no cluster named 'default'", "offers": "skip"}),
    "all is well": (
        cluster(frameworks=(SPARK, RUN)),
        {
            "agent-flags": "ok agent-1, agent-2: The agent has gpus:2, fenced by gpu/nvidia",
            "master-view": "ok 4 GPUs on 2 agents. Of these, meslab-run holds 1",
            "offers": "ok every framework",
        },
    ),
    "counted": (cluster(mode="counted", isolation="posix/cpu"), {"agent-flags": "ok counted"}),
    "no isolator": (cluster(isolation="cgroups/cpu"), {"agent-flags": "fail lacks gpu/nvidia"}),
    "gpu:4": (
        cluster("memory:1;gpu:4;gpus:0"),
        {
            "agent-flags": "fail Did you mean 'gpus'?",
            "master-view": "warn 0 GPUs",
            "offers": "skip",
        },
    ),
    "gpu:4 beside the default": (
        cluster("gpu:4;gpus:2"),
        {"agent-flags": "warn gpus:2, and 'gpu:4'"},
    ),
    "no GPUs": (cluster("gpus:0", isolation=""), {"master-view": "warn --gpus"}),
    "all reserved": (cluster("gpus(ml):2"), {"master-view": "warn for ml. Only frameworks"}),
    "all in use": (cluster(frameworks=(RUN,) * 4), {"master-view": "warn None is free"}),
    "the stock filter": (cluster(stock=True, frameworks=(RUN,)), {"offers": "warn GPU_RESOURCES"}),
    "the stock filter, and a framework that it starves": (
        cluster(stock=True, frameworks=(RUN, SPARK)),
        {"offers": "fail such as spark."},
    ),
    "offers that the queue saves up": (
        replace(cluster(), offer_holders=[OfferHolder("f-1", "meslab-run", ("S1",))]),
        {"held-offers": "ok No framework", "hostnames": "ok resolves"},
    ),
    "a framework that keeps offers": (
        replace(cluster(), offer_holders=[OfferHolder("f-1", "spark", ("S1",))]),
        {"held-offers": "warn the framework 'spark' (f-1) keeps offers of S1."},
    ),
    "names that do not resolve": (
        replace(cluster(), hostname_problem="No name resolves."),
        {"hostnames": "warn --ip-hostnames"},
    ),
    "an agent without a guard": (
        Facts(spec_of(), cluster=replace(cluster().cluster, guarded={"a": True, "b": False})),
        {"web-pages": "warn can send commands to b."},
    ),
    "a firewall that cannot cover executors": (
        replace(cluster(), firewalls={"a": FirewallStatus(None, "ports are open. Upgrade", [])}),
        {"firewall": "warn On a, ports are open. Upgrade."},
    ),
    "a host whose firewall cannot be read": (
        replace(cluster(), firewalls={"a": FirewallStatus(None, None, []), "b": None}),
        {"firewall": "warn The rules on b could not be read."},
    ),
    "a dead agent": (
        cluster(second="stopped"),
        {"cluster": "fail agent-2 is stopped", "master-view": "ok 2 GPUs on 1 agent"},
    ),
    "a frozen agent": (
        cluster(second="unregistered"),
        {"cluster": "fail agent-2 is unregistered", "agent-flags": "warn agent-2: It gave no"},
    ),
    "a frozen master": (Facts(spec_of(), cluster=LATE), {"cluster": "fail no answer"}),
}


@pytest.mark.parametrize("case", CLUSTERS)
def test_findings(case):
    assert_findings(*CLUSTERS[case])
