import pytest

from meslab.base.errors import InputError, MeslabError
from meslab.drivers.ec2.cloud import Cloud
from meslab.drivers.ec2.model import InstanceChoice, InstanceRequest
from meslab.spec.ec2 import Ec2
from tests.drivers.ec2.conftest import AGENT, MASTER, offering
from tests.support.aws import PLAIN_ARM, WITH_DRIVER, WITH_DRIVER_ARM, ZONES


def agent(kind=None, gpus=None):
    return InstanceRequest("agent-1", "agent", kind, gpus)


def test_choices_have_facts_and_prices_and_change_nothing(aws, cloud):
    assert cloud.choices(Ec2(), [MASTER, AGENT], priced=True) == [
        InstanceChoice(
            "master-1", "master", "t3.medium", 2, 4096, 0, "", None, "x86_64", False, 0.05
        ),
        InstanceChoice(
            "agent-1", "agent", "g4dn.xlarge", 4, 16384, 1, "T4", 16384, "x86_64", False, 0.63
        ),
    ]
    spot = cloud.choices(Ec2(spot=True), [MASTER, AGENT], priced=True)
    assert [(each.spot, each.price) for each in spot] == [(False, 0.05), (True, 0.25)]
    assert aws.changes() == []


def test_prices_and_quotas_need_no_permission(aws, cloud):
    aws.refuse("GetProducts", "AccessDeniedException")
    aws.refuse("GetServiceQuota", "AccessDeniedException")
    aws.refuse("DescribeSpotPriceHistory", "UnauthorizedOperation")
    choices = cloud.choices(Ec2(spot=True), [MASTER, AGENT], priced=True)
    assert [each.price for each in choices] == [None, None]


def test_the_type_is_the_cheapest_that_has_the_cards(aws, cloud):
    types = ("g6.xlarge", "g5.xlarge", "g4dn.12xlarge", "g6.48xlarge", "m5.large", "g6f.large")
    offering(aws, *((ZONES[1], each) for each in types))
    for gpus, kind, offered in [
        (None, "g6.xlarge", 1),
        (0, "m5.large", 0),
        (2, "g4dn.12xlarge", 4),
        (5, "g6.48xlarge", 8),
    ]:
        (choice,) = cloud.choices(Ec2(), [agent(gpus=gpus)], priced=False)
        assert (choice.type, choice.gpus) == (kind, offered)
    named = Ec2(agent_type="m5.large")
    assert cloud.choices(named, [agent(gpus=4)], priced=False)[0].type == "m5.large"
    assert cloud.choices(named, [agent("g5.xlarge")], priced=False)[0].type == "g5.xlarge"


def test_a_cluster_keeps_its_type_when_the_region_gains_a_cheaper_one(aws, up):
    offering(aws, (ZONES[0], "g6.xlarge"))
    first = up(AGENT)
    aws.hooks.clear()
    assert up(AGENT) == first


def test_the_zone_is_one_that_has_all_the_types(aws, up):
    offering(aws, (ZONES[0], "g4dn.xlarge"), (ZONES[1], "g4dn.xlarge"), (ZONES[1], "t3.medium"))
    up()
    assert len({str(each["NetworkInterfaces"]) for each in aws.sent("RunInstances")}) == 1


@pytest.mark.parametrize(("kind", "maker"), [("g6f.large", "NVIDIA"), ("g4dn.xlarge", "AMD")])
def test_only_whole_nvidia_cards_count(aws, cloud, told, kind, maker):
    def hook(operation, parameters, send):
        reply = send()
        if operation != "DescribeInstanceTypes":
            return reply
        (info,) = reply["InstanceTypes"]
        gpus = [info["GpuInfo"]["Gpus"][0] | {"Manufacturer": maker}]
        return {"InstanceTypes": [info | {"GpuInfo": {"Gpus": gpus}}]}

    offering(aws, (ZONES[0], kind))
    aws.hooks.append(hook)
    (choice,) = cloud.choices(Ec2(), [agent(kind)], priced=False)
    assert (choice.gpus, choice.gpu_model, choice.gpu_memory) == (0, "", None)
    assert "no whole NVIDIA GPU" in told.warnings[0]


