"""Lists, tags, stops and removes the resources in one region that have a cluster's tags."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from botocore.exceptions import ClientError

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.drivers.ec2.api import VISIBILITY_TIMEOUT, Api, backoff
from meslab.drivers.ec2.errors import ignoring
from meslab.drivers.ec2.model import PAID_FOR, Instance
from meslab.drivers.ec2.tags import Tags, node_of, tags_of

TERMINATED = ("shutting-down", "terminated")
_OPEN_REQUEST_STATES = ("open", "active", "disabled")
"""The states of a spot request that may yet start an instance."""

_INSTANCES = "Reservations[].Instances[]"
# Instances with GPUs take minutes to terminate.
_TERMINATE_TIMEOUT = 20 * 60
_RELEASE_TIMEOUT = 3 * 60
_STOP_TIMEOUT = 10 * 60  # a pending instance cannot be stopped until it runs
# What was made a moment ago may not be listed yet, so one empty listing proves nothing.
_QUIET_PERIOD = 5
_TAGS_BATCH = 200


class ClusterResources:
    def __init__(self, api: Api, tags: Tags) -> None:
        self.api, self.tags = api, tags

    def instances(self) -> list[Json]:
        """Returns the instances, oldest first, including those terminated in the last hour."""
        found = self.api.list_all("describe_instances", _INSTANCES, self.tags.filter)
        return sorted(found, key=lambda each: (each["LaunchTime"], each["InstanceId"]))

    def alive(self) -> list[Json]:
        return [each for each in self.instances() if state_of(each) not in TERMINATED]

    def spot_requests(self) -> list[Json]:
        call = "describe_spot_instance_requests"
        return self.api.list_all(call, "SpotInstanceRequests", self.tags.filter)

    def launched_by(self, requests: list[Json]) -> list[Json]:
        """Returns the instances of spot requests. A replacement instance may lack tags."""
        ids = [each["InstanceId"] for each in requests if each.get("InstanceId")]
        return [
            instance
            for start in range(0, len(ids), 100)  # a filter takes 200 values at most
            for instance in self.api.list_all(
                "describe_instances", _INSTANCES, {"instance-id": ids[start : start + 100]}
            )
        ]

    def groups(self) -> list[Json]:
        return self.api.list_all("describe_security_groups", "SecurityGroups", self.tags.filter)

    def key_pairs(self) -> list[Json]:
        return self.api.list_all("describe_key_pairs", "KeyPairs", self.tags.filter)

    def volumes(self) -> list[Json]:
        found = self.api.list_all("describe_volumes", "Volumes", self.tags.filter)
        return [each for each in found if each["State"] not in ("deleting", "deleted")]

    def interfaces(self) -> list[Json]:
        call = "describe_network_interfaces"
        # In a large account, AWS answers this call only if it is asked for pages.
        return self.api.list_all(call, "NetworkInterfaces", self.tags.filter, MaxResults=1000)

    def has_any(self) -> bool:
        # Interfaces and spot requests are not listed, since neither outlasts the security group.
        return bool(self.key_pairs() or self.groups() or self.alive() or self.volumes())


def state_of(instance: Json) -> str:
    return str(instance["State"]["Name"])


def is_taken_back(instance: Json) -> bool:
    """Returns whether it is a spot instance that AWS has stopped, and alone can start again."""
    return bool(instance.get("StateReason", {}).get("Code") == "Server.SpotInstanceShutdown")


def by_node(instances: list[Json]) -> dict[str, Json]:
    """Maps each node's name to the first instance in the list that is tagged with that name."""
    return {node_of(each): each for each in reversed(instances)}


def as_instance(instance: Json) -> Instance:
    private = instance.get("PrivateIpAddress")
    return Instance(
        name=node_of(instance),
        id=instance["InstanceId"],
        type=instance["InstanceType"],
        state=state_of(instance),
        address=instance.get("PublicIpAddress") or private,
        private_address=private,
    )


def retag(resources: ClusterResources, tags: Mapping[str, str], dropped: Collection[str]) -> None:
    """Gives all the cluster's resources these tags, and deletes the tags with `dropped` keys."""
    requests = [e for e in resources.spot_requests() if e["State"] in _OPEN_REQUEST_STATES]
    kinds = {
        "InstanceId": resources.alive(),
        "VolumeId": resources.volumes(),
        "NetworkInterfaceId": resources.interfaces(),
        "GroupId": resources.groups(),
        "KeyPairId": resources.key_pairs(),
        "SpotInstanceRequestId": requests,
    }
    found = {each[key]: tags_of(each) for key, listed in kinds.items() for each in listed}
    ec2 = resources.api.ec2
    # The old tags go first, since the number of a resource's tags is limited.
    old: Any = [{"Key": key} for key in sorted(dropped)]
    for batch in _batches([key for key, has in found.items() if has.keys() & dropped]):
        ec2.delete_tags(Resources=batch, Tags=old)
    new: Any = [{"Key": key, "Value": value} for key, value in tags.items()]
    for batch in _batches([key for key, has in found.items() if tags.items() - has.items()]):
        ec2.create_tags(Resources=batch, Tags=new)


def _batches(ids: list[str]) -> list[list[str]]:
    return [ids[start : start + _TAGS_BATCH] for start in range(0, len(ids), _TAGS_BATCH)]


