"""Compares two plans of one cluster, to find the nodes that a change concerns."""

from dataclasses import dataclass, replace

from meslab.plan.model import Plan, PlannedNode
from meslab.plan.web_guard import NAMES, NODES

# The flags that make up Mesos's AgentInfo.
_IDENTITY_FLAGS = ("resources", "attributes", "hostname", "port", "domain", "default_role")


@dataclass(frozen=True)
class NodeChanges:
    """The nodes that differ between two plans. A node that changes hosts is removed and added."""

    added: list[PlannedNode]
    removed: list[PlannedNode]
    restarted: list[PlannedNode]
    """The nodes that stay, with their new settings."""
    with_new_id: list[PlannedNode]
    """The restarted agents that Mesos will take for new agents."""

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.restarted)

    @property
    def ending(self) -> set[str]:
        """Returns the names of the nodes that must stop."""
        return {node.name for node in (*self.removed, *self.restarted)}


def node_changes(before: Plan, after: Plan, restart_guarded: bool = False) -> NodeChanges:
    """Compares the plans. `restart_guarded` says that the web guard is to allow other names."""
    old, new = ({(node.name, node.host): node for node in plan.nodes} for plan in (before, after))
    staying = [(old[key], node) for key, node in new.items() if key in old]
    return NodeChanges(
        added=[node for key, node in new.items() if key not in old],
        removed=[node for key, node in old.items() if key not in new],
        restarted=[
            node
            for was, node in staying
            if _needs_restart(was, node) or (restart_guarded and node.role != "zookeeper")
        ],
        with_new_id=[
            node
            for was, node in staying
            if node.role == "agent"
            and any(was.flags.get(name) != node.flags.get(name) for name in _IDENTITY_FLAGS)
        ],
    )


def _needs_restart(old: PlannedNode, new: PlannedNode) -> bool:
    """Returns whether a node differs in more than its lists of the other nodes."""
    if not old.container or not new.container:
        return old != new
    known, wanted = old.container.extra_hosts, new.container.extra_hosts
    has_moved = any(wanted.get(name, address) != address for name, address in known.items())
    # Marathon reaches tasks by their agents' names. A running agent gets those from its driver.
    lacks_names = new.role == "marathon" and not wanted.keys() <= known.keys()
    return has_moved or lacks_names or _without_other_nodes(old) != _without_other_nodes(new)


def _without_other_nodes(node: PlannedNode) -> PlannedNode:
    assert node.container
    variables = node.container.environment
    variables = variables | dict.fromkeys(variables.keys() & {NAMES, NODES}, "")
    return replace(node, container=replace(node.container, environment=variables, extra_hosts={}))
