"""The classes Node and Agent, through which users inject faults."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from meslab.jobs.job import RunResult
from meslab.plan.model import PlannedNode
from meslab.state import status

if TYPE_CHECKING:
    from testinfra.host import Host

    from meslab.lifecycle.faults import Faults


class NodeCluster(Protocol):
    """What a node needs of its cluster."""

    @property
    def exec(self) -> Callable[..., RunResult]: ...

    def _faults_for(self, node: str) -> AbstractContextManager[tuple["Faults", PlannedNode]]: ...


class Node:
    """A master, an agent, ZooKeeper or Marathon. Each method is safe to call twice."""

    name: str
    _cluster: NodeCluster

    def __init__(self, name: str, owner: NodeCluster) -> None:
        vars(self).update(name=name, _cluster=owner)  # an Agent is frozen

    def __repr__(self) -> str:
        return f"<Node {self.name!r}>"

    @cached_property
    def host(self) -> "Host":
        """A testinfra host for the node, which runs commands through `Cluster.exec`."""
        from meslab.api.testinfra_host import host_for

        return host_for(self.name, self._cluster.exec)

    def stop(self) -> None:
        """Stops the node with SIGTERM, and SIGKILL after 3 s. Its tasks end with it."""
        with self._cluster._faults_for(self.name) as (faults, node):
            faults.stop(node, gently=True)

    def kill(self) -> None:
        """Kills the node and its tasks at once, as when its machine loses power."""
        with self._cluster._faults_for(self.name) as (faults, node):
            faults.stop(node, gently=False)

    def start(self) -> None:
        """Starts the node, and waits until it is usable if the rest of the cluster allows that."""
        with self._cluster._faults_for(self.name) as (faults, node):
            faults.start([node])

    def restart(self) -> None:
        """Kills only the node's daemon, starts it again, and waits as `start` does.

        On an agent, the tasks of frameworks that checkpoint keep running, and other tasks end.
        """
        with self._cluster._faults_for(self.name) as (faults, node):
            faults.restart(node)

    def pause(self) -> None:
        """Freezes the node and its tasks. Its connections stay open."""
        with self._cluster._faults_for(self.name) as (faults, node):
            faults.inject(node, "paused")

    def cut(self) -> None:
        """Cuts an agent off from the masters. Its tasks run on."""
        with self._cluster._faults_for(self.name) as (faults, node):
            faults.inject(node, "cut")

    def resume(self) -> None:
        """Ends a pause or a cut, and waits as `start` does."""
        with self._cluster._faults_for(self.name) as (faults, node):
            faults.resume(node)

    heal = resume

    def remove(self) -> None:
        """Takes an agent out of the cluster for good, with its tasks and sandboxes."""
        from meslab.lifecycle.agents import remove_agent

        with self._cluster._faults_for(self.name) as (faults, node):
            remove_agent(faults, node)


class Agent(status.AgentStatus, Node):
    """An agent. Its fields are a snapshot, and its methods act on the live agent."""


def agent_handle(snapshot: status.AgentStatus, cluster: NodeCluster) -> Agent:
    agent = Agent(**vars(snapshot))
    Node.__init__(agent, snapshot.name, cluster)
    return agent
