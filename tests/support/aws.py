"""AWS for tests, in this process: moto, made as strict as AWS's documents say that AWS is.

Import the fixture `aws` into a conftest. Then, for example:

    aws.addresses = lambda node: (public, private)
    aws.console = lambda node: console_with([key])
    aws.refuse("RunInstances", "VcpuLimitExceeded")

Time passes only when meslab waits, and at no cost. Never connect to an address that moto made up.
"""

import base64
import copy
import gc
import json
import os
import pickle
import threading
from collections import defaultdict
from functools import cached_property

import botocore.session
import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError
from botocore.loaders import create_loader
from moto import mock_aws
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2 import ec2_backends
from moto.iam import iam_backends

from meslab.drivers.ec2 import api, network
from meslab.drivers.ec2.tags import node_of

REGION = "us-west-1"
ZONES = ("us-west-1a", "us-west-1b")
USER_ADDRESS = "203.0.113.7"
ARN = f"arn:aws:iam::{DEFAULT_ACCOUNT_ID}:user/ada"

# Architecture and size in GB.
IMAGES = {
    "ami-000000000000000a1": ("x86_64", 8),
    "ami-000000000000000a2": ("arm64", 8),
    "ami-000000000000000b1": ("x86_64", 75),
    "ami-000000000000000b2": ("arm64", 75),
}
PLAIN, PLAIN_ARM, WITH_DRIVER, WITH_DRIVER_ARM = IMAGES
_UBUNTU = "/aws/service/canonical/ubuntu/server/24.04/stable/current/{}/hvm/ebs-gp3/ami-id"
_GPU = "/aws/service/deeplearning/ami/{}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"

_LISTS = {
    "DescribeInstances": "Reservations",
    "DescribeInstanceTypeOfferings": "InstanceTypeOfferings",
    "DescribeInstanceTypes": "InstanceTypes",
    "DescribeKeyPairs": "KeyPairs",
    "DescribeNetworkInterfaces": "NetworkInterfaces",
    "DescribeRouteTables": "RouteTables",
    "DescribeSecurityGroups": "SecurityGroups",
    "DescribeSpotInstanceRequests": "SpotInstanceRequests",
    "DescribeSubnets": "Subnets",
    "DescribeVolumes": "Volumes",
}
_IDS = ("InstanceId", "KeyName", "GroupId", "SpotInstanceRequestId", "VolumeId", "SubnetId")
_UNCHANGING = ("DescribeInstanceTypeOfferings", "DescribeInstanceTypes")

# Reading botocore's models, and moto's writing of replies, take most of a test's time.
_loader = create_loader()
_unchanging = {}
_make_api_call = BaseClient._make_api_call


class Crash(BaseException):
    """The process dies here: no handler of meslab's may catch it."""


def refusal(operation, code, message="Refused.", status=400):
    reply = {"Error": {"Code": code, "Message": message}}
    return ClientError(reply | {"ResponseMetadata": {"HTTPStatusCode": status}}, operation)


def console_with(keys):
    return "\r\n".join(
        ["-----BEGIN SSH HOST KEY KEYS-----", *keys, "-----END SSH HOST KEY KEYS-----", ""]
    )


