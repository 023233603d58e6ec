"""Tells the user what a changed spec would do to the cluster, and asks whether to go ahead."""

from collections.abc import Iterator, Sequence

from meslab.base.errors import DeclinedError
from meslab.base.recordio import Json
from meslab.base.wording import listed, named
from meslab.lifecycle.faults import Faults
from meslab.lifecycle.target import Target
from meslab.lifecycle.work import Work, read_work, tasks_by_framework
from meslab.plan.changes import NodeChanges
from meslab.plan.model import Plan, PlannedNode
from meslab.spec.resource import Resource, totals
from meslab.spec.resource_json import quantity_from_json
from meslab.spec.values import Items, Quantity, Ranges, format_value

_KEEP = "To keep the cluster as it is, give `up` the spec and options that it was started with."
_SECOND_CLUSTER = "Another --name starts a second cluster."


def refuse_impossible_change(target: Target) -> None:
    """Raises DeclinedError if the cluster exists with a spec that it cannot change from."""
    if why := target.why_not_in_place():
        replace = f"To replace the cluster, run `meslab down --name {target.spec.name}` first."
        raise _left_as_it_is(target, [why], f"{_KEEP} {replace} {_SECOND_CLUSTER}")


def confirm_change(target: Target, plan: Plan, changes: NodeChanges, ask: bool = True) -> None:
    """Raises DeclinedError unless the user agrees. Without `ask`, only --yes agrees."""
    assert target.existing
    if not changes and all(line.startswith("agents[") for line in target.changes()):
        return  # the spec now says what `node add` or `node remove` has done
    reporter = target.driver.reporter
    work = read_work(Faults(target.existing, target.driver), plan)
    if problems := [line for node in changes.with_new_id for line in _misfits(node, work)]:
        raise _left_as_it_is(
            target,
            problems,
            "Mesos would not start such an agent. Leave it enough, or release what is reserved: "
            "`meslab undeploy` does so for an app, and `meslab reset` for everything.",
        )
    effects = list(_effects(changes, work)) or ["No node restarts."]
    text = "\n".join([f"The spec has changed:{_indented(target.changes())}", *effects])
    if reporter.agrees:
        reporter.note(text)
    elif not ask or not reporter.confirm(f"{text}\nApply the change?"):
        raise _left_as_it_is(
            target, effects, f"--yes applies the change. {_KEEP} {_SECOND_CLUSTER}"
        )


def _left_as_it_is(target: Target, lines: Sequence[str], fix: str) -> DeclinedError:
    cause = f"The cluster {target.spec.name!r} exists with another spec, and was left as it is:"
    return DeclinedError("\n".join([cause + _indented(target.changes()), *lines]), fix)


def _indented(lines: Sequence[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)


def _effects(changes: NodeChanges, work: Work) -> Iterator[str]:
    def names(nodes: Sequence[PlannedNode]) -> str:
        return listed([f"{n.name} on {n.host}" if n.host else n.name for n in nodes])

    if changes.added:
        yield f"The change adds {names(changes.added)}."
    if changes.restarted:
        yield f"The change restarts {names(changes.restarted)}."
    if changes.with_new_id:
        yield (
            f"Mesos gives a new agent id to {names(changes.with_new_id)}. "
            "Reservations and persistent volumes stay."
        )
    if unknown := [node for node in changes.with_new_id if node.name not in work.reserved]:
        yield (
            f"The master does not list {names(unknown)} now. "
            "If what is reserved there no longer fits, the change fails and is undone."
        )
    if agents := [node for node in changes.removed if node.role == "agent"]:
        yield f"The change removes {names(agents)}, with the sandboxes and any volumes there."
    if volumes := [volume for node in agents for volume in work.volumes_on(node.name)]:
        yield f"That deletes the data of {named('the volume', volumes)}."
    if others := [node for node in changes.removed if node.role != "agent"]:
        apps = named("the app", work.apps) if work.apps else "any apps"
        yield f"The change removes {names(others)}, with {apps} and their persistent volumes."
    yield from _endings(changes.ending, work)


def _endings(ending: set[str], work: Work) -> Iterator[str]:
    tasks = [task for task in work.tasks if task.agent in ending]
    jobs = [job.id for job in work.jobs if ending.intersection(job.agents)]
    phrases = [f"the running tasks of {listed(jobs)}"] * bool(jobs) + tasks_by_framework(tasks)
    if phrases:
        yield f"That ends {', and '.join(phrases)}."
    elif ending & work.agent_ids.keys():
        yield "No task is running there."
    if any(task.is_marathons for task in tasks):
        yield "Marathon starts its apps' tasks again."
    if unfit := [job.id for job in work.jobs if not job.fits]:
        yield f"No agent could then hold {named('the waiting job', unfit)}, which would fail."


def _misfits(agent: PlannedNode, work: Work) -> Iterator[str]:
    """Describes the reservations that an agent's new resources do not contain."""
    default_role = agent.flags.get("default_role", "*")
    reserved = work.reserved.get(agent.name, [])
    for role in dict.fromkeys(map(_static_role, reserved)):
        entries = (each for each in reserved if _static_role(each) == role)
        needed = totals(Resource(each["name"], quantity_from_json(each)) for each in entries)
        planned = totals(each for each in agent.resources if (each.role or default_role) == role)
        for name, quantity in needed.items():
            is_measured = name == "disk" and all(each.name != name for each in agent.resources)
            if not is_measured and not _contains(planned.get(name), quantity):
                label = name if role == "*" else f"{name}({role})"
                yield (
                    f"Frameworks have reserved {label}:{format_value(quantity)} on {agent.name}, "
                    f"which would have {label}:{format_value(planned.get(name, 0.0))}."
                )


def _static_role(resource: Json) -> str:
    static = (each for each in resource.get("reservations", []) if each["type"] == "STATIC")
    return str(next(static, {"role": "*"})["role"])


def _contains(whole: Quantity | None, part: Quantity) -> bool:
    if isinstance(whole, Ranges) and isinstance(part, Ranges):
        return (whole & part) == part
    if isinstance(whole, Items) and isinstance(part, Items):
        return set(part.names) <= set(whole.names)
    return isinstance(whole, float) and isinstance(part, float) and part <= whole
