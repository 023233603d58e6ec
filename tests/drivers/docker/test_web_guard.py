"""The web guard on containers' own addresses, in Marathon, and under the real web UI."""

import re
from urllib.parse import urlsplit

import pytest

import meslab
from tests.support import web
from tests.support.engine import container
from tests.support.observe import eventually, tasks

FOREIGN = web.head("GET", "/ping", {"Host": "evil.test"})


def address_of(cluster, node):
    [network] = container(cluster.name, node).attrs["NetworkSettings"]["Networks"].values()
    return network["IPAddress"]


def open_ports(cluster, node):
    """The TCP ports that a node's container has open beyond its loopback."""
    table = cluster.exec(node, "cat /proc/net/tcp*").stdout
    found = re.findall(r"^ *\d+: (\w+):(\w+) \w+:0000 0A", table, re.M)
    return {int(port, 16) for address, port in found if not address.endswith("7F")}


def test_a_containers_own_address_is_guarded_and_is_a_node(lab, cluster):
    port = urlsplit(cluster.master_url).port
    master = f"http://{address_of(cluster, 'master')}:{port}"
    assert open_ports(cluster, "master") == {port}
    assert web.refusal(master, FOREIGN) == web.HOST("evil.test")
    other = f"http://{address_of(cluster, 'agent-2')}:{port}"
    for page, expected in (master, None), (f"http://master:{port}", None), (other, web.PAGE(other)):
        request = web.head("GET", "/state?jsonp=f", {"Referer": f"{page}/"})
        assert web.refusal(cluster.agents[0].url, request) == expected


def test_the_guard_asks_for_no_version_of_glibc(cluster):
    """Or Marathon's image, whose glibc is older than the node image's, could not load it."""
    assert cluster.exec("master", "grep -c GLIBC_ /opt/meslab/guard/amd64.so").stdout == "0\n"


@pytest.fixture(scope="module")
def with_marathon(real_marathon):
    spec = {"allowed_hosts": web.ALLOWED_HOSTS, "agents": {"count": 1, "gpu_mode": "virtual"}}
    with meslab.up(spec, name="guarded-marathon", driver="docker", marathon=True) as cluster:
        cluster.deploy({"id": "idle", "cmd": "sleep 600", "cpus": 0.1, "mem": 32})
        yield cluster


def test_marathon_follows_the_table(with_marathon):
    port, agent = urlsplit(with_marathon.master_url).port, urlsplit(with_marathon.agents[0].url)
    web.assert_guarded(with_marathon.marathon_url, "/ping", port, f"agent-1.localhost:{agent.port}")


def test_marathons_scheduler_and_an_executor_are_guarded(lab, with_marathon):
    for node in "marathon", "agent-1":
        ports = open_ports(with_marathon, node) - {53}
        assert len(ports) == 2
        for port in ports:
            url = f"http://{address_of(with_marathon, node)}:{port}"
            assert web.refusal(url, FOREIGN) == web.HOST("evil.test")


def test_the_web_ui_shows_a_sandbox(with_marathon):
    [task] = eventually(lambda: tasks(with_marathon.master_url))
    executor = f"frameworks/{task['framework_id']}/executors/{task['id']}"
    html = web.browse(f"{with_marathon.master_url}/#/agents/{task['slave_id']}/{executor}/browse")
    assert re.search(r">\s*stdout\s*<", html), html
