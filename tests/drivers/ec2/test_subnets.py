import pytest

from meslab.base.errors import InputError
from meslab.drivers.ec2.tags import PUBLIC
from tests.drivers.ec2.conftest import AGENT, MASTER

VPN = "10.0.0.0/8"


def asked_for_public(aws):
    return [e["NetworkInterfaces"][0]["AssociatePublicIpAddress"] for e in aws.sent("RunInstances")]


@pytest.mark.parametrize(
    ("subnet", "ssh_from", "is_public"),
    [
        ({"route": "igw"}, None, True),
        ({"route": "igw", "own_table": False}, None, True),
        ({"route": "igw"}, VPN, False),
        ({"route": "igw", "maps_public": True}, "192.0.2.1", True),
        ({"route": "nat"}, VPN, False),
    ],
)
def test_the_route_table_decides_unless_ssh_from_is_set(aws, up, subnet, ssh_from, is_public):
    (master,) = up(MASTER, subnet=aws.add_subnet(**subnet), ssh_from=ssh_from)
    assert asked_for_public(aws) == [is_public]
    assert master.private_address.startswith("10.9.1.")
    assert (master.address != master.private_address) == is_public
    with pytest.raises(InputError, match="names another subnet"):
        up(MASTER)


def test_what_cannot_be_reached_is_refused_before_anything_is_made(aws, up):
    for subnet, ssh_from in [
        ({"route": "nat"}, None),
        ({"route": "nat", "maps_public": True}, None),
        ({"route": "nat", "maps_public": True}, "192.0.2.1"),
        ({"route": "detached"}, None),
        ({"route": None, "own_table": False}, None),
    ]:
        with pytest.raises(InputError, match=r"route table rtb-\w+ of subnet-\w+ has no route"):
            up(subnet=aws.add_subnet(**subnet), ssh_from=ssh_from)
    assert aws.changes() == []


def test_a_default_subnet_without_the_route_is_passed_over(aws, up):
    first, second = sorted(
        aws.ec2.describe_subnets()["Subnets"], key=lambda e: e["AvailabilityZone"]
    )
    table = aws.ec2.create_route_table(VpcId=first["VpcId"])["RouteTable"]["RouteTableId"]
    aws.ec2.associate_route_table(RouteTableId=table, SubnetId=first["SubnetId"])
    up(MASTER)
    assert aws.sent("RunInstances")[0]["NetworkInterfaces"][0]["SubnetId"] == second["SubnetId"]
    aws.ec2.associate_route_table(RouteTableId=table, SubnetId=second["SubnetId"])
    assert up(MASTER)[0].state == "running"
    with pytest.raises(InputError, match="could not reach"):
        up()


def test_added_agents_get_the_kind_of_address_that_the_cluster_has(aws, up):
    subnet = aws.add_subnet()
    (master,) = up(MASTER, subnet=subnet)
    up(MASTER, AGENT, subnet=subnet, ssh_from="192.0.2.1")
    assert asked_for_public(aws) == [True, True]

    aws.ec2.delete_tags(Resources=[master.id], Tags=[{"Key": PUBLIC}])  # as an earlier release's
    with pytest.raises(InputError, match="master-1 was launched without a public address"):
        up(subnet=subnet)