class Aws:
    def __init__(self):
        self.calls = []
        """The calls that meslab made, as (operation, parameters)."""
        self.hooks = []
        """Each is called as hook(operation, parameters, send), and returns the reply."""
        self.now = 0
        self.arn = ARN
        self.user_address = USER_ADDRESS
        self.regions = [REGION]
        self.addresses = None
        """A function from a node's name to its public and private address."""
        self.console = lambda node: ""
        self.parameters = {
            _UBUNTU.format("amd64"): PLAIN,
            _UBUNTU.format("arm64"): PLAIN_ARM,
            _GPU.format("x86_64"): WITH_DRIVER,
            _GPU.format("arm64"): WITH_DRIVER_ARM,
        }
        self.prices = {"t3.medium": 0.05, "g4dn.xlarge": 0.63}
        self.spot_prices = {ZONES[0]: 0.2, ZONES[1]: 0.25}
        self.quotas = defaultdict(lambda: 1000)
        self.full = set()
        """Pairs of a zone and a type that it has no capacity for."""
        self.lag = 0
        """Seconds until what was made is listed, and can be used."""
        self.slowness = 0
        """Seconds that an instance is pending, stopping or shutting down."""
        self.page_size = None
        self.spot_requests = {}
        self._tokens, self._visible_at, self._passing = {}, {}, {}
        self._until_a_change = {}
        self._connected = set()
        self._lock = threading.RLock()

    @cached_property
    def ec2(self):
        return self.client()

    def client(self, region=REGION):
        """Returns a client for the test: plain moto, with none of this class's hooks or delays."""
        client = botocore.session.get_session().create_client("ec2", region)
        client.is_the_tests = True
        return client

    def sent(self, operation):
        return [parameters for name, parameters in self.calls if name == operation]

    def changes(self):
        return [name for name, _ in self.calls if not name.startswith(("Describe", "Get"))]

    def refuse(self, operation, code, message="Refused.", times=float("inf"), status=400):
        def hook(name, parameters, send):
            nonlocal times
            if name == operation and (times := times - 1) >= 0:
                raise refusal(name, code, message, status)
            return send()

        self.hooks.append(hook)

    def add_subnet(self, route="igw", maps_public=False, own_table=True):
        """Returns a new VPC's subnet, with the default route `igw`, `nat`, `detached` or None."""
        ec2 = self.ec2
        vpc = ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
        made = ec2.create_subnet(VpcId=vpc, CidrBlock="10.9.1.0/24", AvailabilityZone=ZONES[1])
        subnet = made["Subnet"]["SubnetId"]
        ec2.modify_subnet_attribute(SubnetId=subnet, MapPublicIpOnLaunch={"Value": maps_public})
        backend = ec2_backends[DEFAULT_ACCOUNT_ID][REGION]
        table = _main_table(backend, vpc)
        if own_table:
            if route != "igw":  # so that only the subnet's own table gives the right answer
                _route_to_gateway(backend, vpc, table)
            table = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
            ec2.associate_route_table(RouteTableId=table, SubnetId=subnet)
        if route in ("igw", "detached"):
            _route_to_gateway(backend, vpc, table, attach=route == "igw")
        elif route == "nat":
            nat = backend.create_nat_gateway(subnet, None, connectivity_type="private")
            backend.create_route(table, "0.0.0.0/0", nat_gateway_id=nat.id)
        return subnet

    def add_profile(self, name):
        backend = iam_backends[DEFAULT_ACCOUNT_ID]["aws"]
        return backend.create_instance_profile(name, "/team/", []).arn

    def power_off(self, instance_id):
        self.ec2.stop_instances(InstanceIds=[instance_id])
        self._pass_through(instance_id, "stopping")

    def forget_what_ended(self):
        """Stops listing terminated instances and cancelled requests, as AWS does after a while."""
        backend, there = ec2_backends[DEFAULT_ACCOUNT_ID][REGION], self.everything()
        for key, reservation in list(backend.reservations.items()):
            if reservation.instances[0].id not in there:
                del backend.reservations[key]
        self.spot_requests = {key: r for key, r in self.spot_requests.items() if key in there}
        self._until_a_change.clear()

    def everything(self, region=REGION):
        """Returns what exists, or still could launch an instance, as {id: state}."""
        backend = ec2_backends[DEFAULT_ACCOUNT_ID][region]
        states = {each.id: self._state(each.id, each.state) for each in backend.all_instances()}
        groups = [each for each in backend.describe_security_groups() if each.name != "default"]
        return (
            {key: state for key, state in states.items() if state != "terminated"}
            | {each.id: "" for each in groups}
            | dict.fromkeys([*backend.key_pairs, *backend.volumes, *backend.enis], "")
            | {key: "" for key, each in self.spot_requests.items() if each["State"] != "cancelled"}
        )

    def sleep(self, seconds):
        self.now += seconds

    def call(self, client, operation, parameters):
        if getattr(client, "is_the_tests", False):
            self._until_a_change.clear()
            return _make_api_call(client, operation, parameters)

        def through(hooks):
            if hooks:
                return hooks[0](operation, parameters, lambda: through(hooks[1:]))
            return self._answer(client, operation, parameters)

        with self._lock:  # moto is not made for threads
            self.region = client.meta.region_name
            if operation == "DescribeRouteTables":
                self._connect_default_vpc()
            self.calls.append((operation, copy.deepcopy(parameters)))
            return through(self.hooks)

    def _connect_default_vpc(self):
        """Gives the region's default VPC the internet gateway that it has on AWS."""
        if self.region not in self._connected:
            self._connected.add(self.region)
            vpc = self._backend.default_vpc.id
            _route_to_gateway(self._backend, vpc, _main_table(self._backend, vpc))

    def _answer(self, client, operation, parameters):
        parameters = dict(parameters)
        start = int(parameters.pop("NextToken", 0))

        def send():
            if not operation.startswith("Describe"):
                self._until_a_change.clear()
                return _make_api_call(client, operation, copy.deepcopy(parameters))
            kept = _unchanging if operation in _UNCHANGING else self._until_a_change
            if (key := json.dumps([self.region, operation, parameters])) not in kept:
                kept[key] = pickle.dumps(_make_api_call(client, operation, parameters))
            return pickle.loads(kept[key])

        reply = getattr(self, f"_{operation}", lambda parameters, send: send())(parameters, send)
        if key := _LISTS.get(operation):
            reply[key] = [each for each in reply[key] if self._is_visible(_id_of(each))]
            if self.page_size and operation != "DescribeKeyPairs":
                # With filters, AWS may send a page that is empty and is not the last.
                rows, end = [None] * self.page_size + reply[key], start + self.page_size
                reply[key] = [each for each in rows[start:end] if each]
                reply |= {"NextToken": str(end)} if end < len(rows) else {}
        return reply

    def _is_visible(self, key):
        return self._visible_at.get(key, 0) <= self.now

    def _made(self, *keys):
        self._visible_at |= dict.fromkeys(keys, self.now + self.lag)

    def _pass_through(self, instance_id, state):
        self._passing[instance_id] = state, self.now + self.slowness

    def _state(self, instance_id, final):
        state, until = self._passing.get(instance_id, (final, 0))
        return state if self.now < until else final

    @property
    def _backend(self):
        return ec2_backends[DEFAULT_ACCOUNT_ID][self.region]

    def _node(self, instance_id):
        return node_of({"Tags": _tags(self._backend.get_instance(instance_id))})

    def _GetCallerIdentity(self, parameters, send):
        return {"Arn": self.arn, "Account": self.arn.split(":")[4]}

    def _DescribeRegions(self, parameters, send):
        return {"Regions": [{"RegionName": name} for name in self.regions]}

    def _GetParameter(self, parameters, send):
        if parameters["Name"] not in self.parameters:
            raise refusal("GetParameter", "ParameterNotFound")
        return {"Parameter": {"Value": self.parameters[parameters["Name"]]}}

    def _DescribeImages(self, parameters, send):
        if (image := parameters["ImageIds"][0]) not in IMAGES:
            raise refusal("DescribeImages", "InvalidAMIID.NotFound")
        disks = [
            {"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": IMAGES[image][1]}},
            {"DeviceName": "/dev/sdb", "VirtualName": "ephemeral0"},
        ]
        facts = {"ImageId": image, "State": "available", "Architecture": IMAGES[image][0]}
        return {"Images": [facts | {"RootDeviceName": "/dev/sda1", "BlockDeviceMappings": disks}]}

    def _GetServiceQuota(self, parameters, send):
        return {"Quota": {"Value": self.quotas[parameters["QuotaCode"]]}}

    def _GetProducts(self, parameters, send):
        terms = {each["Field"]: each["Value"] for each in parameters["Filters"]}
        price = self.prices.get(terms["instanceType"]) if terms["regionCode"] == REGION else None
        rate = {"unit": "Hrs", "pricePerUnit": {"USD": f"{price or 0:.10f}"}}
        product = {"terms": {"OnDemand": {"A.B": {"priceDimensions": {"A.B.C": rate}}}}}
        return {"PriceList": [json.dumps(product)] if price else []}

    def _DescribeSpotPriceHistory(self, parameters, send):
        rows = self.spot_prices.items()
        return {"SpotPriceHistory": [{"AvailabilityZone": z, "SpotPrice": str(p)} for z, p in rows]}

    def _GetConsoleOutput(self, parameters, send):
        return {"Output": self.console(self._node(parameters["InstanceId"]))}

    def _ImportKeyPair(self, parameters, send):
        reply = send()
        self._made(reply["KeyName"])
        return reply

    def _CreateSecurityGroup(self, parameters, send):
        reply = send()
        self._made(reply["GroupId"])
        return reply

    def _AuthorizeSecurityGroupIngress(self, parameters, send):
        if not self._is_visible(parameters["GroupId"]):
            raise refusal("AuthorizeSecurityGroupIngress", "InvalidGroup.NotFound")
        return send()

    def _DeleteSecurityGroup(self, parameters, send):
        for instance in self._backend.all_instances():
            groups = [group.id for group in instance.security_groups]
            if parameters["GroupId"] in groups and instance.id in self.everything(self.region):
                raise refusal("DeleteSecurityGroup", "DependencyViolation")
        return send()

    def _RunInstances(self, parameters, send):
        interface = parameters["NetworkInterfaces"][0]
        zone = self._backend.get_subnet(interface["SubnetId"]).availability_zone
        token = zone, parameters["ClientToken"]  # with a subnet, a token holds in its zone only
        assert len(token[1]) <= 64
        assert len(base64.b64encode(parameters["UserData"].encode())) <= 16_384
        if token in self._tokens:
            first, reply = self._tokens[token]
            if first != parameters:
                raise refusal("RunInstances", "IdempotentParameterMismatch")
            if reply["Instances"][0]["InstanceId"] not in self.everything(self.region):
                raise refusal("RunInstances", "IdempotentInstanceTerminated")
            return copy.deepcopy(reply)
        if not self._is_visible(key := parameters["KeyName"]) or key not in self._backend.key_pairs:
            raise refusal("RunInstances", "InvalidKeyPair.NotFound")
        if (zone, parameters["InstanceType"]) in self.full:
            raise refusal("RunInstances", "InsufficientInstanceCapacity", status=500)
        reply = send()
        self._tokens[token] = copy.deepcopy((parameters, reply))
        made = self._backend.get_instance(reply["Instances"][0]["InstanceId"])
        tags = {each["ResourceType"]: each["Tags"] for each in parameters["TagSpecifications"]}
        made.nics[0].add_tags({t["Key"]: t["Value"] for t in tags.get("network-interface", [])})
        made.security_groups = made.security_groups or made.nics[0].group_set
        if "InstanceMarketOptions" in parameters:
            request = f"sir-{made.id[-8:]}"
            self.spot_requests[request] = {
                "SpotInstanceRequestId": request,
                "State": "active",
                "InstanceId": made.id,
                "Tags": tags.get("spot-instances-request", []),
            }
            self._made(request)
        elif "spot-instances-request" in tags:
            raise refusal("RunInstances", "InvalidParameterValue")
        disks = [disk.volume_id for disk in made.block_device_mapping.values()]
        self._made(made.id, made.nics[0].id, *disks)
        self._pass_through(made.id, "pending")
        return reply

    def _DescribeInstances(self, parameters, send):
        reply = send()
        requests = {each["InstanceId"]: key for key, each in self.spot_requests.items()}
        for reservation in reply["Reservations"]:
            for instance in reservation["Instances"]:
                key = instance["InstanceId"]
                state = instance["State"]["Name"] = self._state(key, instance["State"]["Name"])
                if key in requests:
                    instance["SpotInstanceRequestId"] = requests[key]
                if self.addresses:
                    addresses = self.addresses(node_of(instance))
                    instance["PublicIpAddress"], instance["PrivateIpAddress"] = addresses
                if state != "running" or not instance.get("PublicIpAddress"):
                    instance.pop("PublicIpAddress", None)
        return reply

    def _StartInstances(self, parameters, send):
        if any(self._state(key, "") == "stopping" for key in parameters["InstanceIds"]):
            raise refusal("StartInstances", "IncorrectInstanceState")
        for key in parameters["InstanceIds"]:
            self._pass_through(key, "pending")
        return send()

    def _StopInstances(self, parameters, send):
        if any(self._state(key, "") == "pending" for key in parameters["InstanceIds"]):
            raise refusal("StopInstances", "IncorrectInstanceState")
        for key in parameters["InstanceIds"]:
            self._pass_through(key, "stopping")
        return send()

    def _DescribeRouteTables(self, parameters, send):
        reply = send()
        for route in (each for table in reply["RouteTables"] for each in table["Routes"]):
            gateway = self._backend.internet_gateways.get(route.get("GatewayId"))
            if gateway and not gateway.vpc:
                route["State"] = "blackhole"
        return reply

    def _DescribeIamInstanceProfileAssociations(self, parameters, send):
        [ids] = [each["Values"] for each in parameters["Filters"] if each["Name"] == "instance-id"]
        rows = send()["IamInstanceProfileAssociations"]
        return {"IamInstanceProfileAssociations": [r for r in rows if r["InstanceId"] in ids]}

    def _CreateTags(self, parameters, send):
        self._retag_requests(parameters, parameters["Tags"])
        return send()

    def _DeleteTags(self, parameters, send):
        assert parameters["Tags"], "AWS would delete every tag"
        self._retag_requests(parameters, [])
        return send()

    def _retag_requests(self, parameters, added):
        keys, ids = {tag["Key"] for tag in parameters["Tags"]}, parameters["Resources"]
        for request in (self.spot_requests[key] for key in ids if key in self.spot_requests):
            request["Tags"] = [tag for tag in request["Tags"] if tag["Key"] not in keys] + added
        parameters["Resources"] = [key for key in ids if key not in self.spot_requests]

    def _TerminateInstances(self, parameters, send):
        for key in parameters["InstanceIds"]:
            for request in self.spot_requests.values():
                assert request["InstanceId"] != key or request["State"] == "cancelled", (
                    "the spot request would launch another instance"
                )
            self._pass_through(key, "shutting-down")
        return send()

    def _DescribeSpotInstanceRequests(self, parameters, send):
        tags = [{"Key": f["Name"][4:], "Value": f["Values"][0]} for f in parameters["Filters"]]
        found = [r for r in self.spot_requests.values() if all(tag in r["Tags"] for tag in tags)]
        return {"SpotInstanceRequests": copy.deepcopy(found)}

    def _CancelSpotInstanceRequests(self, parameters, send):
        for key in parameters["SpotInstanceRequestIds"]:
            self.spot_requests[key]["State"] = "cancelled"
        return {}


