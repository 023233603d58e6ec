"""A fault at each call in turn, beside things that are not the cluster's."""

import itertools
from contextlib import suppress

import pytest
from botocore.exceptions import ClientError

from meslab.base.errors import DriverDownError, MeslabError
from meslab.drivers.ec2.cloud import Cloud
from meslab.spec.ec2 import Ec2
from tests.drivers.ec2.conftest import AGENT, MASTER, profiles, users_tags
from tests.support.aws import ARN, Crash, refusal

SPOT = Ec2(spot=True)


@pytest.fixture
def others(aws, up, told, tmp_path):
    """A colleague's cluster of the same name, and another of the user's."""
    aws.arn = ARN.replace("ada", "grace")
    up(AGENT, spot=True, cloud=Cloud("lab", None, told), key_file=tmp_path / "hers")
    aws.arn = ARN
    up(MASTER, cloud=Cloud("Lab", None, told), key_file=tmp_path / "other")
    things = aws.everything()
    yield things
    changing = [p for name, p in aws.calls[aws.first_of_ours :] if not name.startswith("Describe")]
    assert not [key for key in things if key in str(changing)]


def faults(aws, kind):
    """Yields for each call in turn, with a fault set there, until a run gets by without one.

    `refused`: the call is not carried out. `crash`: a change is made, and no reply is read.
    """
    aws.first_of_ours = len(aws.calls)
    tried = set()
    while True:
        changes, struck = [], []

        def hook(operation, parameters, send, changes=changes, struck=struck):
            if not (reads := operation.startswith(("Describe", "Get"))):
                changes.append(operation)
            # A question that is asked again, with nothing changed, is the same call.
            if (place := (operation, len(changes))) in tried or (kind == "crash" and reads):
                return send()
            tried.add(place)
            struck.append(operation)
            if kind == "refused":
                raise refusal(operation, "Unavailable", status=503)
            with suppress(ClientError):
                send()
            raise Crash

        def run(action, hook=hook, struck=struck):
            aws.hooks[:] = [hook]
            try:
                action()
            except (Crash, DriverDownError):
                assert struck
            else:
                assert not struck, "the fault was swallowed"
            aws.hooks.clear()

        yield run
        aws.forget_what_ended()
        if not struck:
            assert len(tried) >= 4
            return


@pytest.mark.parametrize(
    ("kind", "then"), [("crash", "resume"), ("crash", "remove"), ("refused", "resume")]
)
@pytest.mark.slow
def test_a_fault_in_provision(aws, cloud, key_file, others, kind, then):
    choices = cloud.choices(SPOT, [MASTER, AGENT], priced=False)
    aws.lag = 1 if kind == "crash" else 0
    for run in faults(aws, kind):
        run(lambda: cloud.provision(SPOT, choices, key_file))
        if then == "resume":
            made = cloud.provision(SPOT, choices, key_file)
            ours = {k: v for k, v in aws.everything().items() if k not in others}
            assert {k: v for k, v in ours.items() if v} == {each.id: "running" for each in made}
            # Each instance has a volume and an interface. And a key, a group and a request.
            assert len(ours) == 9
        cloud.remove()
        assert aws.everything() == others
        key_file.unlink(missing_ok=True)


@pytest.mark.parametrize("kind", ["crash", "refused"])
def test_a_fault_in_remove(aws, cloud, key_file, others, kind):
    choices = cloud.choices(SPOT, [AGENT], priced=False)
    for run in faults(aws, kind):
        cloud.provision(SPOT, choices, key_file)
        run(cloud.remove)
        cloud.remove()
        assert aws.everything() == others


def test_a_crash_while_starting_and_moving_is_resumed(aws, up, cloud, others):
    made = up()
    addresses = (f"198.51.100.{last}" for last in itertools.count(1))
    for run in faults(aws, "crash"):
        aws.user_address = next(addresses)
        for instance in made:
            aws.power_off(instance.id)
        run(up)
        assert [(each.id, each.state) for each in up()] == [(each.id, "running") for each in made]
    assert str(aws.ec2.describe_security_groups()["SecurityGroups"]).count("198.51.100.") == 1


@pytest.mark.parametrize("kind", ["crash", "refused"])
def test_a_fault_in_stopping_and_shrinking(aws, cloud, key_file, others, kind):
    choices = cloud.choices(SPOT, [MASTER, AGENT], priced=False)

    def stop_and_shrink():
        cloud.stop()
        cloud.terminate(["agent-1"])

    for run in faults(aws, kind):
        master, _ = cloud.provision(SPOT, choices, key_file)
        run(stop_and_shrink)
        stop_and_shrink()
        ours = {k: v for k, v in aws.everything().items() if k not in others}
        assert {k: v for k, v in ours.items() if v} == {master.id: "stopped"}
        assert len(ours) == 5  # with its volume and interface, the key and the group
    assert others.items() <= aws.everything().items()


@pytest.mark.parametrize("kind", ["crash", "refused"])
@pytest.mark.slow
def test_a_fault_in_changing_tags_and_profiles(aws, up, cloud, others, kind):
    aws.add_profile("old")
    new = aws.add_profile("new")
    made = up(AGENT, spot=True)

    def change():
        cloud.retag({"new": "1"}, {"old"})
        for profile in ("old", "new", None):
            cloud.set_profile(made, profile)

    for run in faults(aws, kind):
        cloud.retag({"old": "1"}, {"new"})
        cloud.set_profile(made, None)
        run(change)
        cloud.retag({"new": "1"}, {"old"})
        cloud.set_profile(made, "new")
        assert users_tags(aws) == [{"new": "1"}] * 6
        assert profiles(aws) == {made[0].id: (new, 2)}


def test_remove_waits_for_what_depends_on_what(aws, up, cloud):
    up()
    aws.slowness = 400
    aws.refuse("DeleteSecurityGroup", "DependencyViolation", times=3)
    cloud.remove()
    assert aws.everything() == {}
    assert len(aws.sent("TerminateInstances")) == 1
    aws.calls.clear()
    cloud.remove()
    assert aws.changes() == []


def test_remove_takes_disks_and_interfaces_that_outlived_their_instance(aws, up, cloud):
    up(MASTER)
    launch = aws.sent("RunInstances")[0]
    tags = {each["ResourceType"]: [each] for each in launch["TagSpecifications"]}
    aws.ec2.create_volume(AvailabilityZone="us-west-1a", Size=1, TagSpecifications=tags["volume"])
    aws.ec2.create_network_interface(
        SubnetId=launch["NetworkInterfaces"][0]["SubnetId"],
        TagSpecifications=tags["network-interface"],
    )
    cloud.remove()
    assert aws.everything() == {}


def test_remove_takes_the_untagged_instance_of_its_spot_request(aws, up, cloud):
    (agent,) = up(AGENT, spot=True)
    aws.ec2.delete_tags(Resources=[agent.id], Tags=[{"Key": "meslab.owner"}])
    assert cloud.instances() == []
    cloud.remove()
    assert aws.everything() == {}


def test_a_group_that_something_else_uses_is_reported(aws, up, cloud):
    up(MASTER)
    aws.refuse("DeleteSecurityGroup", "DependencyViolation")
    with pytest.raises(MeslabError, match=r"still there in us-west-1: sg-\w+\.\n"):
        cloud.remove()
    assert [key[:3] for key in aws.everything()] == ["sg-"]
    assert aws.now < 300