def stop_all(resources: ClusterResources) -> list[str]:
    """Stops the instances. Returns the names of the spot agents that AWS may yet start."""
    for _ in backoff(_STOP_TIMEOUT):
        requests = [e for e in resources.spot_requests() if e["State"] in _OPEN_REQUEST_STATES]
        listed = {e["InstanceId"]: e for e in resources.launched_by(requests) + resources.alive()}
        if not (paid := [each for each in listed.values() if state_of(each) in PAID_FOR]):
            waiting = [each for each in requests if each["State"] == "open"]
            taken = list(filter(is_taken_back, listed.values()))
            return sorted({node_of(each) for each in waiting + taken} - {""})
        # One by one, since an instance that refuses fails all those in its request.
        refusals = []
        for instance in (each for each in paid if state_of(each) == "running"):
            try:
                with ignoring("IncorrectInstanceState", "IncorrectSpotRequestState"):
                    resources.api.ec2.stop_instances(InstanceIds=[instance["InstanceId"]])
            except ClientError as error:
                refusals.append(error)
        if refusals:
            raise refusals[0]
    raise MeslabError(
        f"After {_STOP_TIMEOUT // 60} minutes, these instances have not begun to stop: "
        f"{', '.join(node_of(each) or each['InstanceId'] for each in paid)}.",
        "Run `meslab stop` again.",
    )


def terminate_nodes(resources: ClusterResources, names: Collection[str]) -> None:
    """Ends the instances and spot requests of these nodes, without waiting until they are gone."""
    for _ in backoff(VISIBILITY_TIMEOUT):
        requests = [each for each in resources.spot_requests() if node_of(each) in names]
        instances = [each for each in resources.alive() if node_of(each) in names]
        if not instances and not any(e["State"] in _OPEN_REQUEST_STATES for e in requests):
            return
        terminate(resources, requests, instances)
    raise MeslabError(
        f"AWS has not terminated all the instances of {', '.join(sorted(names))}.",
        "Run `meslab up` again.",
    )


def remove_all(resources: ClusterResources, step: Callable[[str], None]) -> None:
    """Removes each resource after those that use it, and waits until all have gone."""
    shown, last_instance, last_anything = "", 0.0, 0.0
    for waited in backoff(_TERMINATE_TIMEOUT):
        if left := terminate(resources, resources.spot_requests(), resources.instances()):
            last_instance = waited
        else:
            left = _delete_other_resources(resources)
        if not left:
            if waited - last_anything >= _QUIET_PERIOD:
                return
            continue
        last_anything = waited
        if (text := ", ".join(left)) != shown:
            step(f"Waiting for {text} to be removed")
            shown = text
        if waited - last_instance > _RELEASE_TIMEOUT:
            break
    raise MeslabError(
        f"These resources are still there in {resources.api.region}: {shown}.",
        "Run `meslab down` again. If the resources stay, something that meslab did not make uses "
        "them. The EC2 console shows what.",
    )


def terminate(
    resources: ClusterResources, requests: list[Json], instances: list[Json]
) -> list[str]:
    """Ends the spot requests, their instances and `instances`. Returns the ids not yet ended."""
    ec2 = resources.api.ec2
    # Requests go first, or they would replace their instances.
    open_requests = [
        each["SpotInstanceRequestId"] for each in requests if each["State"] in _OPEN_REQUEST_STATES
    ]
    if open_requests:
        with ignoring("InvalidSpotInstanceRequestID.NotFound"):
            ec2.cancel_spot_instance_requests(SpotInstanceRequestIds=open_requests)
    states = {each["InstanceId"]: state_of(each) for each in instances}
    others = resources.launched_by(
        [each for each in requests if each.get("InstanceId") not in states]
    )
    states |= {each["InstanceId"]: state_of(each) for each in others}
    if alive := [each for each, state in states.items() if state not in TERMINATED]:
        with ignoring("InvalidInstanceID.NotFound"):
            ec2.terminate_instances(InstanceIds=alive)
    return open_requests + [each for each, state in states.items() if state != "terminated"]


def _delete_other_resources(resources: ClusterResources) -> list[str]:
    """Tries to delete all but instances, and returns the ids found. Some may still be in use."""
    ec2, found = resources.api.ec2, []
    for interface in resources.interfaces():
        found.append(interface["NetworkInterfaceId"])
        if interface["Status"] == "available":
            with ignoring("InvalidNetworkInterfaceID.NotFound", "InvalidNetworkInterface.InUse"):
                ec2.delete_network_interface(NetworkInterfaceId=found[-1])
    for volume in resources.volumes():
        found.append(volume["VolumeId"])
        with ignoring("InvalidVolume.NotFound", "VolumeInUse", "IncorrectState"):
            ec2.delete_volume(VolumeId=found[-1])
    for pair in resources.key_pairs():
        found.append(pair["KeyName"])
        with ignoring("InvalidKeyPair.NotFound"):
            ec2.delete_key_pair(KeyName=found[-1])
    for group in resources.groups():
        found.append(group["GroupId"])
        with ignoring("InvalidGroup.NotFound", "DependencyViolation", "InvalidGroup.InUse"):
            ec2.delete_security_group(GroupId=found[-1])
    return found
