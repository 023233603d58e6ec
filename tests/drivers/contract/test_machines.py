"""Agents are distinct machines to a framework, and their host names resolve."""

import socket
import time

import pytest

import meslab
from meslab.clients.endpoint import Endpoint
from meslab.clients.offer_holders import offer_holders
from tests.doctor.command import doctor
from tests.support.cli import meslab_cli
from tests.support.engine import NO_CARDS
from tests.support.framework import RESOURCES, TASK_ID, Framework
from tests.support.observe import eventually, state


@pytest.fixture(scope="module")
def cluster(driver, on_driver):
    options = {"gpu_mode": NO_CARDS[driver], "ip_hostnames": driver != "embedded"}
    with meslab.up(name="machines", **options, **on_driver) as up:
        yield up


@pytest.fixture
def framework(cluster):
    """A framework with an offer of each agent, in `offers` by host name."""
    framework = Framework(cluster)
    framework.offers = {}
    while len(framework.offers) < 2:
        framework.offers |= {each["hostname"]: each for each in framework.event("OFFERS")["offers"]}
    yield framework
    framework.scheduler.teardown()


@pytest.mark.slow
def test_a_task_is_placed_by_a_host_name_that_resolves(cluster, framework):
    hostname, offer = max(framework.offers.items())
    assert socket.gethostbyname(hostname) == offer["url"]["address"]["ip"]
    task = {"name": "t", "task_id": TASK_ID, "agent_id": offer["agent_id"], "resources": RESOURCES}
    launch = {"task_infos": [task | {"command": {"value": "sleep 600"}}]}
    operations = [{"type": "LAUNCH", "launch": launch}]
    framework.scheduler.call("ACCEPT", offer_ids=[offer["id"]], operations=operations)
    [running] = cluster.wait_for_tasks(framework=framework.scheduler.framework_id)
    [agent] = (each for each in cluster.agents if each.name == running.agent)
    assert state(agent.url)["hostname"] == hostname
    assert meslab_cli("env", "--name", cluster.name).stderr == ""


@pytest.mark.not_on_hosts
def test_doctor_names_a_framework_that_keeps_its_offers(cluster, framework):
    found = doctor("--name", cluster.name)
    holder = f"'test' ({framework.scheduler.framework_id}) keeps offers of agent-1, agent-2."
    assert (holder in found["held-offers"], found["hostnames"][:2]) == (True, "ok")


@pytest.mark.not_on_hosts
def test_a_framework_that_answers_its_offers_does_not_count_as_keeping_them(
    cluster, framework, monkeypatch
):
    def decline_and_get_new_offers(seconds):
        monkeypatch.undo()
        ids = [each["id"] for each in framework.offers.values()]
        framework.scheduler.call("DECLINE", offer_ids=ids, filters={"refuse_seconds": 0})
        framework.event("OFFERS")

    monkeypatch.setattr(time, "sleep", decline_and_get_new_offers)
    assert offer_holders(Endpoint("master", cluster.master_url)) == []


@pytest.mark.not_on_hosts
def test_maintenance_of_one_agent_leaves_the_other(cluster):
    master, (down, other) = Endpoint("master", cluster.master_url), cluster.agents
    pid, hostname = (state(down.url)[key] for key in ("pid", "hostname"))
    machines = [{"hostname": hostname, "ip": pid.partition("@")[2].partition(":")[0]}]
    window = {"machine_ids": machines, "unavailability": {"start": {"nanoseconds": 0}}}
    master.operator("UPDATE_MAINTENANCE_SCHEDULE", {"schedule": {"windows": [window]}})
    master.operator("START_MAINTENANCE", {"machines": machines})
    eventually(lambda: len(state(cluster.master_url)["slaves"]) < 2)
    assert [each["id"] for each in state(cluster.master_url)["slaves"]] == [other.id]
    assert cluster.run(["true"]).agent == other.name
