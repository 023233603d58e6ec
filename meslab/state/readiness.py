"""Waits until a cluster is usable, and explains why if a node does not become ready."""

import re
import time
from collections.abc import Sequence
from contextlib import closing, suppress

from meslab.base.errors import MeslabError
from meslab.base.waiting import attempts
from meslab.clients.endpoint import TIMEOUT, Endpoint, RefusedError, UnreachableError
from meslab.clients.leader import Leader
from meslab.clients.marathon import Marathon
from meslab.clients.master import RegisteredAgent, is_subscribed, registered_agents
from meslab.drivers.interface import Driver
from meslab.plan.flags import ping_pause, ping_seconds, shortest_risky_absence
from meslab.plan.model import Plan, PlannedNode
from meslab.spec.resource import first_difference

_MAX_WAIT = 60.0  # seconds in which no further node becomes ready
_MARATHON_MAX_WAIT = 300.0  # Marathon may run under emulation
_MAX_RESTARTS = 2
_LONG_REJOIN = 15.0
_LONG_PING_PAUSE, _PING_MARGIN = 5.0, 0.2
_MAX_RECOVERY = 120.0
_POLL, _SLOW_POLL = 0.01, 0.1
_EXCERPT_LINES = 8
_TAIL_BYTES = 262_144
_GLOG_PREFIX = re.compile(r"^([IWEF])\d{4,8} [\d:.]+ +\d+ [\w.]+:\d+\] ")
_ROUTINE = re.compile(r"I\d{4,8} |\[?[\d :,-]+.{,20}\b(INFO|DEBUG)\b")
_NOISE = re.compile(r"^\s+(@|at|\.\.\.) |^\*\*\* |^WARNING: Logging before|^\s*$")


class NodeStartError(MeslabError):
    """A node died as it started, or did not become ready."""

    def __init__(self, cause: str, fix: str, node: PlannedNode, driver: str) -> None:
        super().__init__(cause, fix)
        self.node, self.driver = node, driver


def wait_until_usable(
    plan: Plan, started: Sequence[PlannedNode], driver: Driver, await_ping: bool = True
) -> None:
    """Waits until all nodes are ready. Raises MeslabError if one dies or takes too long.

    Nodes other than those just `started` may exit and be restarted, as when ZooKeeper returns.
    `await_ping` also waits for the master's next ping, which may still drop a long-absent agent.
    """
    _wait_until_ready(plan, started, driver)
    if await_ping:
        _wait_for_next_ping(plan, started, driver)


def _wait_until_ready(plan: Plan, started: Sequence[PlannedNode], driver: Driver) -> None:
    reporter = driver.reporter
    names = [node.name for node in plan.nodes]
    # An agent looks for a restarted master only when it has missed the pings of the last one,
    # which may have had Mesos's default times.
    rejoin = ping_seconds(plan.master.flags)
    max_rejoin = max(rejoin, ping_seconds({}))
    old_agents = [node for node in plan.agents if node not in started]
    if old_agents and plan.master in started and not plan.masters[1:] and rejoin > _LONG_REJOIN:
        reporter.note(f"The agents take up to {rejoin:g} s to rejoin a restarted master.")
    with closing(Leader(plan, names, driver.url, max_wait=0)) as master:
        fewest, progress_at = len(plan.nodes) + 1, 0.0
        crash_loops = _CrashLoops(started, driver)
        while True:
            unready = _unready_nodes(plan, driver, master)
            alive = driver.running()
            for node in (each for each in plan.nodes if each.name not in alive):
                if node in started or not (node.container and node.container.restarts):
                    raise _failure(f"{node.name} died as it started.", node, driver)
                unready.append(node)
            if not unready:
                return
            crash_loops.check(unready[0])
            only_marathon = unready[0].role == "marathon"
            if len(unready) < fewest:
                fewest, progress_at = len(unready), time.monotonic()
                if only_marathon:
                    reporter.note("Mesos is ready. Waiting for Marathon.")
            max_wait = _MARATHON_MAX_WAIT if only_marathon else _MAX_WAIT
            if unready[0] in old_agents:
                max_wait += max_rejoin
            elif unready[0].role == "agent" and plan.master not in started:
                max_wait += rejoin  # the master may have dropped it: see _wait_for_next_ping
            if time.monotonic() > progress_at + max_wait:
                what = f"{unready[0].name} is running, but was not ready after {max_wait:g} s."
                raise _failure(what, unready[0], driver, "`meslab down` ends a node that hangs.")
            time.sleep(_SLOW_POLL if only_marathon else _POLL * (1 + len(plan.nodes) / 10))


class _CrashLoops:
    """Notices a node that its engine restarts so quickly that it always seems to be running."""

    def __init__(self, started: Sequence[PlannedNode], driver: Driver) -> None:
        self._driver, self._next_look = driver, 0.0
        self._limits = dict.fromkeys((node.name for node in started), _MAX_RESTARTS)

    def check(self, node: PlannedNode) -> None:
        if not (node.container and node.container.restarts) or time.monotonic() < self._next_look:
            return
        count, self._next_look = self._driver.restart_count(node), time.monotonic() + 1
        # An older node may still have to exit over a ZooKeeper that was away.
        if count >= self._limits.setdefault(node.name, count + 2 * _MAX_RESTARTS):
            raise _failure(f"{node.name} dies each time that it starts.", node, self._driver)


