"""The ec2 driver: gets instances, and then treats them as the ssh driver treats hosts."""

import socket
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from meslab.base.errors import DriverDownError, HostsStoppedError, InputError, MeslabError
from meslab.base.parallel import parallel_map
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.drivers.ec2.first_login import first_login, survey_if_reachable, write_known_hosts
from meslab.drivers.ec2.idle import set_idle_watchers
from meslab.drivers.ec2.model import (
    DOWN_FIRST,
    PAID_FOR,
    Instance,
    InstanceChoice,
    describe_costs,
    expected_facts,
    host_slots,
    requested_instances,
)
from meslab.drivers.ec2.stopped import EnginesUnlessStopped, StopDetector
from meslab.drivers.hosts.capabilities import check_installed, hosts_capabilities
from meslab.drivers.hosts.installing import InstallingDriver, Surveys
from meslab.drivers.hosts.login import Login
from meslab.drivers.hosts.survey import HostSurvey, survey_host
from meslab.drivers.optional import Billed, CloudAccount
from meslab.plan.facts import Capabilities, Hosts
from meslab.plan.model import Plan, PlannedNode
from meslab.plan.ports import task_ports
from meslab.spec.ec2 import Ec2
from meslab.spec.model import Spec

if TYPE_CHECKING:
    from meslab.drivers.ec2.cloud import Cloud

_SSH_PORT = 22


