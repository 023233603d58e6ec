"""Finds the subnets for a cluster's instances, and keeps its security group."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Address
from typing import Any

import requests

from meslab.base.errors import DriverDownError, InputError, MeslabError
from meslab.base.recordio import Json
from meslab.drivers.ec2.api import VISIBILITY_TIMEOUT, Api, backoff, retry_on
from meslab.drivers.ec2.errors import ignoring
from meslab.drivers.ec2.resources import ClusterResources
from meslab.spec.ec2 import Ec2

CHECKIP = "https://checkip.amazonaws.com"
GROUP_NOT_FOUND = ("InvalidGroup.NotFound", "InvalidSecurityGroupID.NotFound")
_SSH = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22}


@dataclass(frozen=True)
class Subnet:
    id: str
    vpc: str
    zone: str
    public: bool
    """Whether meslab gives its instances a public address."""
    public_by_default: bool
    """Whether they would get one without being asked for it."""
    obstacle: str
    """Why the user could not reach an instance there, or "" if nothing speaks against that."""
    types: frozenset[str]
    """The instance types that its zone offers, out of those that were asked about."""


def find_subnets(api: Api, settings: Ec2, types: Collection[str]) -> list[Subnet]:
    """Returns the given subnet, or else the subnets of the default VPC."""
    given = settings.subnet
    filters = {"subnet-id": [given]} if given else {"default-for-az": ["true"]}
    subnets = api.list_all("describe_subnets", "Subnets", filters)
    if given and not subnets:
        raise InputError(
            f"There is no subnet {given} in {api.region}.",
            "Check `subnet` and `region` under `ec2`.",
        )
    if not subnets:
        raise InputError(
            f"The account has no default VPC with subnets in {api.region}.",
            "Name a subnet with `ec2: {subnet: subnet-...}`, or run "
            f"`aws ec2 create-default-vpc --region {api.region}`.",
        )
    if given and (subnets[0].get("Ipv6Native") or not subnets[0].get("CidrBlock")):
        raise InputError(
            f"{given} has no IPv4 addresses, which Mesos needs.", "Name another subnet."
        )
    offered = api.list_all(
        "describe_instance_type_offerings",
        "InstanceTypeOfferings",
        {"instance-type": sorted(types)},
        LocationType="availability-zone",
    )
    tables = api.list_all("describe_route_tables", "RouteTables", {"vpc-id": [subnets[0]["VpcId"]]})
    found = []
    for each in sorted(subnets, key=lambda each: each["AvailabilityZone"]):
        by_default, zone = not given or each["MapPublicIpOnLaunch"], each["AvailabilityZone"]
        public, obstacle = _access(each["SubnetId"], tables, by_default, bool(settings.ssh_from))
        sold = frozenset(row["InstanceType"] for row in offered if row["Location"] == zone)
        found.append(
            Subnet(each["SubnetId"], each["VpcId"], zone, public, by_default, obstacle, sold)
        )
    return found


def _access(
    subnet: str, tables: list[Json], public_by_default: bool, has_ssh_from: bool
) -> tuple[bool, str]:
    """Returns whether to connect to public addresses, and what keeps the user from connecting."""
    links = [(link, table) for table in tables for link in table.get("Associations", [])]
    own = [table for link, table in links if link.get("SubnetId") == subnet]
    # A subnet without a table of its own uses the VPC's main table.
    if not (used := own or [table for link, table in links if link.get("Main")]):
        return public_by_default, ""  # the tables are hidden from this account
    routes = [each for each in used[0]["Routes"] if each.get("State", "active") == "active"]
    lacks = f"The route table {used[0]['RouteTableId']} of {subnet} has no route"
    if not has_ssh_from:
        if any(
            route.get("DestinationCidrBlock") == "0.0.0.0/0"
            and route.get("GatewayId", "").startswith("igw-")
            for route in routes
        ):
            return True, ""
        return False, f"{lacks} from 0.0.0.0/0 to an internet gateway"
    # A firewall's endpoint or interface may stand between the subnet and the gateway.
    if public_by_default and not any(
        route.get("GatewayId", "").startswith(("igw-", "vpce-")) or route.get("NetworkInterfaceId")
        for route in routes
        if "DestinationCidrBlock" in route
    ):
        return True, f"{lacks} to an internet gateway, which its public addresses need"
    return public_by_default, ""


def reachable_subnets(subnets: list[Subnet]) -> list[Subnet]:
    """Returns the subnets to launch in. Raises InputError if the user could reach none."""
    if found := [each for each in subnets if not each.obstacle]:
        return found
    raise InputError(
        f"{subnets[0].obstacle}, so you could not reach instances there.",
        "Add that route, or name a public subnet with `subnet` under `ec2`. Through a VPN, name a "
        "subnet that assigns no public addresses, and set `ssh_from` to your address in the VPN.",
    )


def public_address() -> str:
    """Returns this machine's address as AWS sees it."""
    try:
        # Any proxy is bypassed, since the reply would be its address and SSH does not use it.
        reply = requests.get(CHECKIP, timeout=10, proxies={"no_proxy": "*", "all": ""})
        reply.raise_for_status()
        return str(IPv4Address(reply.text.strip()))
    except (requests.RequestException, ValueError):
        raise DriverDownError(
            f"{CHECKIP} did not report your public address, which the security group must allow.",
            "Give the address with `ec2: {ssh_from: ADDRESS}` in the spec.",
        ) from None


def ensure_group(resources: ClusterResources, vpc: str, ssh_from: Sequence[str]) -> str:
    """Makes the group allow SSH from `ssh_from`, and all traffic within itself. Returns its id."""
    group = _find_or_create_group(resources, vpc)
    group_id: str = group["GroupId"]
    ec2 = resources.api.ec2
    # The old rules go first, since the number of rules in a group is limited.
    for cidr in _ssh_sources(group) - set(ssh_from):
        with ignoring("InvalidPermission.NotFound"):
            ec2.revoke_security_group_ingress(GroupId=group_id, IpPermissions=[_ssh_rule(cidr)])
    itself: Any = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group_id}]}
    # One by one, since a rule that is there already fails all those in its request.
    for rule in [itself, *map(_ssh_rule, ssh_from)]:
        allow = partial(
            ec2.authorize_security_group_ingress, GroupId=group_id, IpPermissions=[rule]
        )
        with ignoring("InvalidPermission.Duplicate"):
            retry_on(allow, *GROUP_NOT_FOUND)
    return group_id


def _find_or_create_group(resources: ClusterResources, vpc: str) -> Json:
    for _ in backoff(VISIBILITY_TIMEOUT):
        for group in resources.groups():
            if group["VpcId"] == vpc:
                return group
        with ignoring("InvalidGroup.Duplicate"):  # made a moment ago, and not yet listed
            return dict(
                resources.api.ec2.create_security_group(
                    GroupName=resources.tags.name,
                    Description=f"meslab cluster {resources.tags.cluster}",
                    VpcId=vpc,
                    TagSpecifications=resources.tags.specifications("security-group"),
                )
            )
    raise MeslabError(
        f"{vpc} has a security group named {resources.tags.name} that lacks meslab's tags.",
        "Delete that group, or give the cluster another name.",
    )


def _ssh_rule(cidr: str) -> Any:
    return _SSH | {"IpRanges": [{"CidrIp": cidr}]}


def _ssh_sources(group: Json) -> set[str]:
    return {
        each["CidrIp"]
        for rule in group.get("IpPermissions", [])
        if _SSH.items() <= rule.items()
        for each in rule.get("IpRanges", [])
    }
