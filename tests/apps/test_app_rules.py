"""What the check refuses, repairs and warns of. tests/apps holds it against Marathon."""

import re
from dataclasses import replace

import pytest
import yaml

from meslab.apps.rules.java_regex import is_java_regex
from meslab.lifecycle.compose_plan import plan_for_any_host
from meslab.plan.model import Plan
from meslab.spec.load import load_spec
from tests.apps.test_definitions import APP, DOCKER, pod
from tests.support.advice import check, follow

MESOS = DOCKER | {"type": "MESOS"}
MAPPINGS = [{"containerPort": 8000, "hostPort": 0}]
BRIDGE = [{"mode": "container/bridge"}]
VOLUME = {"containerPath": "data", "mode": "RW", "persistent": {"size": 10}}
STORE = APP | {"container": {"type": "MESOS", "volumes": [VOLUME]}}
SECRET = APP | {"secrets": {"one": {"source": "team/one"}}, "env": {"ONE": {"secret": "one"}}}
CAPABLE = {"containerizers": "docker,mesos", "network_cni_config_dir": "/cni"}


def docker(base=DOCKER, **fields):
    return APP | {"container": base | {"docker": base["docker"] | fields}}


def option(key, value):
    return docker(parameters=[{"key": key, "value": value}])


def plan_of(spec=None, *, without=()):
    """Returns a plan whose agents run any container, less some flags of its nodes."""
    nodes = plan_for_any_host(load_spec(spec or {}, {}, pytest.fail), pytest.fail).nodes
    flags = (node.flags | (CAPABLE if node.role == "agent" else {}) for node in nodes)
    kept = ({name: value for name, value in each.items() if name not in without} for each in flags)
    return Plan(tuple(replace(node, flags=each) for node, each in zip(nodes, kept, strict=True)))


@pytest.mark.parametrize(
    "definition",
    [
        docker(network="BRIDGE", portMappings=MAPPINGS) | {"healthChecks": [{"portIndex": 0}]},
        APP | {"container": {"docker": {"image": "nginx"}}},
        APP | {"gpus": 1, "networks": BRIDGE, "container": MESOS | {"portMappings": MAPPINGS}},
        pod() | {"networks": [{"mode": "container", "name": "overlay"}]},
        APP | {"networks": [{"mode": "container"}]},
        option("device", "/dev/fuse"),
        option("privileged", "false"),
        option("runtime", "runc"),
        STORE,
    ],
)
def test_what_goes_to_marathon_as_it_is(definition):
    for plan in None, plan_of():
        result = check(definition, plan)
        assert (result.body, result.notices, result.warnings) == (definition, [], [])


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        (docker() | {"gpus": 1}, "refuses 'gpus' with a DOCKER container"),
        (
            APP | {"gpus": 1, "container": {"docker": {"image": "a"}}},
            "DOCKER container (the default type)",
        ),
        (docker(privileged=True), "unprivileged containers"),
        (docker(MESOS, privileged=True), "unprivileged containers"),
        (option("privileged", "true"), "unprivileged containers"),
        (option("device-cgroup-rule", "c 195:* rwm"), "unprivileged containers"),
        (option("gpus", "all"), "A DOCKER task gets no GPU"),
        (option("runtime", "nvidia"), "A DOCKER task gets no GPU"),
        (option("device", "/dev/nvidia0:/dev/nvidia0"), "A DOCKER task gets no GPU"),
        (option("device", "/dev/dxg"), "A DOCKER task gets no GPU"),
        (docker(MESOS, image=""), "'container.docker.image' must be a text that is not empty"),
        (docker(image="{{ image }}"), "not the name of an image"),
        (docker(DOCKER | {"type": "rkt"}), 'must be "MESOS" or "DOCKER", not "rkt"'),
        (APP | {"container": {"type": "MESOS", "image": "a"}}, "to 'container.docker.image'"),
        (APP | {"gpus": 0.5}, "'gpus' must be a whole number"),
        (APP | {"gpus": True}, "must be a whole number"),
        (APP | {"mem": "4,096"}, 'in megabytes or as in 4G, not "4,096"'),
        (APP | {"gpu": 1}, "Rename 'gpu' to 'gpus'"),
        (APP | {"GPUs": 1}, "Rename 'GPUs' to 'gpus'"),
        (APP | {"fpgas": 1}, "drops any other resource"),
        (APP | {"resources": {"gpus": 1}}, "only cpus, mem, disk and gpus"),
        (APP | {"args": ["x"]}, "both 'cmd' and 'args'"),
        (APP | {"ports": [80], "portDefinitions": [{"port": 0}]}, "Remove 'ports'"),
        (APP | {"uris": ["http://a/b c"]}, '"http://a/b%20c"'),
        (SECRET, "as plain text in 'env'"),
        ({"id": "a"}, "nothing to run"),
        ([APP, APP | {"id": "/a/b"}], "also the id of a group"),
        ({"id": "g", "apps": [{"id": "b", "cmd": "xx", "gpu": 1}]}, "/g/b: Marathon silently"),
        (
            [APP | {"dependencies": ["/b"]}, APP | {"id": "/b/c", "dependencies": ["a"]}],
            "The dependency on /b leads back to /a",
        ),
        (pod(gpu=1), "to 'containers[0].resources.gpus'"),
        (pod(tpus=1), "any other resource"),
        (pod() | {"legacySharedCgroups": True}, "Mesos refuses"),
        ({"id": "p", "containers": [{"name": "c"}]}, "needs 'containers[0].resources'"),
    ],
)
def test_what_is_refused_with_advice_that_mends_it(definition, message):
    refusal = check(definition).refusal
    assert message in refusal
    assert check(follow(definition, refusal)).refusal == ""


