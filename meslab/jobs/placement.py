"""Works out whether a task fits on an agent and what it takes there, and explains any wait."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from meslab.base.errors import InputError
from meslab.jobs.job import MIN_CPUS, MIN_MEM, Job
from meslab.spec.resource import Resource
from meslab.spec.values import Items, Quantity, format_value

Amounts = dict[str, float]

_UNITS = {"gpus": ("GPU", "GPUs"), "cpus": ("cpu", "cpus"), "mem": ("MB of memory",) * 2}
_SHARE_WITHOUT_GPUS = 1 / 8
_MEM_WITHOUT_GPUS = 128


@dataclass(frozen=True)
class Capacity:
    """The resources of one agent that a role may use."""

    total: Amounts
    free: Amounts
    reserved: Amounts


def size_of(value: Quantity) -> float:
    """Returns a scalar's value, or the number of items in a set or in ranges."""
    if isinstance(value, float):
        return value
    return float(len(value.names) if isinstance(value, Items) else value.size)


def amounts_of(resources: Iterable[Resource], job: Job | None = None) -> Amounts:
    """Returns the totals of GPUs, cpus, memory and the job's further resources, over all roles."""
    extras = [*job.extras, *["ports"] * job.gang] if job else []
    amounts = dict.fromkeys([*_UNITS, *extras], 0.0)
    for resource in (each for each in resources if each.name in amounts):
        amounts[resource.name] = round(amounts[resource.name] + size_of(resource.value), 3)
    return amounts


def capacity(
    total: Sequence[Resource], used: Sequence[Resource], job: Job | None = None
) -> Capacity:
    """Returns what the job may use: the unreserved, and what its role or a parent role reserved."""

    def open_to_job(resources: Sequence[Resource]) -> Amounts:
        role = f"{job.role}/" if job and job.role else ""
        allowed = (r for r in resources if r.role in (None, "*") or role.startswith(f"{r.role}/"))
        return amounts_of(allowed, job)

    usable = open_to_job(total)
    reserved = subtract(amounts_of(total, job), usable)
    return Capacity(usable, subtract(usable, open_to_job(used)), reserved)


def subtract(amounts: Amounts, taken: Amounts) -> Amounts:
    return {name: round(value - taken[name], 3) for name, value in amounts.items()}


def take(job: Job, total: Amounts, offered: Amounts) -> Amounts | None:
    """Returns what a task takes from an offer, or None if it does not fit.

    By default a task with half of an agent's GPUs gets half of its cpus and memory: its share.
    If other tasks hold more, it accepts down to half its share, so that no GPU stands idle.
    """
    least = minimum(job, total)
    if _short_of(least, offered):
        return None
    part = job.gpus / math.floor(offered["gpus"]) if job.gpus else 1
    return {
        name: max(least[name], _round_down(name, min(wanted, offered[name] * part)))
        for name, wanted in _wanted(job, total).items()
    } | {"gpus": job.gpus, **job.extras}


def could_hold(job: Job, agent: Capacity) -> bool:
    return not _short_of(minimum(job, agent.total), agent.total)


def gang_leader(job: Job) -> Job:
    """Returns the job of a gang's first task, which also needs a port for MASTER_PORT."""
    return replace(job, extras={**job.extras, "ports": job.extras.get("ports", 0) + 1})


def could_hold_gang(job: Job, agents: Sequence[Capacity]) -> bool:
    has_port = any(could_hold(gang_leader(job), agent) for agent in agents)
    return has_port and _room(job, agents, free=False) >= job.count


def _check_gang(job: Job, agents: Sequence[Capacity]) -> None:
    if (room := _room(job, agents, free=False)) < job.count:
        raise InputError(
            f"The gang has {job.count} tasks, and the agents could hold {room} of them at once.",
            "Ask for fewer or smaller tasks, or start a cluster with more agents.",
        )
    if not could_hold_gang(job, agents):
        raise InputError(
            "The gang needs a port for MASTER_PORT, and its agents offer none to spare.",
            "Give the agents ports under 'resources' in the spec.",
        )


def _room(job: Job, agents: Sequence[Capacity], free: bool) -> int:
    """Returns how many of the job's tasks the agents can hold at once."""

    def room(agent: Capacity) -> int:
        has, needed = agent.free if free else agent.total, minimum(job, agent.total).items()
        return min(math.floor(round(has[name] / size, 6)) for name, size in needed if size)

    return sum(map(room, agents))


