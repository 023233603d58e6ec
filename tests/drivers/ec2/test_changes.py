"""Stopping, resuming and changing a cluster's instances. Nothing logs in to them here."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from meslab.base.errors import DriverDownError, HostsStoppedError, InputError, MeslabError
from meslab.drivers.ec2 import driver as driver_module
from meslab.drivers.ec2 import stopped
from meslab.drivers.ec2.driver import Ec2Driver
from meslab.drivers.hosts.hosts_file import HostsFile, KnownHost
from meslab.drivers.hosts.tunnel_process import TunnelProcess
from meslab.plan.facts import HostFacts
from meslab.spec.load import load_spec
from tests.drivers.ec2.conftest import offering, profiles, users_tags
from tests.support.aws import USER_ADDRESS, ZONES

SURVEYED_CPUS = 3


def spec_with(agents=1, masters=1, **ec2):
    keys = {"driver": "ec2", "agents": {"count": agents, "gpus": 0}, "masters": masters}
    return load_spec(keys | {"ec2": ec2}, {}, pytest.fail)


def surveyed(login, instance, deadline=None):
    facts = HostFacts(SURVEYED_CPUS, 1, None, True, None, 2, address=instance.private_address)
    return SimpleNamespace(facts=facts, client=USER_ADDRESS, facts_for=lambda project: facts)


@pytest.fixture
def driver(aws, told, monkeypatch, tmp_path):
    """Makes a new driver at each call, as each command does."""
    monkeypatch.setenv("MESLAB_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(driver_module, "write_known_hosts", lambda *arguments: None)
    monkeypatch.setattr(driver_module, "first_login", surveyed)
    monkeypatch.setattr(driver_module, "survey_if_reachable", surveyed)
    monkeypatch.setattr(TunnelProcess, "ensure", lambda self: pytest.fail("it would use SSH"))
    return lambda: Ec2Driver("lab", told)


@pytest.fixture
def installed(driver):
    """Prepares a spec, and records its hosts as the playbook's run would."""

    def installed(spec):
        (one := driver()).prepare(spec)
        hosts = [KnownHost(k, v.facts.address, (0, 0), v.client) for k, v in one._surveys.items()]
        file = HostsFile("lab")
        file.write(replace(file.read(), hosts=hosts))

    return installed


def states(driver):
    return {each.name: each.state for each in driver()._cloud().instances()}


def change_record(**cloud):
    record = (file := HostsFile("lab")).read()
    file.write(replace(record, cloud=record.cloud | cloud))


def test_stop_and_resume(aws, driver, installed):
    installed(spec := spec_with(spot=True))
    assert (driver().quote(spec), driver().why_stopped()) == ("", None)
    before = set(aws.everything())
    assert driver().stop_hosts() == (
        "The instances' disks, of 96 GB in all, cost money until `meslab down --name lab`."
    )
    assert states(driver) == {"master": "stopped", "agent-1": "stopped"}

    aws.calls.clear()
    assert driver().running() == set()
    with pytest.raises(HostsStoppedError, match="`meslab stop` stopped them"):
        driver().open_session("master", "true")
    assert aws.calls == []

    quote = driver().quote(more := spec_with(2, spot=True, idle="30m"))
    assert [line.split()[0] for line in quote.splitlines()[1:-1]] == [
        "master",
        "agent-1",
        "agent-2",
    ]
    assert quote.endswith("They stop themselves after 8h, or when idle for 30m.")
    installed(more)
    assert states(driver) == dict.fromkeys(["master", "agent-1", "agent-2"], "running")
    assert before < set(aws.everything())
    assert driver().why_stopped() is None


def test_stop_waits_for_a_pending_instance_and_names_one_that_aws_may_start(aws, driver, installed):
    installed(spec_with(2, spot=True))
    instances = {each.name: each.id for each in driver()._cloud().instances()}
    aws.power_off(instances["agent-2"])
    aws.slowness = 60
    aws._pass_through(instances["master"], "pending")

    def taken_back(operation, parameters, send):
        reply = send()
        for each in (reservation["Instances"][0] for reservation in reply.get("Reservations", [])):
            if each["InstanceId"] == instances["agent-2"]:
                each["StateReason"] = {"Code": "Server.SpotInstanceShutdown"}
        return reply

    aws.hooks.append(taken_back)
    assert "AWS had taken back agent-2, and may start" in driver().stop_hosts()
    assert states(driver) == {"master": "stopping", "agent-1": "stopped", "agent-2": "stopped"}


def test_a_stop_that_is_refused_stops_the_rest_and_is_not_recorded(aws, driver, installed):
    installed(spec_with())
    aws.refuse("StopInstances", "OperationNotPermitted", times=1)
    with pytest.raises(MeslabError, match=r"(?s)refused StopInstances.*instances cost money"):
        driver().stop_hosts()
    assert sorted(states(driver).values()) == ["running", "stopped"]
    assert driver().why_stopped() is None