def _wait_for_next_ping(plan: Plan, started: Sequence[PlannedNode], driver: Driver) -> None:
    """Waits until agents that were dead, and are usable again, have answered the master's ping.

    The master goes on counting an agent's missed pings when it reregisters. So it may still give
    up on that agent, and on its new tasks, when the next ping is due. Such an agent is restarted.
    """
    agents = [node for node in plan.agents if node in started]
    if not agents or all(node in started for node in plan.masters):
        return
    registered = _registered_agents(plan, driver)
    pause = ping_pause(plan.master.flags)
    # The master does not say how long an agent was away, but that is at most `rejoined_after`.
    risky_absence = shortest_risky_absence(plan.master.flags)
    entries = (registered.get(node.address) for node in agents)
    if any(not entry or entry.rejoined_after > risky_absence for entry in entries):
        if pause > _LONG_PING_PAUSE:
            driver.reporter.note(f"Waiting {pause:g} s for the master's next health check.")
        time.sleep(pause + _PING_MARGIN)
        # A dropped agent is not told, and would reregister only after its own ping timeout.
        registered = _registered_agents(plan, driver)
        for node in agents:
            if node.address not in registered and node.name in driver.running():
                driver.restart_agent(node)
        _wait_until_ready(plan, started, driver)


def _registered_agents(plan: Plan, driver: Driver) -> dict[tuple[str, int], RegisteredAgent]:
    with closing(Leader(plan, [node.name for node in plan.nodes], driver.url)) as master:
        return registered_agents(master)


def wait_until_recovered(agent: PlannedNode, driver: Driver) -> None:
    """Waits until a restarted agent has found its executors, or has given up on them.

    Until then, the master may not have noticed the restart.
    """
    with closing(Endpoint(agent.name, driver.url(agent.address), login=agent.login)) as endpoint:
        for _ in attempts(_MAX_RECOVERY, _SLOW_POLL):
            with suppress(UnreachableError, RefusedError):
                endpoint.operator("GET_AGENT")  # which is refused during the recovery
                return
            if agent.name not in driver.running():
                raise _failure(f"{agent.name} died as it restarted.", agent, driver)
    what = f"{agent.name} is running, but had not recovered its tasks after {_MAX_RECOVERY:g} s."
    raise _failure(what, agent, driver, f"`meslab node kill {agent.name}` ends a node that hangs.")


def _unready_nodes(plan: Plan, driver: Driver, master: Endpoint) -> list[PlannedNode]:
    try:
        registered = registered_agents(master)
    except (UnreachableError, RefusedError):
        return list(plan.nodes)
    unready = []
    for node in plan.agents:
        agent = registered.get(node.address)
        if not agent or not (agent.active or agent.deactivated):
            unready.append(node)
        elif not plan.has_acls:  # which may hide reserved resources
            _check_resources(node, agent)
    marathon = plan.marathon
    if marathon and (unready or not _has_subscribed(driver.url(marathon.address), master)):
        unready.append(marathon)
    return unready


def _has_subscribed(url: str, master: Endpoint) -> bool:
    with (
        suppress(UnreachableError, RefusedError),
        closing(Marathon(url, TIMEOUT, login=master.login)) as marathon,
    ):
        return is_subscribed(master, marathon.framework_id())
    return False


def _check_resources(node: PlannedNode, agent: RegisteredAgent) -> None:
    if difference := first_difference(node.resources, agent.total):
        raise MeslabError(
            f"{node.name} registered with {difference}.", "Its log shows the flags that it read."
        )


def _failure(what: str, node: PlannedNode, driver: Driver, fix: str = "") -> MeslabError:
    time.sleep(0.05)  # lets the line on how the node died reach its log
    lines = "\n".join(f"  {line}" for line in _relevant_lines(log_tail(node, driver)))
    return NodeStartError(f"{what} From its log:\n{lines}", fix, node, driver.name)


def log_tail(node: PlannedNode, driver: Driver) -> str:
    tail = b""
    for piece in driver.log(node):
        tail = (tail + piece)[-_TAIL_BYTES:]
    whole_lines = tail.partition(b"\n")[2] if len(tail) == _TAIL_BYTES else tail
    return whole_lines.decode(errors="replace")


def _relevant_lines(log: str) -> list[str]:
    """Returns the last lines above the INFO level, or the last lines if there are no such lines."""
    lines = [line for line in log.splitlines() if not _NOISE.search(line)]
    problems = [line for line in lines if not _ROUTINE.match(line)]
    return [_GLOG_PREFIX.sub("", line)[:500] for line in (problems or lines)[-_EXCERPT_LINES:]]