def check_possible(job: Job, agents: Sequence[Capacity]) -> None:
    """Raises InputError if none of the agents could hold a task of the job, even when idle."""
    if able := [agent for agent in agents if could_hold(job, agent)]:
        if job.gang:
            _check_gang(job, able)
        return
    if not agents:
        raise InputError("The cluster has no agents.", "Start a cluster with --agents N.")
    name, problem = _shortage(job, agents, free=False)
    fix = f"Ask for less, or start a cluster whose agents have more {name}."
    if reserved := max(agent.reserved[name] for agent in agents):
        fix = f"Reserved for other roles: {_quantity(name, reserved)}. See --role. {fix}"
    raise InputError(f"No agent could ever hold this task: it {problem}.", fix)


def explain_wait(job: Job, agents: Sequence[Capacity]) -> str | None:
    """Returns what a task lacks on agents that could hold it when idle, or None if it fits now."""
    if job.gang and (room := _room(job, agents, free=True)) < job.count:
        return f"has {job.count} tasks, and the agents have room for {room}"
    if any(not _short_of(minimum(job, agent.total), agent.free) for agent in agents):
        return None
    return _shortage(job, agents, free=True)[1]


def explain_small_share(job: Job, taken: Amounts, total: Amounts) -> str | None:
    """Returns a notice if a task has got less than its default memory."""
    if taken["mem"] >= (share := _round_down("mem", _wanted(job, total)["mem"])):
        return None
    return (
        f"The agent is busy, so a task gets {_quantity('mem', taken['mem'])}, not its share of "
        f"{format_value(share)}. With --mem, the task would wait instead."
    )


def explain_shortage(needed: Amounts, available: Sequence[Amounts], free: bool) -> str | None:
    """Returns a phrase such as "wants 2 GPUs; the most ...", or None if an agent has enough."""
    if any(not _short_of(needed, each) for each in available):
        return None
    return _first_to_lack([(needed, each) for each in available], free)[1]


def _shortage(job: Job, agents: Sequence[Capacity], free: bool) -> tuple[str, str]:
    pairs = [(minimum(job, agent.total), agent.free if free else agent.total) for agent in agents]
    return _first_to_lack(pairs, free)


def _first_to_lack(left: list[tuple[Amounts, Amounts]], free: bool) -> tuple[str, str]:
    """Returns the resource that rules out the last agents, and a phrase on how much is lacking."""
    which = "one agent"
    for name in left[0][0]:
        enough = [(least, has) for least, has in left if has[name] >= least[name]]
        if not enough:
            break
        if len(enough) < len(left):
            which = f"an agent with enough {_unit(name)[1]}"
        left = enough
    least, has = max(left, key=lambda pair: pair[1][name])
    most = f"the most {'free ' if free else ''}on {which} is {format_value(float(has[name]))}"
    return name, f"wants {_quantity(name, least[name])}; {most}"


def _wanted(job: Job, total: Amounts) -> Amounts:
    if job.gpus:
        share = {name: total[name] * job.gpus / max(total["gpus"], job.gpus) for name in _UNITS}
    else:
        share = {name: total[name] * _SHARE_WITHOUT_GPUS for name in _UNITS}
        share["mem"] = max(share["mem"], min(_MEM_WITHOUT_GPUS, total["mem"]))
    return {"cpus": job.cpus or share["cpus"], "mem": job.mem or share["mem"]}


def minimum(job: Job, total: Amounts) -> Amounts:
    """Returns the least that a task accepts. A gang's tasks are all to be of the same size."""
    wanted = _wanted(job, total)
    cpus = _round_down("cpus", wanted["cpus"]) if job.gang else wanted["cpus"] / 2
    mem = wanted["mem"] // (1 if job.gang or job.needs_full_memory else 2)
    return {
        "gpus": job.gpus,
        **job.extras,
        "cpus": round(job.cpus or max(MIN_CPUS, cpus), 3),
        "mem": round(job.mem or max(MIN_MEM, mem), 3),
    }


def _short_of(needed: Amounts, available: Amounts) -> bool:
    return any(available[name] < value for name, value in needed.items())


def _round_down(name: str, value: float) -> float:
    steps = 1000 if name == "cpus" else 1
    return math.floor(round(value * steps, 6)) / steps


def _quantity(name: str, value: float) -> str:
    return f"{format_value(float(value))} {_unit(name)[value != 1]}"


def _unit(name: str) -> tuple[str, ...]:
    return _UNITS.get(name, (f"of {name}",) * 2)