def test_removed_agents_keep_their_instances_until_they_are_released(aws, driver, installed):
    installed(spec_with(2, spot=True))
    driver().prepare(spec_with(3, spot=True))  # an `up` that fails before it installs agent-3
    driver().prepare(fewer := spec_with(1, spot=True))
    assert list(states(driver)) == ["agent-1", "agent-2", "master"]
    driver().release_unused_hosts(fewer)
    assert list(states(driver)) == ["agent-1", "master"]
    assert [each["State"] for each in aws.spot_requests.values()] == ["active", *["cancelled"] * 2]
    assert [each.login.name for each in HostsFile("lab").read().hosts] == ["master", "agent-1"]


def test_facts_are_real_where_an_instance_runs_and_predicted_elsewhere(aws, driver, installed):
    installed(spec_with())
    agent, master = driver()._cloud().instances()
    aws.power_off(agent.id)
    aws.calls.clear()
    assert {k: (v.cpus, v.address) for k, v in driver().facts(spec_with(2)).items()} == {
        "master": (SURVEYED_CPUS, master.private_address),
        "agent-1": (2, agent.private_address),
        "agent-2": (2, "unknown"),
    }
    assert aws.changes() == []


def test_what_cannot_change_is_refused_before_anything_does(aws, driver, installed):
    installed(spec_with())
    subnet = aws.add_subnet()
    aws.calls.clear()
    for spec, words in [
        (spec_with(subnet=subnet), "names another subnet"),
        (spec_with(agent_type="t3.large"), "asks for an on-demand t3.large"),
        (spec_with(masters=3), "master, whose instance holds the queue"),
        (spec_with(user="admin"), "for the user ubuntu, not admin"),
        (spec_with(instance_profile="nobody"), "no instance profile named nobody"),
    ]:
        with pytest.raises(InputError, match=words):
            driver().capabilities(spec)
    with pytest.raises(MeslabError, match="is in us-west-1, not in eu-west-1"):
        driver().capabilities(spec_with(region="eu-west-1"))
    assert aws.changes() == []


def test_the_driver_goes_on_with_the_type_that_it_got(aws, driver, told):
    offering(aws, *((ZONES[0], kind) for kind in ("t3.medium", "m6i.large", "m5.large")))
    aws.full, told.agrees = {(ZONES[0], "m6i.large")}, True
    (one := driver()).prepare(spec_with())
    assert "m5.large has no NVIDIA GPU" in one.capabilities(spec_with()).gpu_limit


def test_tags_and_the_profile_follow_the_spec(aws, driver, installed):
    first, second = aws.add_profile("first"), aws.add_profile("second")
    aws.refuse("GetInstanceProfile", "AccessDenied")
    tags = {"team": "vision", "Cost Centre": "it's $1 {{ x }}"}
    installed(spec_with(spot=True, tags=tags, instance_profile="first"))
    # Two instances with a volume and an interface each, a key, a group and a request.
    assert users_tags(aws) == [tags] * 9
    assert list(profiles(aws).values()) == [(first, 2)] * 2
    assert not {"CreateTags", "AssociateIamInstanceProfile"} & set(aws.changes())

    agent, _ = driver()._cloud().instances()
    aws.ec2.create_tags(Resources=[agent.id], Tags=[{"Key": "audit", "Value": "theirs"}])
    driver().stop_hosts()
    installed(spec_with(spot=True, tags={"team": "speech"}, instance_profile=second))
    assert sorted(users_tags(aws), key=len) == [
        *[{"team": "speech"}] * 8,
        {"team": "speech", "audit": "theirs"},
    ]
    assert list(profiles(aws).values()) == [(second, 2)] * 2

    installed(spec_with(spot=True))
    assert (users_tags(aws), profiles(aws)) == ([{"audit": "theirs"}], {})
    aws.ec2.associate_iam_instance_profile(InstanceId=agent.id, IamInstanceProfile={"Arn": first})
    installed(spec_with(spot=True))
    assert profiles(aws) == {agent.id: (first, 1)}


def test_past_the_deadline_the_instances_have_stopped_unless_aws_denies_it(aws, driver, installed):
    installed(spec_with())
    change_record(deadline=time.time() - 1)
    assert driver().why_stopped() is None
    aws.refuse("GetCallerIdentity", "ExpiredToken")
    assert driver().running() == set()
    with pytest.raises(HostsStoppedError, match="have stopped: their ttl ran out at"):
        driver().open_session("master", "true")


def test_an_idle_stop_is_told_from_a_lost_network(aws, driver, installed, monkeypatch):
    installed(spec_with())
    change_record(idle="30m")
    for instance in driver()._cloud().instances():
        aws.power_off(instance.id)
    assert driver().why_stopped() == "The instances have stopped, as they do when idle for 30m."

    aws.refuse("GetCallerIdentity", "ExpiredToken")
    monkeypatch.setattr(stopped, "_answers", lambda host: host.login.name == "agent-1")
    assert driver().why_stopped() is None
    monkeypatch.setattr(stopped, "_answers", lambda host: False)
    assert "seem to have stopped" in driver().why_stopped()
    aws.user_address = "198.51.100.9"
    with pytest.raises(DriverDownError, match=r"may have stopped after being idle.*`aws login`"):
        driver()._on_no_answer(DriverDownError("master does not answer."))
