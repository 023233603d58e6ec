import pytest
from cryptography.hazmat.primitives import serialization as forms

from meslab.base.errors import DeclinedError, InputError, MeslabError
from meslab.drivers.ec2.model import InstanceRequest
from tests.drivers.ec2.conftest import AGENT, MASTER, offering
from tests.support.aws import PLAIN, USER_ADDRESS, WITH_DRIVER, ZONES, Crash

SECOND = InstanceRequest("agent-2", "agent", None, None)


def described(aws, instance):
    return aws.ec2.describe_instances(InstanceIds=[instance.id])["Reservations"][0]["Instances"][0]


def zones(aws, instances):
    return [described(aws, each)["Placement"]["AvailabilityZone"] for each in instances]


def rules(aws):
    (group,) = [g for g in aws.ec2.describe_security_groups()["SecurityGroups"] if g.get("Tags")]
    return {
        (rule["IpProtocol"], rule.get("FromPort"), rule.get("ToPort"), source)
        for rule in group["IpPermissions"]
        for source in [each["CidrIp"] for each in rule["IpRanges"]]
        + [each["GroupId"] == group["GroupId"] for each in rule["UserIdGroupPairs"]]
    }


def crash_after_the_launch(aws, up, *wanted, **keys):
    """Of an instance that is not listed for a while yet."""

    def hook(operation, parameters, send):
        if operation != "RunInstances":
            return send()
        aws.lag, aws.slowness = 10, 30
        send()
        raise Crash

    aws.hooks.append(hook)
    with pytest.raises(Crash):
        up(*wanted, **keys)
    aws.hooks.clear()


def test_what_is_made_is_closed_encrypted_and_tagged(aws, up, cloud, key_file):
    master, agent = up(spot=True)

    assert [(each.name, each.type, each.state) for each in (master, agent)] == [
        ("master-1", "t3.medium", "running"),
        ("agent-1", "g4dn.xlarge", "running"),
    ]
    assert agent.address == described(aws, agent)["PublicIpAddress"] != agent.private_address
    assert cloud.instances() == [agent, master]
    assert rules(aws) == {("tcp", 22, 22, f"{USER_ADDRESS}/32"), ("-1", None, None, True)}
    assert [described(aws, each)["ImageId"] for each in (master, agent)] == [PLAIN, WITH_DRIVER]
    assert described(aws, agent)["MetadataOptions"]["HttpTokens"] == "required"
    volumes = aws.ec2.describe_volumes()["Volumes"]
    assert {(each["Size"], each["Encrypted"]) for each in volumes} == {(48, True), (115, True)}
    of_agent, of_master = aws.sent("RunInstances")
    assert of_agent["InstanceMarketOptions"]["SpotOptions"] == {
        "SpotInstanceType": "persistent",
        "InstanceInterruptionBehavior": "stop",
    }
    assert "InstanceMarketOptions" not in of_master
    assert of_master["InstanceInitiatedShutdownBehavior"] == "stop"
    assert "+ 2700" in of_master["UserData"]

    mine = [{"Name": "tag:meslab.owner", "Values": [cloud.owner]}]
    assert len(aws.ec2.describe_volumes(Filters=mine)["Volumes"]) == 2
    assert len(aws.ec2.describe_network_interfaces(Filters=mine)["NetworkInterfaces"]) == 2
    assert len(aws.ec2.describe_key_pairs(Filters=mine)["KeyPairs"]) == 1
    assert [bool(each["Tags"]) for each in aws.spot_requests.values()] == [True]

    assert key_file.stat().st_mode & 0o777 == 0o600
    public = forms.load_ssh_private_key(key_file.read_bytes(), None).public_key()
    assert forms.load_ssh_public_key(aws.sent("ImportKeyPair")[0]["PublicKeyMaterial"]) == public


