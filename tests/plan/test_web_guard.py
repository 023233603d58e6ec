"""allowed_hosts, and what the plan tells each node's web guard."""

import pytest

from meslab import InputError
from meslab.drivers.engine.compose import service_of
from meslab.plan.services import PUBLISHED_MARATHON
from meslab.plan.web_guard import NAMES, NODES, guard_environment
from meslab.spec.difference import differences, why_not_in_place
from meslab.spec.load import load_spec
from tests.plan.test_services import nodes_of


def spec_of(**keys):
    return load_spec(keys, {}, pytest.fail)


@pytest.mark.parametrize(
    "entry", ["*", "*.", "a.*.b", "http://a.b", "a.b/c", "a:0", "a:65536", "a b", "é.fr", "a" * 254]
)
def test_an_entry_that_is_no_host_is_refused(entry):
    with pytest.raises(InputError, match=r"allowed_hosts.*is not a host name"):
        spec_of(allowed_hosts=[entry])


def test_every_daemon_knows_the_names_and_the_nodes():
    nodes = nodes_of(agents=1, allowed_hosts="A.Example., *.b.example:443")
    assert NAMES not in nodes.pop("zookeeper").container.environment
    for node in nodes.values():
        assert node.container.environment[NAMES].endswith(" a.example *.b.example:443")
        assert node.container.environment[NODES] == (
            "master.localhost:5050 agent-1.localhost:5051 marathon.localhost:8080"
        )


@pytest.mark.parametrize(("driver", "is_listed"), [("ssh", True), ("docker", False)])
def test_the_ssh_drivers_hosts_need_no_entry(driver, is_listed):
    spec = spec_of(driver=driver, hosts=["ada@box.example:22"])
    assert ("box.example" in guard_environment(spec, [])[NAMES].split()) == is_listed


@pytest.mark.parametrize(
    ("image", "libraries"),
    [(PUBLISHED_MARATHON, ["amd64.so"]), ("my/marathon", ["native.so", "amd64.so"])],
)
def test_marathon_gets_its_guard_from_zookeepers_image(image, libraries):
    nodes = nodes_of(images={"marathon": image})
    marathon, zookeeper = (service_of(nodes[name], ".") for name in ("marathon", "zookeeper"))
    assert marathon["depends_on"] == ["zookeeper"]
    assert set(marathon["volumes"]) & set(zookeeper["volumes"]) == {"guard:/opt/meslab/guard"}
    preloaded = marathon["environment"]["LD_PRELOAD"].split(":")
    assert preloaded == [f"/opt/meslab/guard/{name}" for name in libraries]


def test_a_new_entry_keeps_the_hosts():
    changes = differences(spec_of(), spec_of(allowed_hosts=["a.example"]))
    assert changes == ["allowed_hosts[0]: (not set) -> a.example"]
    assert why_not_in_place(spec_of(), spec_of(allowed_hosts=["a.example"])) is None
