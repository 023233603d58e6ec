"""What every driver does. tests/contract holds each of them to it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from meslab.plan.model import Abilities, HostFacts, Node, Plan
from meslab.reporter import Reporter


class Driver(ABC):
    """Runs the nodes of one cluster as the plan describes them. It decides no flags.

    A driver marks all that it makes with the cluster's name. The marks are the truth about what
    exists, so `clusters` and `remove` work without the state file.
    """

    def __init__(self, cluster: str) -> None:
        self.cluster = cluster

    @classmethod
    @abstractmethod
    def clusters(cls) -> set[str]:
        """The clusters that something still carries the mark of."""

    @abstractmethod
    def abilities(self) -> Abilities: ...

    @abstractmethod
    def facts(self) -> HostFacts:
        """Changes nothing. Before `prepare`, these may be what the driver expects to find."""

    @abstractmethod
    def check(self, plan: Plan) -> None:
        """Raises InputError for anything in the plan that the driver would not honour."""

    @abstractmethod
    def prepare(self, reporter: Reporter) -> None:
        """Gets what nodes need to start: downloads, images, machines."""

    @abstractmethod
    def start(self, nodes: Sequence[Node]) -> None:
        """Starts them side by side. They outlive the caller, and may not be usable yet."""

    @abstractmethod
    def running(self) -> set[str]:
        """The names of the nodes that are alive. A node's tasks die with it."""

    @abstractmethod
    def stop(self, nodes: Sequence[Node]) -> None:
        """Ends them and their tasks, and keeps their state and logs."""

    @abstractmethod
    def remove(self) -> None:
        """Removes all that carries this cluster's mark, and nothing else."""

    @abstractmethod
    def log(self, node: Node, follow: bool = False) -> Iterator[bytes]:
        """The node's log, in pieces, also after it has died."""

    @abstractmethod
    def url(self, address: tuple[str, int]) -> str:
        """Where the user's machine reaches an address of the cluster. Every client asks here."""

    @abstractmethod
    def shared_folder(self, folder: Path) -> AbstractContextManager[str]:
        """The path at which tasks find the user's folder. What they write there is the user's."""