def _main_table(backend, vpc):
    return backend.describe_route_tables(filters={"vpc-id": [vpc], "association.main": ["true"]})[
        0
    ].id


def _route_to_gateway(backend, vpc, table, attach=True):
    gateway = backend.create_internet_gateway()
    if attach:
        backend.attach_internet_gateway(gateway.id, vpc)
    backend.create_route(table, "0.0.0.0/0", gateway_id=gateway.id)


def _tags(thing):
    return [{"Key": tag["key"], "Value": tag["value"]} for tag in thing.get_tags()]


def _id_of(row):
    row = row["Instances"][0] if "Instances" in row else row
    return row.get("NetworkInterfaceId") or next((row[key] for key in _IDS if key in row), None)


@pytest.fixture
def aws_settings(monkeypatch, tmp_path):
    """Hides the user's own AWS settings and credentials."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "BOTO_"))]:
        if name != "AWS_EC2_METADATA_DISABLED":
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr(botocore.session, "create_loader", lambda path=None: _loader)
    usual = gc.get_threshold()
    gc.set_threshold(200_000)  # each collection walks those models
    yield tmp_path / "AWS_CONFIG_FILE"
    gc.set_threshold(*usual)


@pytest.fixture
def aws(aws_settings, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", REGION)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    with mock_aws(config={"core": {"mock_credentials": False}}):
        fake = Aws()
        monkeypatch.setattr(BaseClient, "_make_api_call", lambda *call: fake.call(*call))
        monkeypatch.setattr(api, "sleep", fake.sleep)
        monkeypatch.setattr(network, "public_address", lambda: fake.user_address)
        yield fake