class Ec2Driver(InstallingDriver, Billed):
    name = "ec2"

    def __init__(self, cluster: str, reporter: Reporter | None = None) -> None:
        super().__init__(cluster, reporter)
        self._open_cloud: Cloud | None = None
        self._choices: list[InstanceChoice] = []
        self._existing: list[Instance] = []
        self._early_surveys: Surveys | None = None
        self._stops = StopDetector(self._hosts_file)
        self._engines = EnginesUnlessStopped(self._tunnels, self._stops)

    def capabilities(self, spec: Spec) -> Capabilities:
        choices = self._get_choices(spec)
        types = ", ".join(dict.fromkeys(each.type for each in choices if each.role == "agent"))
        why = f"The instance type {types} has no NVIDIA GPU."
        slots = host_slots(spec, choices)
        return hosts_capabilities("ec2", spec, slots, choices[0].architecture, why)

    def facts(self, spec: Spec) -> Hosts:
        addresses = {each.name: each.private_address for each in self._known_instances(spec)}
        expected: Hosts = {
            choice.name: expected_facts(choice, addresses.get(choice.name))
            for choice in self._get_choices(spec)
        }
        surveys = (self._surveys or self._survey_running_instances(spec)).items()
        found: Hosts = {login.name: each.facts_for(self._labels.network) for login, each in surveys}
        return expected | found

    def quote(self, spec: Spec) -> str:
        types = {choice.name: choice.type for choice in self._get_choices(spec)}
        paid = {each.name for each in self._existing if each.state in PAID_FOR}
        unpaid = [each for each in requested_instances(spec, types) if each.name not in paid]
        if not unpaid:
            return ""
        choices = self._cloud().choices(spec.ec2, unpaid, priced=True)
        return describe_costs(choices, self._cloud().region, spec.ec2)

    def prepare(self, spec: Spec) -> Capabilities:
        self._get_choices(spec)
        key, known_hosts = self._hosts_file.folder / "key", self._hosts_file.folder / "known_hosts"
        instances = self._provision(spec, key)
        choices = self._get_choices(spec)
        write_known_hosts(known_hosts, instances, self._cloud().host_keys)
        logins = {
            Login(
                each.name, str(each.address), spec.ec2.user, None, str(key), str(known_hosts)
            ): each
            for each in instances
        }
        deadline = time.time() + spec.ec2.ttl_seconds if spec.ec2.ttl_seconds else None
        with self.reporter.activity("Waiting for SSH on the instances."):
            found = parallel_map(logins, lambda login: first_login(login, logins[login], deadline))
        self._surveys = dict(zip(logins, found, strict=True))
        self._update_record(deadline)
        self._apply_tags_and_profile(spec.ec2, instances)
        # An `up` that failed may have left instances on which nothing is installed.
        self._release_all_but({*self._hosts, *(choice.name for choice in choices)})
        for choice, each in zip(choices, found, strict=True):
            if each.facts.cards < choice.gpus:
                raise MeslabError(
                    f"{choice.name} shows {each.facts.cards} of the {choice.gpus} GPUs that its "
                    f"type {choice.type} has. {each.why_no_gpus}",
                    "The image must have NVIDIA's driver, as the default image does.",
                )
        return self.capabilities(spec)

    def start(self, spec: Spec, plan: Plan, nodes: Sequence[PlannedNode]) -> None:
        super().start(spec, plan, nodes)
        self._apply_idle(spec, plan)

    def reconnect(self, spec: Spec, plan: Plan) -> None:
        super().reconnect(spec, plan)
        self._apply_idle(spec, plan)

    def stop_hosts(self) -> str:
        try:
            may_return = self._cloud().stop()
        except MeslabError as error:
            costs = "Until they have stopped, the instances cost money."
            raise type(error)(error.cause, f"{error.fix} {costs}") from error
        self._remember(stopped=time.time())
        size = ""
        with suppress(MeslabError):
            size = f", of {self._cloud().disk_size()} GB in all,"
        costs = f"The instances' disks{size} cost money until `meslab down --name {self.cluster}`."
        if may_return:
            costs += (
                f" AWS had taken back {', '.join(may_return)}, and may start a spot instance again "
                "by itself. It then costs money until its ttl or idle time is over."
            )
        return costs

    def release_unused_hosts(self, spec: Spec) -> None:
        self._existing = self._cloud().instances()
        self._release_all_but({each.name for each in requested_instances(spec, {})})

    def why_stopped(self) -> str | None:
        return self._stops.reason()

    def ssh_command(self, host: str) -> list[str]:
        self._stops.check_expected()
        return super().ssh_command(host)

    def open_session(self, host: str, script: str, *arguments: str) -> socket.socket:
        self._stops.check_expected()
        try:
            return super().open_session(host, script, *arguments)
        except DriverDownError as error:
            if reason := self.why_stopped():
                raise HostsStoppedError(reason) from error
            raise

    def remove_leftovers(self, spec: Spec) -> None:
        """Does nothing, since the instances are new, or were kept for this very cluster."""

    def remove(self) -> None:
        if self._record.cloud:
            self._cloud().remove()
        else:
            self._remove_from(self._find_regions(asked=True))
        self._forget()

    def remove_lost(self, spec: Spec) -> bool:
        if spec.driver != "ec2" and (spec.driver != "auto" or not find_spec("botocore")):
            return False
        if regions := self._find_regions(asked=spec.driver == "ec2"):
            self._remove_from(regions)
            self._forget()
        return bool(regions)

    def account(self, spec: Spec) -> CloudAccount:
        check_installed("ec2")
        from meslab.drivers.ec2.account import read_account

        return read_account(spec.ec2)

    def running(self) -> set[str]:
        return set() if self._stops.expected_reason() else super().running()

    def is_out_of_reach(self, node: PlannedNode) -> bool:
        return super().is_out_of_reach(node) and not self.why_stopped()

    def check(self, spec: Spec, plan: Plan) -> None:
        if _SSH_PORT in task_ports(plan):
            raise InputError("Tasks cannot be offered the port 22, which sshd listens on.")
        super().check(spec, plan)

    def running_costs(self) -> str:
        # If AWS has been asked, its answer wins: someone may have terminated the instances.
        if not (self._existing if self._choices else self._record.cloud):
            return ""
        if self._record.cloud.get("stopped"):
            return (
                "The instances are still stopped. Their disks cost money until "
                f"`meslab down --name {self.cluster}`."
            )
        return (
            "The instances were kept, and cost money. The same `meslab up` resumes, and "
            f"`meslab down --name {self.cluster}` removes them."
        )

    def expires(self) -> float | None:
        deadline: float | None = self._record.cloud.get("deadline")
        return deadline

    def _provision(self, spec: Spec, key_file: Path) -> list[Instance]:
        """Launches or starts the instances. If a first launch fails, it removes what was made."""
        cloud, before, record = self._cloud(), self._existing, self._record
        where = {"region": cloud.region, "account": cloud.account, "owner": cloud.owner}
        # What may be set from here on is stored first, so that a later spec can take it away.
        self._remember(
            **where,
            stopped=None,
            tags=sorted({*record.cloud.get("tags", []), *spec.ec2.tags}),
            has_profile=bool(record.cloud.get("has_profile") or spec.ec2.instance_profile),
        )
        try:
            instances = cloud.provision(spec.ec2, self._choices, key_file)
        except BaseException:
            if not before and not record.hosts:
                self._remove_or_warn()
            raise
        self._existing = list({each.name: each for each in [*before, *instances]}.values())
        if [each.type for each in instances] != [each.type for each in self._choices]:
            requests = requested_instances(spec, {each.name: each.type for each in instances})
            self._choices = cloud.choices(spec.ec2, requests, priced=False)
        return instances

    def _apply_tags_and_profile(self, settings: Ec2, instances: list[Instance]) -> None:
        """Applies these keys to what exists. Tags and profiles that others have set are kept."""
        stored = self._record.cloud
        if stored["tags"]:
            self._cloud().retag(settings.tags, set(stored["tags"]) - settings.tags.keys())
        if stored["has_profile"]:
            self._cloud().set_profile(instances, settings.instance_profile)
        self._remember(tags=sorted(settings.tags), has_profile=bool(settings.instance_profile))

    def _apply_idle(self, spec: Spec, plan: Plan) -> None:
        idle = spec.ec2.idle if spec.ec2.idle_seconds else None
        if idle or self._record.cloud.get("idle"):
            if idle:
                self._remember(idle=idle)
            hosts = [host for name, host in self._hosts.items() if plan.on(name)]
            set_idle_watchers(hosts, plan, spec.ec2.idle_seconds)
            self._remember(idle=idle)

    def _release_all_but(self, kept: Collection[str]) -> None:
        if unused := sorted({each.name for each in self._existing}.difference(kept)):
            self.reporter.note(f"Terminating {', '.join(unused)}, which the spec no longer has.")
            self._cloud().terminate(unused)
            self._existing = [each for each in self._existing if each.name in kept]
        record = self._record
        if (hosts := [each for each in record.hosts if each.login.name in kept]) != record.hosts:
            self._hosts_file.write(replace(record, hosts=hosts))

    def _remember(self, **facts: object) -> None:
        record = self._record
        self._hosts_file.write(replace(record, cloud=record.cloud | facts))

    def _remove_or_warn(self) -> None:
        try:
            self.remove()
        except MeslabError as error:
            self.reporter.warn(
                f"instances may be left, and cost money: {error.cause} "
                f"Run `meslab down --name {self.cluster}`"
            )

    def _update_record(self, deadline: float | None) -> None:
        """Stores when the ttl stops the instances, the user's address, and the instances' own."""
        record = self._record
        logins = {login.name: login for login in self._surveys}
        hosts = [replace(h, login=logins.get(h.login.name, h.login)) for h in record.hosts]
        client = next(iter(self._surveys.values())).client
        cloud = record.cloud | {"deadline": deadline, "client": client}
        self._hosts_file.write(replace(record, hosts=hosts, cloud=cloud))

    def _get_choices(self, spec: Spec) -> list[InstanceChoice]:
        if not self._choices:
            cloud = self._cloud(spec.ec2.region)
            self._existing = cloud.instances()
            requests = requested_instances(spec, {each.name: each.type for each in self._existing})
            self._check_login_is_unchanged(spec, [each.name for each in requests])
            self._choices = cloud.choices(spec.ec2, requests, priced=False)
        return self._choices

    def _check_login_is_unchanged(self, spec: Spec, names: list[str]) -> None:
        """Raises InputError if the spec would lose the first master's instance, or its user."""
        first = next(iter(self._hosts.values()), None)
        if not first or first.login.name not in {each.name for each in self._existing}:
            return
        if first.login.name not in names:
            cause = f"The spec no longer has {first.login.name}, whose instance holds the queue."
            raise InputError(cause, DOWN_FIRST)
        if (user := first.login.user) != spec.ec2.user:
            cause = f"The instances have meslab's key for the user {user}, not {spec.ec2.user}."
            raise InputError(cause, DOWN_FIRST)

    def _known_instances(self, spec: Spec) -> list[Instance]:
        """Returns the spec's instances that exist."""
        names = {choice.name for choice in self._get_choices(spec)}
        return [each for each in self._existing if each.name in names]

    def _survey_running_instances(self, spec: Spec) -> Surveys:
        """Returns what the instances have that can be logged in to before `prepare`."""
        if self._early_surveys is None:
            hosts = self._hosts
            running = {
                host.login: each
                for each in self._known_instances(spec)
                if (host := hosts.get(each.name))
                and (each.state, each.address) == ("running", host.login.host)
            }
            found = parallel_map(running, lambda login: survey_if_reachable(login, running[login]))
            self._early_surveys = {k: each for k, each in zip(running, found, strict=True) if each}
        return self._early_surveys

    def _cloud(self, region: str | None = None) -> "Cloud":
        """Connects to AWS. A cluster stays in the account and region that it was started in."""
        if self._open_cloud is None:
            check_installed("ec2")
            from meslab.drivers.ec2.cloud import Cloud

            stored = self._record.cloud
            cloud = Cloud(
                self.cluster, stored.get("region", region), self.reporter, stored.get("owner")
            )
            if region and region != cloud.region:
                raise MeslabError(
                    f"The cluster {self.cluster!r} is in {cloud.region}, not in {region}.",
                    f"To move the cluster, run `meslab down --name {self.cluster}` first.",
                )
            if stored:
                cloud.check_account(stored["account"])
            self._open_cloud = cloud
        return self._open_cloud

    def _find_regions(self, asked: bool) -> list[str]:
        if asked:
            check_installed("ec2")
        from meslab.drivers.ec2.cloud import regions_with

        return regions_with(self.cluster, self.reporter, asked)

    def _remove_from(self, regions: list[str]) -> None:
        check_installed("ec2")
        from meslab.drivers.ec2.cloud import Cloud

        for region in regions:
            Cloud(self.cluster, region, self.reporter).remove()

    def _survey(self, spec: Spec) -> Surveys:
        if not self._surveys:
            if not (known := list(self._hosts.values())):
                raise InputError("The cluster has no instances yet.", "Run `meslab up` first.")
            found = parallel_map(known, lambda host: survey_host(host.login, host.address))
            self._surveys = {host.login: each for host, each in zip(known, found, strict=True)}
        return self._surveys

    def _reachable_surveys(self, spec: Spec) -> Surveys:
        return self._surveys or self._survey_running_instances(spec)

    def _on_no_answer(self, error: DriverDownError) -> None:
        if not self.why_stopped():
            fix = "If you are on another network now, `meslab up` opens SSH to your new address."
            raise DriverDownError(error.cause, f"{self._stops.doubt()} {fix}".strip()) from error

    def _variables(self, found: HostSurvey) -> Json:
        return super()._variables(found) | {"toolkit_may_restart_engine": True}


DRIVER = Ec2Driver
