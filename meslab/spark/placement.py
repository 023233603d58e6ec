"""Waits until a job fits, places Spark's driver, and chooses settings that get executors the GPUs.

Spark starts an executor wherever cpus and memory fit, with all the whole cpus there. It adds the
GPUs that it finds, until the job has `spark.mesos.gpus.max`, and never waits for one.
"""

import itertools
import random
import re
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from meslab.base.errors import InputError
from meslab.base.reporter import Reporter
from meslab.clients.endpoint import Endpoint
from meslab.clients.master import RegisteredAgent, registered_agents
from meslab.plan.model import Plan, PlannedNode
from meslab.spec.resource import Resource, amount
from meslab.spec.resources import megabytes
from meslab.spec.values import Ranges, parse_value

CONSTRAINTS = "spark.mesos.constraints"
_PORTS = ("spark.driver.port", "spark.driver.blockManager.port", "spark.ui.port")
_FIRST_PORTS = 100
"""How many of the lowest free ports to choose from. Of a large range, only those are relayed."""
_HEAPS = (1024, 512)
"""The heap sizes to try, in megabytes: Spark's default, and then one for small agents."""
_MIN_OVERHEAD = 384


@dataclass(frozen=True)
class FreeResources:
    """What an agent has for the job."""

    agent: str
    cpus: int
    mem: float
    gpus: int
    for_driver: bool = True
    for_executors: bool = True


@dataclass(frozen=True)
class Layout:
    driver_agent: str
    driver_mem: int
    settings: dict[str, str]


@dataclass(frozen=True)
class DriverPlacement:
    layout: Layout
    ip: str
    ports: dict[str, int]
    """The port for each setting, from the agent's range, which a host's firewall keeps private."""


def wait_for_placement(
    gpus: int,
    settings: Mapping[str, str],
    eligible: Collection[str],
    plan: Plan,
    master: Endpoint,
    reporter: Reporter,
) -> DriverPlacement:
    """Waits until the job fits, with its executors on the `eligible` agents."""
    for_images, has_reported = {node.name for node in plan.agents_for_images}, False
    roles = None, "*", settings.get("spark.mesos.role")

    def free_on(name: str, total: Sequence[Resource], used: Sequence[Resource]) -> FreeResources:
        total, used = ([each for each in side if each.role in roles] for side in (total, used))
        cpus, mem, gpus = (
            round(amount(total, key) - amount(used, key), 3) for key in ("cpus", "mem", "gpus")
        )
        return FreeResources(name, int(cpus), mem, int(gpus), name in for_images, name in eligible)

    while True:
        found = registered_agents(master)
        agents = {node.name: found[node.address] for node in plan.agents if node.address in found}
        agents = {name: agent for name, agent in agents.items() if agent.active}
        idle = [free_on(name, agent.total, []) for name, agent in agents.items()]
        if not lay_out(gpus, settings, idle):
            raise InputError(
                "The running agents could never hold this job, which needs "
                f"{_needs(gpus, settings)}; {_describe(idle) or 'no agent is registered'}.",
                "Ask for less, or start a cluster with more. What is reserved for a role counts "
                "only with spark.mesos.role.",
            )
        free = [free_on(name, agent.total, agent.used) for name, agent in agents.items()]
        if layout := lay_out(gpus, settings, free):
            agent = agents[layout.driver_agent]
            open_keys = [key for key in _PORTS if key not in settings]
            ports = dict(zip(open_keys, _free_ports(agent), strict=False))
            return DriverPlacement(layout, _ip_of(agent, master), ports)
        if not has_reported:
            has_reported = True
            needs = _needs(gpus, settings)
            reporter.note(f"Waiting: the job needs {needs}; {_describe(free)} free.")
        time.sleep(1)


def _ip_of(agent: RegisteredAgent, master: Endpoint) -> str:
    """Returns the agent's IP address. Some images would resolve its host name to loopback."""
    [pid] = (each["pid"] for each in master.get("/state")["slaves"] if each["id"] == agent.id)
    return str(pid).partition("@")[2].rpartition(":")[0]


def _free_ports(agent: RegisteredAgent) -> list[int]:
    """Returns free ports in random order, so that jobs that start together seldom clash."""
    free = sorted(_ports(agent.total) - _ports(agent.used))[:_FIRST_PORTS]
    return random.sample(free, len(free))


def _ports(resources: Sequence[Resource]) -> set[int]:
    return {
        port
        for each in resources
        if each.name == "ports" and each.role in (None, "*") and isinstance(each.value, Ranges)
        for low, high in each.value.spans
        for port in range(low, high + 1)
    }


def lay_out(
    gpus: int, settings: Mapping[str, str], agents: Sequence[FreeResources]
) -> Layout | None:
    """Returns the agent for Spark's driver and extra Spark settings, or None if nothing fits."""
    cores = whole_number(settings, "spark.executor.cores") or 1
    hosts = sorted((each for each in agents if each.for_driver), key=lambda r: (r.gpus, -r.mem))
    for heap, host in itertools.product(_HEAPS, hosts):
        chosen = {f"spark.{part}.memory": f"{heap}m" for part in ("driver", "executor")}
        driver, executor = _memory(chosen | dict(settings))
        left = [replace(each, mem=each.mem - driver) if each is host else each for each in agents]
        usable = [r for r in left if r.for_executors and r.mem >= executor and r.cpus >= cores]
        if host.mem >= driver and usable and sum(each.gpus for each in usable) >= gpus:
            if gpus and not {"spark.cores.max", "spark.executor.cores"} & settings.keys():
                chosen |= _core_limit(gpus, usable)
            return Layout(host.agent, driver, {k: chosen[k] for k in chosen if k not in settings})
    return None