def test_a_second_up_makes_nothing_and_follows_the_user(aws, up):
    first, before = up(), aws.everything()
    aws.user_address = "198.51.100.9"
    assert up() == first
    assert aws.everything() == before
    assert rules(aws) == {("tcp", 22, 22, "198.51.100.9/32"), ("-1", None, None, True)}

    aws.user_address = None
    up(ssh_from="10.1.0.0/16, 192.0.2.1")
    assert {rule[3] for rule in rules(aws)} == {"10.1.0.0/16", "192.0.2.1/32", True}


def test_instances_that_stopped_themselves_start_again(aws, up, cloud):
    first = up(spot=True)
    aws.slowness = 200
    for instance in first:
        aws.power_off(instance.id)
    assert {each.state for each in cloud.instances()} == {"stopping"}
    aws.refuse("StartInstances", "IncorrectSpotRequestState", times=3)
    aws.addresses = lambda node: ("192.0.2.50", "10.0.0.5")

    again = up(spot=True)
    assert [(each.id, each.state, each.address) for each in again] == [
        (each.id, "running", "192.0.2.50") for each in first
    ]


@pytest.mark.parametrize(
    ("state", "reason", "words"),
    [
        ("stopped", "Server.SpotInstanceShutdown", "only AWS can start it"),
        ("stopped", "Server.InsufficientInstanceCapacity", "is stopped: Server.Insufficient"),
        ("terminated", "Client.InvalidKMSKey.InvalidState", "default KMS key"),
        ("pending", "", r"do not run: agent-1 \(pending\)"),
    ],
)
def test_an_instance_that_will_not_run_is_explained(aws, up, state, reason, words):
    def hook(operation, parameters, send):
        reply = send()
        for reservation in reply.get("Reservations", []):
            reservation["Instances"][0]["State"]["Name"] = state
            reservation["Instances"][0]["StateReason"] = {"Code": reason, "Message": reason}
        return reply

    aws.hooks.append(hook)
    with pytest.raises(MeslabError, match=words):
        up(AGENT)


def test_late_and_paged_replies_are_waited_for(aws, up, cloud):
    aws.lag, aws.slowness, aws.page_size = 4, 10, 2
    made = up(MASTER, AGENT, SECOND, spot=True)
    assert [each.state for each in made] == ["running"] * 3
    assert len(cloud.instances()) == 3
    cloud.remove()
    assert aws.everything() == {}


def test_it_waits_for_the_public_address(aws, up):
    aws.addresses = lambda node: ("192.0.2.1" if aws.now > 5 else None, "10.0.0.5")
    assert up(MASTER)[0].address == "192.0.2.1"


def test_the_whole_cluster_goes_to_the_zone_with_room(aws, up, told):
    aws.full = {(ZONES[0], "g4dn.xlarge")}
    assert zones(aws, up(MASTER, AGENT, SECOND)) == [ZONES[1]] * 3
    assert not told.warnings


def test_a_cluster_spreads_only_when_it_must(aws, up, told):
    up()
    aws.full = {(ZONES[0], "g4dn.xlarge")}
    assert zones(aws, up(MASTER, AGENT, SECOND)) == [ZONES[0], ZONES[0], ZONES[1]]
    assert "between zones" in told.warnings[0]


def test_no_room_anywhere_names_the_zones(aws, up):
    aws.full = {(zone, "g4dn.xlarge") for zone in ZONES}
    with pytest.raises(MeslabError, match=f"no spot g4dn.xlarge.*{ZONES[0]}.*{ZONES[1]}"):
        up(spot=True)


