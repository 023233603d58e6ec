"""Apache's own master and agent, with the flags and ports that the plan gives them."""

import os
import socket
from contextlib import nullcontext
from pathlib import Path

import psutil
import pytest
import urllib3

import meslab
from meslab.drivers.embedded.flags import SUPPORTED
from meslab.drivers.embedded.library import library_path
from meslab.drivers.loopback import is_free
from meslab.lifecycle.auth import AUTH_ADVICE, has_other_login_users
from tests.support import recorded
from tests.support.cli import finish, meslab_cli, meslab_json, spawn
from tests.support.nodes import daemon
from tests.support.observe import state


def real_agents(start, kind):
    """Each recorded case, with what a real agent makes of it when meslab passes it on."""
    cases = recorded.accepted(kind)
    groups = [{"name": f"case{n}", kind: case["text"]} for n, case in enumerate(cases)]
    for group in groups:
        if "gpus" not in group[kind].replace("vgpus", ""):
            group["gpus"] = 0
    cluster = start({"agents": groups})
    assert cluster.run(["true"]).exit_code == 0
    return zip(cases, [state(agent.url) for agent in cluster.agents], strict=True)


def test_recorded_resources_mean_the_same_to_a_real_agent(start):
    for case, real in real_agents(start, "resources"):
        assert {name: real["resources"][name] for name in case["total"]} == case["total"]
        reserved = {
            role: {name: value for name, value in resources.items() if value}
            for role, resources in real["reserved_resources"].items()
        }
        assert reserved == case["reserved"]


def test_recorded_attributes_mean_the_same_to_a_real_agent(start):
    for case, real in real_agents(start, "attributes"):
        assert real["attributes"] == case["attributes"] | {"gpu_mode": "counted"}


def test_flags_reach_the_daemons_and_the_users_environment_does_not(start, monkeypatch):
    for name in "MESOS_RATE_LIMITS", "MESOS_MASTER", "LIBPROCESS_SSL_ENABLED", "http_proxy":
        monkeypatch.setenv(name, "1")
    cluster = start({"master_flags": {"roles": "a,b"}, "agents": {"flags": {"gc_delay": "2days"}}})
    assert state(cluster.master_url)["flags"]["roles"] == "a,b"
    assert "rate_limits" not in state(cluster.master_url)["flags"]
    assert state(cluster.agents[0].url)["flags"]["gc_delay"] == "2days"
    assert cluster.run(["true"]).exit_code == 0


def test_the_master_and_the_agents_tell_their_version(one_agent):
    for url in one_agent.master_url, one_agent.agents[0].url:
        assert urllib3.request("GET", f"{url}/version").json()["version"] == "1.11.0"


def test_every_supported_flag_is_one_that_mesos_has(embedded):
    binary = library_path().read_bytes()
    names = SUPPORTED["master"] | SUPPORTED["agent"]
    assert [name for name in names if f"{name}\0".encode() not in binary] == []


def test_agents_can_authenticate(start, tmp_path):
    Path("one").write_text('{"principal": "a", "secret": "b"}')
    Path("all").write_text('{"credentials": [{"principal": "a", "secret": "b"}]}')
    master = {"authenticate_agents": True, "credentials": str(tmp_path / "all")}
    agent = {"count": 1, "flags": {"credential": str(tmp_path / "one")}}
    log = b"".join(start({"master_flags": master, "agents": agent}).logs())
    assert b"Successfully authenticated principal 'a'" in log


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("master_flags: {zk: 'zk://127.0.0.1/x'}", "'zk' would have no effect"),
        ("master_flags: {log_dir: /tmp}", "'log_dir' would have no effect"),
        ("master_flags: {offer_timout: 1secs}", "Did you mean 'offer_timeout'"),
        ("master_flags: {port: 6000}", "'port'"),
        ("agents: {flags: {modules: {libraries: []}}}", "'modules' would have no effect"),
        ("agents: {flags: {isolation: 'posix/cpu,gpu/nvidia'}}", "'gpu/nvidia'"),
        ("agents: {flags: {containerizers: 'docker,mesos'}}", "containerizer"),
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(name, spec, message):
    Path("meslab.yaml").write_text(spec)
    assert message in meslab_cli("up", "--driver", "embedded", "--name", name, expect=2).stderr


def test_up_says_what_this_driver_lacks(embedded, name):
    result = meslab_cli("up", "--name", name, "--agents", 1)
    why, lacks, remedy, *advice = result.stderr.splitlines()
    assert advice == [AUTH_ADVICE] * has_other_login_users()
    assert "embedded" in why
    assert "no Marathon and no fencing" in lacks
    assert "docker" in remedy
    assert "counted (not fenced)" in result.stdout


def test_daemons_listen_on_loopback_only(start):
    cluster = start(agents=1)
    for node, address in ("master", "127.0.0.1"), ("agent-1", "127.1.0.1"):
        sockets = daemon(cluster, node).net_connections()
        assert [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN] == [address]


@pytest.mark.parametrize("taken", [False, True])
def test_the_default_cluster_takes_5050_if_it_is_free(embedded, taken):
    free = is_free(5050)
    with (
        socket.create_server(("127.0.0.1", 5050)) if taken and free else nullcontext(),
        meslab.up(driver="embedded", agents=1) as cluster,
    ):
        assert cluster.master_url.endswith(":5050") == (free and not taken)


@pytest.mark.slow
def test_ups_at_once_in_different_homes_take_different_ports(embedded, home, tmp_path):
    homes = [{"MESLAB_HOME": str(tmp_path / name)} for name in "abc"]
    for each in homes:
        Path(each["MESLAB_HOME"]).mkdir()
        Path(each["MESLAB_HOME"], "cache").symlink_to(home / "cache")
    try:
        for process in [spawn("up", "--agents", 1, env=each) for each in homes]:
            finish(process)
        urls = {meslab_json("status", env=each)["master_url"] for each in homes}
        assert [len(state(url)["slaves"]) for url in urls] == [1, 1, 1]
    finally:
        removed = [meslab_json("down", "--all", env=each) for each in homes]
    assert removed == [{"removed": ["default"]}] * 3


def test_a_task_finds_programs_as_the_shell_that_ran_it_would(start, tmp_path, monkeypatch):
    cluster = start(agents=1)
    (tmp_path / "mine").symlink_to("/bin/true")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert cluster.run(["mine"]).exit_code == 0


def test_ports_that_another_cluster_offers_are_warned_of(start):
    first = start(agents=1).agents[0].resources["ports"]
    warnings = meslab_cli("render", "plan", "--name", "b", "--resources", f"ports:{first}").stderr
    assert f"offers the ports {first} as well" in warnings
