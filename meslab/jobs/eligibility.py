"""Finds the agents that a job may run on, and loads its image there."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatchcase

from meslab.base.errors import RESTART_HINT, InputError, MeslabError, closest_match
from meslab.drivers.interface import Driver
from meslab.jobs.agents import ClusterAgents, candidates, explain_no_candidate
from meslab.jobs.job import Job
from meslab.jobs.request import Request
from meslab.plan.model import Plan, PlannedNode
from meslab.spec.values import format_value, parse_value


def prepare_job(request: Request, plan: Plan, driver: Driver) -> Job:
    """Checks that the job can run, and loads its image. Returns the job with its agents named."""
    job = with_eligible_agents(request, plan)
    agents = [node for node in plan.agents if job.may_run_on(node.name)]
    for resource in (each for node in agents for each in node.resources):
        if not isinstance(resource.value, float) and job.extras.get(resource.name, 0) % 1:
            raise InputError(
                f"--resources: {resource.name} is counted in whole items. Give a whole number."
            )
    if request.image or request.workdir or request.mounts:
        _check_agents(job, plan, driver)  # the scheduler does too, but only after the copying
    if request.image:
        driver.load_image(plan, request.image)
    return job


def _check_agents(job: Job, plan: Plan, driver: Driver) -> None:
    """Raises InputError if no agent is large enough, or MeslabError if all such agents are down."""
    with closing(ClusterAgents(plan, driver)) as cluster:
        if not candidates(job, agents := cluster.refresh()):
            raise MeslabError(explain_no_candidate(job, plan, agents), RESTART_HINT)


def with_eligible_agents(request: Request, plan: Plan) -> Job:
    """Returns the job, limited to the agents that suit its image, constraints and GPUs."""
    job = request.job
    allowed = [node for node in plan.agents if job.may_run_on(node.name)]
    agents = [n for n in allowed if n in plan.agents_for_images] if request.image else allowed
    agents = agents or allowed  # if no agent can run images, loading the image will say why
    for key, pattern in job.constraints.items():
        agents = _matching(agents, key, pattern)
    whole = [node for node in agents if not node.shares_its_gpu]
    wants_whole = job.gpus > 1 and job.agents is None  # `verify` does take several slots
    if wants_whole and agents and not whole:
        raise InputError(
            f"The task wants {job.gpus} GPUs, but each eligible agent has only one shared GPU.",
            "Several slots would be of the same GPU. Use --gpus 1, or add a group without 'share'.",
        )
    agents = whole if wants_whole else agents
    return job if agents == plan.agents else replace(job, agents=[node.name for node in agents])


def _matching(agents: Sequence[PlannedNode], key: str, pattern: str) -> list[PlannedNode]:
    """Returns the agents whose attribute matches the pattern. Raises InputError if none does."""
    # A GPU model may be written as nvidia-smi shows it, and a number as it was in the spec.
    spellings = {pattern, pattern.replace(" ", "_"), _normalized(pattern)}
    values = {node.name: _normalized(v) for node in agents for k, v in node.attributes if k == key}

    def matches(value: str) -> bool:
        return any(value == each or fnmatchcase(value, each) for each in spellings)

    if found := [node for node in agents if node.name in values and matches(values[node.name])]:
        return found
    keys = sorted({name for node in agents for name, _ in node.attributes})
    if values:
        fix = f"The agents have {', '.join(f'{key}:{v}' for v in sorted(set(values.values())))}."
    elif meant := closest_match(key, keys):
        fix = f"Did you mean {meant!r}?"
    else:
        fix = f"The agents' attributes are {', '.join(keys)}. Constraints do not match resources."
    raise InputError(f"No agent that the task may run on has the attribute {key}:{pattern}.", fix)


def _normalized(text: str) -> str:
    try:
        value = parse_value(text)
    except ValueError:
        return text
    return value if isinstance(value, str) else format_value(value)