def test_the_advice_for_a_docker_gpu_app_keeps_its_bridge_and_its_ports():
    app = docker(
        network="BRIDGE", portMappings=MAPPINGS, parameters=[{"key": "gpus", "value": "1"}]
    )
    assert check(follow(app, check(app).refusal)).body == APP | {
        "gpus": 1,
        "networks": BRIDGE,
        "container": docker(MESOS, parameters=[])["container"] | {"portMappings": MAPPINGS},
    }


@pytest.mark.parametrize(
    ("given", "sent", "notice"),
    [
        ({"acceptedResourceRoles": ["slave_public"]}, {}, "only on DC/OS"),
        (
            {"acceptedResourceRoles": ["slave_public", "*"]},
            {"acceptedResourceRoles": ["*"]},
            "DC/OS",
        ),
        ({"acceptedResourceRoles": []}, {}, "an empty 'acceptedResourceRoles'"),
        ({"role": "*"}, {}, "its role here is 'marathon'"),
        ({"version": "2020-01-01T00:00:00Z", "tasksRunning": 1}, {}, "'version', 'tasksRunning'"),
        (
            {"upgradeStrategy": {"minimumHealthCapacity": 0}},
            {"upgradeStrategy": {"minimumHealthCapacity": 0, "maximumOverCapacity": 1}},
            "sets 'upgradeStrategy.maximumOverCapacity' to 1",
        ),
        (
            {"uris": ["file:///a", "file:///b.tgz"], "fetch": [{"uri": "file:///a"}]},
            {"fetch": [{"uri": "file:///a"}, {"uri": "file:///b.tgz", "extract": True}]},
            "removes 'uris'",
        ),
    ],
)
def test_what_is_repaired_with_a_notice(given, sent, notice):
    result = check(APP | given)
    assert result.body == APP | sent
    [said] = result.notices
    assert notice in said


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        (APP | {"volumes": [VOLUME]}, "drops 'volumes'. The key belongs in 'container'."),
        (APP | {"container": MESOS | {"network": "HOST"}}, "drops 'container.network'."),
        (docker(forcePull=True), "Did you mean 'forcePullImage'?"),
        (APP | {"healthChecks": [{"retries": 3}]}, "drops 'healthChecks[0].retries'."),
        (docker(portMappings=MAPPINGS), "on the host's network"),
        (APP | {"networks": BRIDGE, "ports": [80]}, "drops 'ports' off the host's network"),
        ({"id": "/g", "apps": [], "groups": [], "labels": {}}, "drops 'labels'."),
        (pod() | {"env": {"A": "b"}}, "Did you mean 'environment'?"),
        (pod(gpus=1), "cannot open them"),
    ],
)
def test_what_is_sent_with_a_warning(definition, message):
    result = check(definition)
    assert result.body == definition
    [said] = result.warnings
    assert message in said


@pytest.mark.parametrize(
    ("definition", "flag", "message"),
    [
        (docker(), "containerizers", "No agent can run a DOCKER container"),
        (APP | {"networks": BRIDGE}, "network_cni_config_dir", "No agent has a bridge"),
        (pod() | {"networks": [{"name": "a"}]}, "network_cni_config_dir", "No agent has a bridge"),
        (STORE, "mesos_role", "needs a Marathon with a role and a principal"),
        (STORE, "mesos_authentication_principal", "needs a Marathon with a role and a principal"),
    ],
)
def test_a_cluster_that_lacks_something_says_how_to_get_it(definition, flag, message):
    refusal = check(definition, plan_of(without=[flag])).refusal
    assert message in refusal
    assert refusal.endswith("`meslab up`.")


def test_the_rules_follow_the_clusters_own_flags():
    earlier = plan_of(without=["mesos_role", "default_network_name"])
    assert check(APP | {"role": "*"}, earlier).body["role"] == "*"
    assert check(APP | {"role": "marathon"}, earlier).body == APP
    assert "no default name" in check(APP | {"networks": [{}]}, earlier).refusal
    own = plan_of({"marathon_flags": {"mesos_role": "ml", "enable_features": "secrets"}})
    app = SECRET | {"role": "ml", "acceptedResourceRoles": ["ml"]}
    assert check(app, own).body == app


@pytest.mark.parametrize(
    "definition",
    [
        APP | {"requirePorts": True, "portDefinitions": [{"port": 9961}, {"port": 0}]},
        docker(network="BRIDGE", portMappings=[{"containerPort": 80, "hostPort": 9961}]),
        {
            "id": "/p",
            "containers": [
                pod()["containers"][0] | {"endpoints": [{"name": "e", "hostPort": 9961}]}
            ],
        },
    ],
)
def test_a_port_that_no_agent_offers_comes_with_the_line_for_the_spec(definition):
    refusal = check(definition, plan_of()).refusal
    [line] = re.findall("`(agents: .*?)` in meslab.yaml", refusal)
    assert check(definition, plan_of(yaml.safe_load(line))).body == definition
    assert check(follow(definition, refusal), plan_of()).refusal == ""


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        (r"r[12]{1,2}\{", True),
        (r"\p{Alpha}++\Q(\E", True),
        ("(?<n>a)", True),
        ("*", False),
        ("{{a}}", False),
    ],
)
def test_a_constraints_pattern_is_read_as_java_reads_it(text, valid):
    assert is_java_regex(text) == valid