def test_images_follow_the_architecture_and_disks_the_spec(aws, up):
    offering(aws, (ZONES[0], "g5g.xlarge"), (ZONES[0], "t4g.medium"))
    up(master_type="t4g.medium", agent_type="g5g.xlarge", disk="200G")
    launches = aws.sent("RunInstances")
    assert [each["ImageId"] for each in launches] == [WITH_DRIVER_ARM, PLAIN_ARM]
    assert [each["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"] for each in launches] == [200] * 2


def test_an_image_may_come_from_the_users_own_parameter(aws, up):
    aws.parameters["/team/image"] = WITH_DRIVER
    up(MASTER, image="/team/image")
    assert aws.sent("RunInstances")[0]["ImageId"] == WITH_DRIVER


def test_what_is_bound_to_fail_is_refused(aws, cloud):
    aws.parameters["/team/password"] = "hunter2"
    for keys, wanted, words in [
        ({"agent_type": "g4dn.huge"}, AGENT, "us-west-1 has no instance type g4dn.huge"),
        ({"agent_type": "g4dn.huge"}, agent("g4dn.huge"), "Change `agent_type`"),
        ({}, agent("g4dn.huge"), "Change `instance_type`"),
        ({}, agent(gpus=9), "no instance type with more than 8"),
        ({"subnet": "subnet-0123abcd"}, AGENT, "no subnet subnet-0123abcd in us-west-1"),
        ({"image": "ami-0123abcd"}, AGENT, "ami-0123abcd is not available"),
        ({"image": "/no/such"}, AGENT, "no SSM parameter /no/such"),
        ({"image": "/team/password"}, AGENT, "does not hold an image's id"),
        ({"image": PLAIN_ARM}, AGENT, "is for arm64, and agent-1, a g4dn.xlarge, is x86_64"),
        ({"disk": 74}, AGENT, "74 GB cannot hold the image .* 75 GB"),
    ]:
        with pytest.raises(InputError, match=words) as raised:
            cloud.choices(Ec2(**keys), [wanted], priced=False)
        assert raised.value.fix
        assert "hunter2" not in str(raised.value)
    for subnet in aws.ec2.describe_subnets()["Subnets"]:
        aws.ec2.delete_subnet(SubnetId=subnet["SubnetId"])
    with pytest.raises(InputError, match="create-default-vpc --region us-west-1"):
        cloud.choices(Ec2(), [AGENT], priced=False)
    assert aws.changes() == []


def test_the_quota_counts_only_what_is_to_be_launched(aws, cloud, up):
    aws.quotas.update({"L-DB2E81BA": 4, "L-3819A6DF": 0})
    second = InstanceRequest("agent-2", "agent", None, None)
    with pytest.raises(MeslabError, match=r"4 vCPUs.*Spot.*L-3819A6DF.* is 0\.\n.*Service Quotas"):
        cloud.choices(Ec2(spot=True), [MASTER, AGENT], priced=False)
    with pytest.raises(MeslabError, match=r"8 vCPUs.*L-DB2E81BA.* is 4\."):
        cloud.choices(Ec2(), [AGENT, second], priced=False)
    up()
    aws.quotas["L-DB2E81BA"] = 0
    assert len(cloud.choices(Ec2(), [MASTER, AGENT], priced=False)) == 2


def test_the_region_comes_from_the_usual_places(aws_settings, monkeypatch, told):
    with pytest.raises(InputError, match="set AWS_REGION"):
        _ = Cloud("lab", None, told).region
    aws_settings.write_text("[default]\nregion = eu-west-1\n")
    assert Cloud("lab", None, told).region == "eu-west-1"
    monkeypatch.setenv("AWS_REGION", "eu-west-2")
    assert Cloud("lab", None, told).region == "eu-west-2"
    assert Cloud("lab", "eu-west-3", told).region == "eu-west-3"
