"""Resolves a spec against the stored cluster and the driver. Nothing here changes a cluster."""

from dataclasses import dataclass
from functools import cached_property

from meslab.base.errors import DeclinedError, DriverDownError
from meslab.base.reporter import Reporter
from meslab.drivers.hosts.hosts_file import HostsFile
from meslab.drivers.interface import Driver
from meslab.drivers.optional import RemoteHosts
from meslab.drivers.registry import choose_driver, open_driver
from meslab.lifecycle.discovery import Discovery
from meslab.plan.changes import NodeChanges, node_changes
from meslab.plan.defaults import fill_in
from meslab.plan.facts import Capabilities
from meslab.plan.model import Plan, PlannedNode
from meslab.spec.difference import differences, why_not_in_place
from meslab.spec.model import Spec
from meslab.state.store import Record, Store


@dataclass(frozen=True)
class Target:
    """The cluster that `up` is to reach, and the one that exists under its name."""

    asked: Spec
    """The spec as the user gave it. A key that it leaves open has the existing cluster's value."""
    driver: Driver
    capabilities: Capabilities
    existing: Record | None
    why_this_driver: str = ""
    """Empty unless `auto` chose the driver."""
    discovery: Discovery | None = None
    """None if the `discover` scripts are not to run."""
    is_prepared: bool = False

    @cached_property
    def spec(self) -> Spec:
        """The spec with its defaults filled in. Raises InputError if the driver cannot meet it."""
        earlier = self.existing.parsed_spec() if self.existing else None
        return fill_in(self.asked, self.capabilities, earlier)

    def changes(self) -> list[str]:
        """Returns the differences between this spec and the existing cluster's."""
        spec = self.spec
        return differences(self.existing.parsed_spec(), spec) if self.existing else []

    def why_not_in_place(self) -> str | None:
        """Returns why the existing cluster cannot take this spec, or None if it can."""
        return why_not_in_place(self.existing.parsed_spec(), self.spec) if self.existing else None

    def node_changes(self, plan: Plan, before: Plan | None = None) -> NodeChanges:
        """Compares a plan with `before`, which by default is the existing cluster's."""
        assert self.existing
        has_other_names = self.existing.parsed_spec().allowed_hosts != self.spec.allowed_hosts
        return node_changes(before or self.existing.plan, plan, restart_guarded=has_other_names)

    def running(self) -> set[str]:
        """Returns the names of the nodes that are alive."""
        try:
            return self.driver.running()
        except DriverDownError as error:
            if not isinstance(self.driver, RemoteHosts):
                raise
            # `prepare` has logged in to the hosts, so only their engines can be down.
            if not self.is_prepared:
                warning = f"{error.cause} The cluster's nodes count as stopped. {error.fix}"
                self.driver.reporter.warn(warning.strip())
            return set()

    def nodes_to_start(self, plan: Plan) -> list[PlannedNode]:
        """Returns the nodes that are not running, or whose settings differ from the plan."""
        if not self.existing:
            return list(plan.nodes)
        staying = self.running() - self.node_changes(plan).ending
        return [node for node in plan.nodes if node.name not in staying]


def resolve(asked: Spec, reporter: Reporter | None = None) -> Target:
    """Chooses the driver, reads the stored cluster, and asks the driver for its capabilities."""
    existing = Store(asked.name).read()
    earlier_driver = existing.driver if existing else _driver_of_unfinished_up(asked)
    if earlier_driver and asked.driver == "auto":
        driver, why = open_driver(earlier_driver, asked.name, reporter), ""
    else:
        driver, why = choose_driver(asked, reporter)
    if existing:
        asked = asked.with_unset_keys_from(existing.parsed_spec())
    return Target(asked, driver, driver.capabilities(asked), existing, why, Discovery(driver))


def stored_spec_or(default: Spec) -> Spec:
    """Returns the spec for an `up` that was given none: the cluster's own, if it exists."""
    existing = Store(default.name).read()
    if not existing or default.driver not in ("auto", existing.driver):
        return default
    filled = existing.parsed_spec()
    # A filled-in group counts an agent for each shared GPU, and EC2 would launch as many instances.
    is_reusable = filled.driver != "ec2" or not any(group.share for group in filled.agents)
    return existing.asked_spec() or (filled if is_reusable else default)


def _driver_of_unfinished_up(spec: Spec) -> str | None:
    """Returns the driver of an earlier `up` that got hosts, and ended before it stored a plan."""
    hosts = HostsFile(spec.name).read()
    if hosts and spec.driver not in ("auto", hosts.driver):
        raise DeclinedError(
            f"A cluster named {spec.name!r} was begun on the {hosts.driver} driver.",
            f"`meslab down --name {spec.name}` removes it. Another --name starts a second cluster.",
        )
    return hosts.driver if hosts else None
