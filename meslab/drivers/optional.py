"""The interfaces that only some drivers implement. Callers test for them with `isinstance`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from meslab.base.recordio import Json
from meslab.plan.model import Plan, PlannedNode

if TYPE_CHECKING:
    import socket

    from meslab.drivers.engine.connection import Engine
    from meslab.drivers.engine.products import Product
    from meslab.spec.model import Spec


class Resizable(ABC):
    """A driver whose running clusters can gain and lose agents."""

    @abstractmethod
    def discard(self, agent: PlannedNode) -> None:
        """Removes a stopped agent's state and log."""


class SingleEngine(ABC):
    """A driver that runs all nodes on one Docker engine."""

    @abstractmethod
    def open_engine(self) -> AbstractContextManager[Engine]:
        """Yields the cluster's engine, and turns its errors into meslab's."""


@dataclass(frozen=True)
class FirewallStatus:
    rule_problem: str | None
    """What is wrong with a host's rules, or None if they are as meslab made them."""
    kernel_limitation: str | None
    """What the host's kernel keeps the rules from covering."""
    open_agents: list[str]
    """The agents that an earlier release started, whose executors the rules do not cover."""


class RemoteHosts(ABC):
    """A driver that gives a cluster hosts of its own, which it reaches over SSH."""

    @abstractmethod
    def remove_leftovers(self, spec: Spec) -> None:
        """Removes from the hosts an earlier cluster of this name that has no local state."""

    @abstractmethod
    def remove_lost(self, spec: Spec) -> bool:
        """Finds a cluster by its spec alone, and removes it. Returns whether it was found."""

    @abstractmethod
    def discard(self, node: PlannedNode) -> None:
        """Removes a stopped node's state and log."""

    @abstractmethod
    def leave_unused_hosts(self, plan: Plan) -> None:
        """Removes the cluster from the hosts on which the plan has no node."""

    @abstractmethod
    def fetch_folder(self, folder: Json) -> None:
        """Fetches the results in an entry of `TaskCommand.folders` so far, and keeps the copies.

        It notes in the entry what it has written, so the caller must store the entry again.
        """

    @abstractmethod
    def ssh_command(self, host: str) -> list[str]:
        """Returns the command that logs in to a host."""

    @abstractmethod
    def is_out_of_reach(self, node: PlannedNode) -> bool:
        """Returns whether the node may be running on a host that does not answer at present."""

    @abstractmethod
    def firewalls(self, plan: Plan) -> dict[str, FirewallStatus | None]:
        """Checks the rules on each host, and changes nothing. None stands for no answer."""

    @abstractmethod
    def open_session(self, host: str, script: str, *arguments: str) -> socket.socket:
        """Runs a shell script on a host, in the cluster's folder there, which `remove` deletes.

        The socket is the script's stdin and stdout.
        """

    @abstractmethod
    def inventory(self, spec: Spec, plan: Plan) -> str:
        """Returns the plan as an inventory for Ansible."""


@dataclass(frozen=True)
class CloudAccount:
    region: str | None
    identity: str | None
    """Who the credentials belong to."""
    gpu_vcpu_quota: float | None
    """The quota for on-demand GPU instances, or None if the provider does not tell."""


class Billed(ABC):
    """A driver whose hosts cost money."""

    @abstractmethod
    def account(self, spec: Spec) -> CloudAccount:
        """Describes the account that would pay. Raises MeslabError soon if it cannot be used."""

    @abstractmethod
    def quote(self, spec: Spec) -> str:
        """Describes what `prepare` would spend money on. The text is empty if there is nothing."""

    @abstractmethod
    def running_costs(self) -> str:
        """Returns a notice that the cluster's hosts cost money, or "" if it has no hosts."""

    @abstractmethod
    def expires(self) -> float | None:
        """Returns the Unix time at which the hosts stop themselves."""

    @abstractmethod
    def why_stopped(self) -> str | None:
        """Returns a sentence on why the hosts have stopped, or None if any may be running."""

    @abstractmethod
    def stop_hosts(self) -> str:
        """Stops the hosts, and returns sentences on what still costs money."""

    @abstractmethod
    def release_unused_hosts(self, spec: Spec) -> None:
        """Deletes the hosts that the spec does not have, with their disks."""


@dataclass(frozen=True)
class MachineStatus:
    version: str | None
    """The version of the program that runs the machine."""
    state: str | None
    """None if the machine does not exist."""
    memory: int
    """The megabytes that the machine would have for the spec."""
    product: Product
    folder: Path


class VirtualMachine(ABC):
    """A driver that keeps one virtual machine for all of its clusters."""

    @abstractmethod
    def machine_definition(self, spec: Spec) -> str:
        """Returns the YAML from which the machine would be created."""

    @abstractmethod
    def machine_status(self, spec: Spec, timeout: float) -> MachineStatus:
        """Describes the machine. Raises MeslabError if no machine can be run here."""

    @abstractmethod
    def stop_unused_machine(self) -> None:
        """Stops the machine, unless a cluster is running on it."""

    @abstractmethod
    def remove_machine(self) -> None:
        """Removes the machine and its images. Raises MeslabError if a cluster is left on it."""