def _needs(gpus: int, settings: Mapping[str, str]) -> str:
    least = {f"spark.{part}.memory": f"{_HEAPS[-1]}m" for part in ("driver", "executor")}
    driver, executor = _memory(least | dict(settings))
    cores = whole_number(settings, "spark.executor.cores") or 1
    return (
        f"gpus:{gpus} in all, cpus:{cores};mem:{executor} an executor, mem:{driver} for its driver"
    )


def _describe(agents: Sequence[FreeResources]) -> str:
    return ", ".join(
        f"{each.agent} has gpus:{each.gpus};cpus:{each.cpus};mem:{each.mem:.0f}"
        + ("" if each.for_executors else " but takes no executor")
        for each in agents
    )


def whole_number(settings: Mapping[str, str], key: str) -> int | None:
    if key in settings and not settings[key].isdecimal():
        raise InputError(f"{key} cannot be {settings[key]!r}.", "Give a whole number.")
    return int(settings[key]) if key in settings else None


def _core_limit(gpus: int, usable: Sequence[FreeResources]) -> dict[str, str]:
    """Returns settings that rule out executors without a GPU, in whichever order offers come."""
    if not all(each.gpus for each in usable):
        return {}  # an agent without GPUs could use up the limit on cores
    sums = itertools.accumulate(sorted(each.gpus for each in usable))
    count = next(count for count, total in enumerate(sums, 1) if total >= gpus)
    cpus = sorted(each.cpus for each in usable)
    limit = max(sum(cpus[:count]), sum(cpus[::-1][: count - 1]) + 1)
    return {"spark.cores.max": str(limit), "spark.scheduler.minRegisteredResourcesRatio": "1"}


def _memory(settings: Mapping[str, str]) -> tuple[int, int]:
    """Returns the megabytes that the tasks of Spark's driver and of an executor need."""

    def of(part: str, overhead_key: str) -> int:
        heap = _megabytes(settings, f"spark.{part}.memory")
        if overhead_key in settings:
            return heap + _megabytes(settings, overhead_key)
        return heap + max(_MIN_OVERHEAD, heap // 10)

    return (
        of("driver", "spark.driver.memoryOverhead"),
        of("executor", "spark.mesos.executor.memoryOverhead"),
    )


def _megabytes(settings: Mapping[str, str], key: str) -> int:
    """Parses a size as Spark does: a whole number, which without a unit means megabytes."""
    if not (size := re.fullmatch(r"(\d{1,12})(?:([kmgt])b?)?", settings[key].lower())):
        raise InputError(f"{key} cannot be {settings[key]!r}.", "Give a size such as 512m or 4g.")
    return int(megabytes(size[1] + (size[2] or "m")) or 0)


def agents_that_meet(constraints: str, agents: Sequence[PlannedNode]) -> list[PlannedNode]:
    """Returns the agents that meet Spark's constraints. Raises InputError if there are none."""
    left = list(agents)
    for constraint in filter(None, map(str.strip, constraints.split(";"))):
        name, _, values = constraint.partition(":")
        if not any(name in dict(node.attributes) for node in agents):
            raise _no_such_attribute(name, values, agents)
        wanted = [value for value in values.split(",") if value]
        left = [node for node in left if _meets(dict(node.attributes).get(name), wanted)]
        if not left:
            raise InputError(
                f"No agent meets {CONSTRAINTS}={constraints}, so Spark would wait for ever.",
                f"The agents' attributes are {_attributes(agents)}.",
            )
    return left


def _meets(attribute: str | None, wanted: Sequence[str]) -> bool:
    if attribute is None or not wanted:
        return attribute is not None
    value = parse_value(attribute)
    try:
        if isinstance(value, float):  # Spark takes a number as a minimum
            return any(float(each) <= value for each in wanted)
        if isinstance(value, Ranges):
            return any(low <= int(each) <= high for each in wanted for low, high in value.spans)
    except ValueError:
        return False
    return attribute in wanted


def _no_such_attribute(name: str, values: str, agents: Sequence[PlannedNode]) -> InputError:
    cause = f"{CONSTRAINTS} asks for the attribute {name!r}, which no agent has."
    if name.lower() in ("gpu", "gpus"):
        return InputError(
            f"{cause} Constraints match attributes, and GPUs are a resource.",
            f"Leave that constraint out, and give --gpus {values if values.isdecimal() else 'N'}.",
        )
    if any(name == resource.name for node in agents for resource in node.resources):
        cause += f" Constraints match attributes, and {name} is a resource."
    return InputError(cause, f"The agents' attributes are {_attributes(agents)}.")


def _attributes(agents: Sequence[PlannedNode]) -> str:
    return ", ".join(sorted({":".join(each) for node in agents for each in node.attributes}))