def test_a_default_type_that_is_sold_out_gives_way_to_the_next_in_its_row(aws, up, told):
    row = ("g4dn.xlarge", "g5.xlarge", "g6e.xlarge", "g4dn.12xlarge")  # the region has no g6
    offering(aws, *((ZONES[0], kind) for kind in (*row, "t3.medium")))
    up()
    aws.prices |= {"g5.xlarge": 1.006, "g6e.xlarge": 1.861}
    aws.full = {(ZONES[0], kind) for kind in row[:3]}
    wanted = MASTER, AGENT, SECOND, InstanceRequest("agent-3", "agent", None, 1)
    before = aws.everything()
    with pytest.raises(DeclinedError, match=r"take g5.xlarge \(1 x A10G, \$1.006 an hour\)"):
        up(*wanted)
    assert told.questions == ["Launch a g5.xlarge each for agent-2, agent-3?"]

    told.agrees = True
    with pytest.raises(MeslabError, match=r"no g6e\.xlarge for agent-2"):  # the row's last
        up(*wanted)
    with pytest.raises(MeslabError, match=r"no g4dn\.xlarge for agent-2"):  # the user's own choice
        up(*wanted, agent_type="g4dn.xlarge")
    assert aws.everything() == before

    aws.full.remove((ZONES[0], "g6e.xlarge"))
    made = up(*wanted)
    assert [each.type for each in made] == ["t3.medium", "g4dn.xlarge", *["g6e.xlarge"] * 2]
    assert any("next type is g6e.xlarge (1 x L40S, $1.861 an hour)" in each for each in told.notes)
    assert up(*wanted) == made


def test_a_launch_that_is_not_yet_listed_is_not_repeated(aws, up):
    crash_after_the_launch(aws, up, AGENT)
    before = set(aws.everything())
    assert up(AGENT)[0].id in before
    assert set(aws.everything()) == before


@pytest.mark.parametrize("change", ["zone", "request"])
def test_a_launch_that_had_to_be_repeated_leaves_one_instance(aws, up, cloud, change):
    aws.full = {(ZONES[0], "g4dn.xlarge")} if change == "zone" else set()
    crash_after_the_launch(aws, up, AGENT, spot=True)
    aws.full = set()
    made = up(AGENT, spot=True, ttl="30m" if change == "request" else "8h")
    assert cloud.instances() == made
    assert [each["State"] for each in aws.spot_requests.values()] == ["cancelled", "active"]


def test_the_name_can_be_used_again_after_down(aws, up, cloud):
    (first,) = up(MASTER)
    cloud.remove()
    (second,) = up(MASTER)
    assert second.id != first.id
    assert len({each["ClientToken"] for each in aws.sent("RunInstances")}) == 2


@pytest.mark.parametrize("still_listed", [True, False])
def test_an_instance_that_someone_terminated_is_replaced(aws, up, still_listed):
    master, agent = up()
    aws.ec2.terminate_instances(InstanceIds=[agent.id])
    if not still_listed:
        aws.forget_what_ended()
    again = up()
    assert again[0] == master
    assert again[1].id != agent.id
    assert len(aws.sent("RunInstances")) == (3 if still_listed else 4)


@pytest.mark.parametrize("fate", ["deleted", "cut short", "replaced"])
def test_a_lost_key_asks_for_down_first(aws, up, cloud, key_file, tmp_path, fate):
    up(MASTER, key_file=tmp_path / "other")
    cloud.remove()
    up(MASTER)
    key_file.unlink()
    if fate != "deleted":
        key_file.write_bytes((tmp_path / "other").read_bytes()[: 50 if fate == "cut short" else -1])
    before = aws.everything()
    with pytest.raises(MeslabError, match=r"meslab down --driver ec2 --name lab` first"):
        up()
    assert aws.everything() == before


def test_a_lost_key_without_instances_is_made_anew(aws, up, cloud, key_file):
    aws.refuse("RunInstances", "InternalError", times=1)
    with pytest.raises(MeslabError):
        up(MASTER)
    key_file.unlink()
    (master,) = up(MASTER)
    old, new = aws.sent("ImportKeyPair")
    assert described(aws, master)["KeyName"] == new["KeyName"] != old["KeyName"]
    cloud.remove()
    assert aws.everything() == {}


def test_a_changed_spec_costs_no_instance(aws, up):
    up()
    before = aws.everything()
    with pytest.raises(InputError, match=r"is an on-demand g4dn.xlarge, .* on-demand g4dn.2xlarge"):
        up(agent_type="g4dn.2xlarge")
    with pytest.raises(InputError, match=r"asks for a spot g4dn"):
        up(spot=True)
    assert [each.name for each in up(MASTER)] == ["master-1"]
    assert aws.everything() == before
