"""Launches and starts a cluster's instances. Each step can be repeated after a crash."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from meslab.base.errors import DeclinedError, MeslabError
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.drivers.ec2 import network
from meslab.drivers.ec2.api import VISIBILITY_TIMEOUT, backoff, retry_on
from meslab.drivers.ec2.choices import check_unchanged, next_choice
from meslab.drivers.ec2.errors import NO_CAPACITY, error_code, error_message, ignoring
from meslab.drivers.ec2.images import Image, find_images
from meslab.drivers.ec2.keys import ensure_key
from meslab.drivers.ec2.model import Instance, InstanceChoice, describe_gpus, describe_price
from meslab.drivers.ec2.network import (
    GROUP_NOT_FOUND,
    Subnet,
    ensure_group,
    find_subnets,
    reachable_subnets,
)
from meslab.drivers.ec2.profiles import hop_limit, profile_specification
from meslab.drivers.ec2.resources import (
    TERMINATED,
    ClusterResources,
    as_instance,
    by_node,
    is_taken_back,
    state_of,
    terminate,
)
from meslab.drivers.ec2.tags import PUBLIC, digest, node_of, tags_of
from meslab.drivers.ec2.user_data import user_data
from meslab.spec.ec2 import Ec2

_TRY_ELSEWHERE = (*NO_CAPACITY, "Unsupported", "InsufficientFreeAddressesInSubnet")
_TOKEN_IS_USED = ("IdempotentParameterMismatch", "IdempotentInstanceTerminated")
_MAX_TOKENS = 100
# With any other options, a spot instance that powers off is terminated instead of stopped.
_SPOT = {"SpotInstanceType": "persistent", "InstanceInterruptionBehavior": "stop"}
# Instances with GPUs take minutes to stop.
_START_TIMEOUT = 20 * 60
# A spot request learns late that its instance has stopped.
_NOT_YET_STOPPED = ("IncorrectSpotRequestState", "IncorrectInstanceState")


class _SoldOutError(MeslabError):
    """No zone has capacity for a type."""

    def __init__(self, choice: InstanceChoice, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.choice = choice


def provision(
    resources: ClusterResources,
    settings: Ec2,
    choices: Sequence[InstanceChoice],
    key_file: Path,
    reporter: Reporter,
) -> list[Instance]:
    """Returns a running instance for each choice. If the user agrees, it may have another type."""
    while True:
        try:
            return _provision(resources, settings, choices, key_file, reporter)
        except _SoldOutError as error:
            choices = _offer_next_type(resources, settings, choices, error, reporter)


def _provision(
    resources: ClusterResources,
    settings: Ec2,
    choices: Sequence[InstanceChoice],
    key_file: Path,
    reporter: Reporter,
) -> list[Instance]:
    with reporter.activity(f"Getting instances in {resources.api.region}") as step:
        ssh_from = settings.ssh_from or [f"{network.public_address()}/32"]
        known = resources.instances()
        alive = [each for each in known if state_of(each) not in TERMINATED]
        types = {choice.type for choice in choices}
        subnets = find_subnets(resources.api, settings, types)
        check_unchanged(alive, choices, subnets)
        present = by_node(alive)
        if missing := [choice for choice in choices if choice.name not in present]:
            subnets = reachable_subnets(subnets)
        images = find_images(resources.api, settings, missing)
        # Added instances are reached as the existing ones are.
        public = any(each.public for each in subnets) or any(PUBLIC in tags_of(e) for e in alive)

        key_name = ensure_key(resources, key_file, alive)
        group = ensure_group(resources, subnets[0].vpc, ssh_from)
        used = {each.get("ClientToken", "") for each in known if state_of(each) in TERMINATED}
        launcher = _Launcher(resources, settings, group, key_name, public, used)
        # The scarcest types go first and decide the zone, since any zone has capacity for the rest.
        for choice in sorted(missing, key=lambda choice: (-choice.gpus, -choice.cpus)):
            step(f"Launching {choice.name}, a {choice.type}")
            ranked = _ranked(subnets, types, list(present.values()))
            present[choice.name] = launcher.launch(choice, images[choice.name], ranked)

        ids = {choice.name: present[choice.name]["InstanceId"] for choice in choices}
        running = _await_running(resources, ids, public, step)
        _terminate_duplicates(resources, running)
    if missing and len({each["SubnetId"] for each in running.values()}) > 1:
        reporter.warn("No zone could take all the instances. Traffic between zones costs money.")
    return [as_instance(running[choice.name]) for choice in choices]


def _offer_next_type(
    resources: ClusterResources,
    settings: Ec2,
    choices: Sequence[InstanceChoice],
    error: _SoldOutError,
    reporter: Reporter,
) -> list[InstanceChoice]:
    """Returns the choices with the next type for the agents that still need the sold-out type."""
    sold_out = error.choice
    if not (offer := next_choice(resources.api, sold_out, settings)):
        raise MeslabError(error.cause, error.fix) from None
    # Agents of one kind are launched in order, so the earlier ones exist, listed or not.
    present = by_node(resources.alive())
    names = [
        each.name
        for each in choices[choices.index(sold_out) :]
        if (each.type, each.alternatives) == (sold_out.type, sold_out.alternatives)
        and (each is sold_out or each.name not in present)
    ]
    described = f"{offer.type} ({describe_gpus(offer)}, {describe_price(offer)})"
    reporter.note(f"{error.cause} The next type is {described}.")
    if not reporter.confirm(f"Launch a {offer.type} each for {', '.join(names)}?"):
        raise DeclinedError(
            error.cause,
            f"Try again later, or take {described}: set `agent_type` under `ec2`, or pass --yes.",
        ) from None
    return [replace(offer, name=each.name) if each.name in names else each for each in choices]


def _ranked(subnets: list[Subnet], types: set[str], instances: list[Json]) -> list[Subnet]:
    """Sorts subnets by how many of the instances are there, then by how many types are sold."""
    used = [instance["SubnetId"] for instance in instances]
    return sorted(subnets, key=lambda each: (-used.count(each.id), len(types - each.types)))


def _terminate_duplicates(resources: ClusterResources, running: dict[str, Json]) -> None:
    """Terminates any second instance or spot request that a node has.

    A client token holds in one zone only, so a launch that was not yet listed may be repeated in
    another. And the spot request of an instance that someone terminated launches a new instance.
    """

    def duplicates(items: list[Json], key: str) -> list[Json]:
        ours = [each for each in items if node_of(each) in running]
        return [each for each in ours if each[key] != running[node_of(each)].get(key)]

    spot = any(each.get("SpotInstanceRequestId") for each in running.values())
    requests = duplicates(resources.spot_requests(), "SpotInstanceRequestId") if spot else []
    terminate(resources, requests, duplicates(resources.alive(), "InstanceId"))


@dataclass(frozen=True)
class _Launcher:
    resources: ClusterResources
    settings: Ec2
    group: str
    key_name: str
    public: bool
    used_tokens: set[str]

    def launch(self, choice: InstanceChoice, image: Image, subnets: Sequence[Subnet]) -> Json:
        """Launches the instance in the first of the subnets that has capacity."""
        failures = []
        for subnet in subnets:
            if choice.type not in subnet.types:
                continue
            try:
                return self._launch_in(subnet, choice, image)
            except ClientError as error:
                if (code := error_code(error)) not in _TRY_ELSEWHERE:
                    raise
                why = code if code in NO_CAPACITY else error_message(error)
                failures.append(f"{subnet.zone} ({why})")
        raise _SoldOutError(
            choice,
            f"AWS has no {'spot ' * choice.spot}{choice.type} for {choice.name} just now. "
            f"Tried: {', '.join(failures) or 'nowhere, as no zone has that type'}.",
            "Try again later, or choose another type, subnet or region."
            + " Without `spot`, there is often capacity." * choice.spot,
        )

    def _launch_in(self, subnet: Subnet, choice: InstanceChoice, image: Image) -> Json:
        """Launches the instance at most once: a repeated client token returns the same instance.

        That holds even before the instance is listed. The token changes with the group's id, which
        is new after a `down`, and with the serial, which skips terminated instances.
        """
        request = self._request(subnet, choice, image)
        for serial in range(_MAX_TOKENS):
            token = digest(self.group, choice.name, subnet.id, str(serial))
            if token in self.used_tokens:
                continue
            run = partial(self.resources.api.ec2.run_instances, ClientToken=token, **request)
            with ignoring(*_TOKEN_IS_USED):
                reply = retry_on(run, "InvalidKeyPair.NotFound", *GROUP_NOT_FOUND)
                if state_of(instance := dict(reply["Instances"][0])) not in TERMINATED:
                    return instance
        raise MeslabError(
            f"{choice.name} has been launched {_MAX_TOKENS} times.", "Run `meslab down` first."
        )

    def _request(self, subnet: Subnet, choice: InstanceChoice, image: Image) -> dict[str, Any]:
        tagged = ["instance", "volume", "network-interface"]
        market: Json = {"InstanceInitiatedShutdownBehavior": "stop"}
        if choice.spot:
            tagged.append("spot-instances-request")
            market = {"InstanceMarketOptions": {"MarketType": "spot", "SpotOptions": _SPOT}}
        interface = {
            "DeviceIndex": 0,
            "SubnetId": subnet.id,
            "Groups": [self.group],
            "AssociatePublicIpAddress": self.public,
            "DeleteOnTermination": True,
        }
        profile = self.settings.instance_profile
        role = {"IamInstanceProfile": profile_specification(profile)} if profile else {}
        return {
            **market,
            **role,
            "MinCount": 1,
            "MaxCount": 1,
            "InstanceType": choice.type,
            "ImageId": image.id,
            "BlockDeviceMappings": image.disks,
            "KeyName": self.key_name,
            "NetworkInterfaces": [interface],
            "MetadataOptions": {
                "HttpTokens": "required",
                "HttpPutResponseHopLimit": hop_limit(profile),
            },
            "UserData": user_data(self.settings.ttl_seconds, bool(choice.gpus)),
            "TagSpecifications": self.resources.tags.specifications(
                *tagged, node=choice.name, public=self.public
            ),
        }


def _await_running(
    resources: ClusterResources, ids: Mapping[str, str], public: bool, step: Callable[[str], None]
) -> dict[str, Json]:
    """Starts the instances that are stopped, and waits until all run. Returns them by name."""
    started: dict[str, float] = {}
    shown = ""
    for waited in backoff(_START_TIMEOUT):
        listed = {each["InstanceId"]: each for each in resources.instances()}
        late = {}
        for name, instance_id in ids.items():
            if not (instance := listed.get(instance_id)):
                late[name] = "not yet listed"
            elif (state := state_of(instance)) in TERMINATED:
                raise _start_failure(name, instance)
            elif state == "stopped":
                if name not in started:
                    _start(resources, name, instance)
                if waited - started.setdefault(name, waited) > VISIBILITY_TIMEOUT:
                    raise _start_failure(name, instance)
                late[name] = "starting"
            elif state != "running":
                late[name] = state
            elif not instance.get("PublicIpAddress" if public else "PrivateIpAddress"):
                late[name] = "without an address"
        if not late:
            return {name: listed[instance_id] for name, instance_id in ids.items()}
        if (text := ", ".join(f"{name} ({why})" for name, why in late.items())) != shown:
            step(f"Waiting for {text}")
            shown = text
    raise MeslabError(
        f"After {_START_TIMEOUT // 60} minutes, these instances do not run: {shown}.",
        "Run `meslab up` again, or `meslab down` to remove them.",
    )


def _start(resources: ClusterResources, name: str, instance: Json) -> None:
    if is_taken_back(instance):
        raise MeslabError(
            f"AWS has taken back the spot instance {name}, and only AWS can start it again.",
            "AWS restarts the instance when there is capacity: run `meslab up` later. "
            "Or run `meslab down`, and start again without `spot`.",
        )
    start = partial(resources.api.ec2.start_instances, InstanceIds=[instance["InstanceId"]])
    retry_on(start, *_NOT_YET_STOPPED)


def _start_failure(name: str, instance: Json) -> MeslabError:
    reason = instance.get("StateReason", {}).get("Message") or "AWS gives no reason"
    fix = "Run `meslab up` again."
    if "KMS" in reason or "Client.InternalError" in reason:
        fix = "Disks are encrypted, so you need access to the account's default KMS key for EBS."
    return MeslabError(
        f"{name} ({instance['InstanceId']}) is {state_of(instance)}: {reason.rstrip('.')}.", fix
    )
