"""Wraps the ec2 driver's calls to AWS. They raise only meslab's errors, never boto's."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from botocore.session import Session

from meslab.base.errors import DriverDownError, InputError, MeslabError
from meslab.base.parallel import parallel_map
from meslab.base.reporter import Reporter
from meslab.drivers.ec2.api import Api, new_session, region_of
from meslab.drivers.ec2.choices import find_choices
from meslab.drivers.ec2.errors import translating_errors
from meslab.drivers.ec2.keys import await_host_keys
from meslab.drivers.ec2.model import Instance, InstanceChoice, InstanceRequest
from meslab.drivers.ec2.profiles import set_profile
from meslab.drivers.ec2.provision import provision
from meslab.drivers.ec2.resources import (
    ClusterResources,
    as_instance,
    remove_all,
    retag,
    stop_all,
    terminate_nodes,
)
from meslab.drivers.ec2.tags import Tags, owner_of
from meslab.spec.ec2 import Ec2

_ANY_REGION = "us-east-1"  # for calls that need a region and do not care which


class Cloud:
    """One cluster's part of an AWS account. The constructor reads no file and calls no API."""

    def __init__(
        self,
        cluster: str,
        region: str | None,
        reporter: Reporter,
        owner: str | None = None,
        fail_fast: bool = False,
    ) -> None:
        self.cluster = cluster
        self.reporter = reporter
        self._region = region
        self._owner = owner
        self._fail_fast = fail_fast

    @cached_property
    def region(self) -> str:
        with translating_errors():
            return region_of(self._session, self._region)

    @property
    def owner(self) -> str:
        with translating_errors():
            return self._owner or owner_of(self._api.identity["Arn"])

    @property
    def account(self) -> str:
        """The id of the account that the current credentials belong to."""
        with translating_errors():
            return str(self._api.identity["Account"])

    def check_account(self, expected: str) -> None:
        """Raises DriverDownError if the current credentials belong to another account."""
        if expected != self.account:
            raise DriverDownError(
                f"The cluster {self.cluster!r} is in the AWS account {expected}, and "
                f"these credentials are for {self.account}.",
                "Set AWS_PROFILE to the profile that started the cluster.",
            )

    def choices(
        self, settings: Ec2, requests: Sequence[InstanceRequest], priced: bool
    ) -> list[InstanceChoice]:
        """Returns the instance type for each request. Raises if a launch is bound to fail."""
        with translating_errors():
            return find_choices(self._resources, settings, requests, priced, self.reporter)

    def instances(self) -> list[Instance]:
        """Returns the instances that run or could be started, sorted by name."""
        with translating_errors():
            return sorted(map(as_instance, self._resources.alive()), key=lambda each: each.name)

    def provision(
        self, settings: Ec2, choices: Sequence[InstanceChoice], key_file: Path
    ) -> list[Instance]:
        """Returns a running instance for each choice, in order. Existing instances are reused."""
        with translating_errors():
            resources = ClusterResources(self._api, Tags(self.cluster, self.owner, settings.tags))
            return provision(resources, settings, choices, key_file, self.reporter)

    def retag(self, tags: Mapping[str, str], dropped: Collection[str]) -> None:
        """Gives the cluster's resources these tags, and deletes those with the `dropped` keys."""
        with translating_errors():
            retag(self._resources, tags, dropped)

    def set_profile(self, instances: Sequence[Instance], profile: str | None) -> None:
        """Gives running instances this instance profile, or takes theirs away."""
        with translating_errors():
            set_profile(self._resources, {each.id for each in instances}, profile)

    def stop(self) -> list[str]:
        """Stops the instances. Returns the names of the spot agents that AWS may yet start."""
        with translating_errors(), self.reporter.activity("Stopping the instances"):
            return stop_all(self._resources)

    def disk_size(self) -> int:
        """Returns the size of all the cluster's disks, in GB."""
        with translating_errors():
            return sum(each["Size"] for each in self._resources.volumes())

    def terminate(self, names: Collection[str]) -> None:
        """Terminates the instances of these nodes, with their disks."""
        with translating_errors():
            terminate_nodes(self._resources, names)

    def host_keys(self, instance_id: str) -> list[str]:
        """Waits for the instance's SSH host keys, and returns each as "TYPE BASE64"."""
        with translating_errors():
            return await_host_keys(self._resources, instance_id, self.reporter)

    def remove(self) -> None:
        """Removes all that has this cluster's and this owner's tags, and nothing else."""
        what = f"Removing the cluster from {self.region}"
        with translating_errors(), self.reporter.activity(what) as step:
            remove_all(self._resources, step)

    @cached_property
    def _session(self) -> Session:
        return new_session()

    @cached_property
    def _api(self) -> Api:
        return Api(self._session, self.region, self._fail_fast)

    @cached_property
    def _resources(self) -> ClusterResources:
        return ClusterResources(self._api, Tags(self.cluster, self.owner))


def regions_with(cluster: str, reporter: Reporter, asked: bool) -> list[str]:
    """Searches all regions for a cluster whose state is lost, and returns those that have it.

    Unless the user `asked` for EC2, the search uses only local credentials, and never fails.
    """
    try:
        with translating_errors():
            session = new_session()
            if asked or _has_local_credentials(session):
                return _search(session, cluster, reporter, asked)
    except MeslabError as error:
        if asked:
            raise
        reporter.note(f"EC2 was not searched for {cluster!r}. {error.cause}")
    return []


def _has_local_credentials(session: Session) -> bool:
    """Returns whether there are credentials that need no prompt and no instance metadata service.

    It turns that service off for the session.
    """
    profiles = dict(session.full_config["profiles"])
    name = session.get_config_variable("profile") or "default"
    while profile := profiles.pop(name, None):
        if "mfa_serial" in profile:
            return False
        if profile.get("credential_source", "").lower() == "ec2instancemetadata":
            return False
        name = profile.get("source_profile")
    session.get_component("credential_provider").remove("iam-role")
    with suppress(OSError, ValueError):
        return session.get_credentials() is not None
    return False


def _search(session: Session, cluster: str, reporter: Reporter, asked: bool) -> list[str]:
    start = _ANY_REGION
    with suppress(InputError):
        start = region_of(session, None)
    api = Api(session, start, fail_fast=not asked)
    with reporter.activity(f"Looking for {cluster!r} in the regions of EC2"):
        tags = Tags(cluster, owner_of(api.identity["Arn"]))
        regions = sorted(
            row["RegionName"] for row in api.list_all("describe_regions", "Regions", {})
        )
        by_region = [ClusterResources(api.in_region(each), tags) for each in regions]
        found = dict(zip(regions, parallel_map(by_region, _has_any_or_error), strict=True))
    failed = {region: why for region, why in found.items() if isinstance(why, MeslabError)}
    if failed:
        first = next(iter(failed.values()))
        if len(failed) == len(regions):
            raise first
        # Many companies forbid the regions that they do not use.
        report = reporter.warn if asked else reporter.note
        report(f"These regions were not searched: {', '.join(failed)}. {first.cause}")
    return [region for region, has in found.items() if has is True]


def _has_any_or_error(resources: ClusterResources) -> bool | MeslabError:
    try:
        with translating_errors():
            return resources.has_any()
    except MeslabError as error:
        return error
