"""Gives instances their IAM instance profile."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from meslab.base.errors import InputError
from meslab.drivers.ec2.api import Api, retry_on
from meslab.drivers.ec2.errors import error_code
from meslab.drivers.ec2.resources import ClusterResources

_NOT_YET = ("IncorrectState", "IncorrectInstanceState", "InvalidInstanceID.NotFound")


def profile_specification(profile: str) -> Any:
    return {"Arn" if profile.startswith("arn:") else "Name": profile}


def hop_limit(profile: str | None) -> int:
    """Returns how far the metadata service's replies may go. A bridged task is two hops away."""
    return 2 if profile else 1


def check_profile_exists(api: Api, profile: str | None) -> None:
    """Raises InputError if IAM says that there is no such profile. Few users may ask IAM."""
    if not profile:
        return
    try:
        with suppress(BotoCoreError):
            iam = api.client("iam", fail_fast=True)
            iam.get_instance_profile(InstanceProfileName=_name(profile))
    except ClientError as error:
        if error_code(error) == "NoSuchEntity":
            raise InputError(
                f"The account has no instance profile named {_name(profile)}.",
                "`aws iam list-instance-profiles` lists them. A role of that name is not enough.",
            ) from None


def set_profile(resources: ClusterResources, ids: Collection[str], profile: str | None) -> None:
    """Gives the instances the profile, or takes theirs away. They must be running."""
    ec2 = resources.api.ec2
    for instance in (each for each in resources.alive() if each["InstanceId"] in ids):
        instance_id = instance["InstanceId"]
        if instance.get("MetadataOptions", {}).get("HttpPutResponseHopLimit") != hop_limit(profile):
            ec2.modify_instance_metadata_options(
                InstanceId=instance_id,
                HttpTokens="required",
                HttpPutResponseHopLimit=hop_limit(profile),
            )
        if change := _profile_change(resources.api, instance_id, profile):
            retry_on(change, *_NOT_YET)


def _profile_change(api: Api, instance_id: str, profile: str | None) -> partial[Any] | None:
    """Returns the call that gives the instance the profile, or None if it has that already."""
    listed = api.list_all(
        "describe_iam_instance_profile_associations",
        "IamInstanceProfileAssociations",
        {"instance-id": [instance_id], "state": ["associating", "associated"]},
    )
    if not profile:
        remove = api.ec2.disassociate_iam_instance_profile
        return partial(remove, AssociationId=listed[0]["AssociationId"]) if listed else None
    wanted = profile_specification(profile)
    if not listed:
        add = api.ec2.associate_iam_instance_profile
        return partial(add, InstanceId=instance_id, IamInstanceProfile=wanted)
    if any(_name(e["IamInstanceProfile"]["Arn"]).lower() == _name(profile).lower() for e in listed):
        return None
    swap = api.ec2.replace_iam_instance_profile_association
    return partial(swap, AssociationId=listed[0]["AssociationId"], IamInstanceProfile=wanted)


def _name(profile: str) -> str:
    return profile.rpartition("/")[2]
