"""Turns a test's marker into a spec that gives the same cluster on any host."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from meslab.api.cluster import Cluster
from meslab.base.errors import DriverDownError, InputError, MeslabError, closest_match
from meslab.base.reporter import Reporter
from meslab.drivers.registry import choose_driver
from meslab.plan.defaults import DEFAULT_AGENTS, DEFAULT_GPUS, fill_in, given_gpus
from meslab.plan.facts import Capabilities
from meslab.plan.sizing import CPUS_PER_GPU, MEM_PER_GPU
from meslab.spec.document import Document
from meslab.spec.load import load_spec, spec_from_document
from meslab.spec.model import AgentGroup, Spec
from meslab.spec.resource import Resource
from meslab.spec.resources import format_resources, parse_resources
from meslab.spec.section import as_list
from meslab.spec.values import Warn
from meslab.testing.session import PluginSettings

MarkerOptions = Mapping[str, Any]
"""The keywords of the marker."""

_NEEDS = ("marathon", "cards", "fenced")
_SPEC_KEYS = tuple(key for key in Spec.model_fields if key not in (*_NEEDS, "name"))
_GROUP_KEYS = tuple(k for k in AgentGroup.model_fields if k not in (*_NEEDS, *Spec.model_fields))
_FLAG_KEYS = ("master_flags", "marathon_flags", "flags")
# An attached cluster may have other values for these keys, or is checked for them one by one.
_CHECKED_KEYS = (
    *("agents", "count", "gpus", "share", "gpu_mode", "resources", "attributes", "masters"),
    *("driver", "hosts", "ec2", "vm", "instance_type", "version", *_NEEDS),
)
_MIN_SLOTS = 4
# As in production, a framework without GPU_RESOURCES is offered nothing of an agent with GPUs.
_GPU_FILTER = {"filter_gpu_resources": "true"}


class UnmetNeedError(MeslabError):
    """Raised when this host or the attached cluster lacks something that a test needs."""


def check_keywords(options: MarkerOptions) -> None:
    if "name" in options:
        raise InputError(
            "The meslab marker or cluster factory takes no name, since each cluster gets its own.",
            "To use a running cluster, give pytest --meslab-attach NAME.",
        )
    known = (*_SPEC_KEYS, *_GROUP_KEYS, *_NEEDS)
    for key in sorted(options.keys() - known):
        meant = closest_match(key, known)
        fix = f"Did you mean {meant!r}?" if meant else f"The keywords are {', '.join(known)}."
        raise InputError(f"The meslab marker or cluster factory has no keyword {key!r}.", fix)


def overridden(base: Mapping[str, Any], options: MarkerOptions) -> dict[str, Any]:
    """Returns `base` with the options in the place of its keys. Flags are merged one by one."""
    merged = {**base, **options}
    for key in _FLAG_KEYS:
        if isinstance(old := base.get(key), dict) and isinstance(new := options.get(key), dict):
            replaced = {_flag_name(name) for name in new}
            merged[key] = {n: v for n, v in old.items() if _flag_name(n) not in replaced} | new
    return merged


def _flag_name(spelling: object) -> str:
    return str(spelling).lstrip("-").removeprefix("no-").lower().replace("-", "_")


def _load(options: MarkerOptions, file: Path | None, root: Path, warn: Warn) -> Spec:
    """Returns the spec in the file, with the options in it. A group's key goes to every group."""
    given = {key: value for key, value in options.items() if value is not None}
    data = load_spec(file, {}, lambda repeated_below: None).model_dump(exclude_unset=True)
    agents = given.pop("agents", None)
    if isinstance(agents, dict | list):
        data["agents"] = as_list(agents)
    elif agents is not None:
        given["count"] = agents
    if "count" in given and len(data["agents"]) != 1:
        raise InputError(
            f"A number of agents does not say which of the {len(data['agents'])} groups to resize.",
            "Give the keyword agents a list of groups instead.",
        )
    for_groups = {key: given[key] for key in _GROUP_KEYS if key in given}
    groups = [overridden(g, for_groups) if isinstance(g, dict) else g for g in data["agents"]]
    data = overridden(data, {key: given[key] for key in _SPEC_KEYS if key in given})
    return spec_from_document(Document(data | {"agents": groups}), root, {}, warn)


def spec_for(
    options: MarkerOptions, settings: PluginSettings, name: str, reporter: Reporter
) -> Spec:
    """Returns the spec with its defaults filled in, so that equal clusters have equal specs."""
    needed, chosen = options.get("driver") or "auto", settings.driver or "auto"
    driver = settings.driver if needed == "auto" else needed
    spec = _load({**options, "driver": driver}, settings.spec, settings.root, reporter.warn)
    spec = spec.model_copy(update={"name": name})
    if chosen.lower() not in ("auto", spec.driver):
        raise UnmetNeedError(f"The test needs the {spec.driver} driver, and this run has {chosen}.")
    if spec.driver == "ec2":
        raise InputError(
            "Tests do not start EC2 instances, because instances cost money.",
            "Run `meslab up --driver ec2`, and give pytest --meslab-attach NAME.",
        )
    try:
        capabilities = _capabilities(spec, bool(options.get("marathon")), reporter)
    except DriverDownError as error:
        if needed != "auto" and chosen == "auto":  # only this test has asked for the driver
            raise UnmetNeedError(error.cause, error.fix) from error
        raise
    if not capabilities.base_image and (
        keys := [k for k in ("images", "modules") if options.get(k)]
    ):
        raise UnmetNeedError(f"The test needs {keys[0]}, and so the docker driver.")
    if spec.masters > 1 and not capabilities.many_masters:
        raise UnmetNeedError(f"The test needs {spec.masters} masters, and so the docker driver.")
    if options.get("marathon") and not capabilities.marathon:
        raise UnmetNeedError(
            f"The test needs Marathon, which the {capabilities.driver} driver lacks here.",
            capabilities.alternative,
        )
    is_only = len(spec.agents) == 1 and not spec.agents[0].name
    groups = [
        _fixed_size(g, _mode(g, options, capabilities), options, is_only) for g in spec.agents
    ]
    spec = spec.model_copy(
        update={
            "agents": groups,
            "marathon": bool(options.get("marathon")),
            "quick_faults": spec.quick_faults or "quick_faults" not in spec.model_fields_set,
            "master_flags": _GPU_FILTER | spec.master_flags,
        }
    )
    try:
        return fill_in(spec, capabilities)
    except InputError as error:
        if any(group.gpu_mode == "nvidia" for group in groups):  # the host has too few GPUs
            raise UnmetNeedError(error.cause) from error
        raise


def check_attached(options: MarkerOptions, cluster: Cluster, root: Path) -> None:
    """Raises UnmetNeedError if the attached cluster has less than the test asks for."""
    options = {key: value for key, value in options.items() if value is not None}
    status, agents = cluster.status(), cluster.agents
    with_gpus = [agent for agent in agents if agent.resources["gpus"]]
    gpus = options.get("gpus") or 0
    fitting = [each for each in agents if float(each.resources["gpus"]) >= gpus]
    modes = {agent.gpu_mode for agent in with_gpus}
    count = options["agents"] if isinstance(options.get("agents"), int) else options.get("count", 1)
    lacks = {
        f"{count} agents with {gpus} GPUs each": len(fitting) < count,
        f"{options.get('masters')} masters": len(status["masters"]) < options.get("masters", 1),
        "shared GPUs": options.get("share") and not any(agent.shared for agent in agents),
        "Marathon": options.get("marathon") and not status["marathon_url"],
        "real GPUs": options.get("cards") and not (modes and all(each.cards for each in with_gpus)),
        "fenced GPUs": options.get("fenced") and not (modes and all(a.fenced for a in with_gpus)),
        f"{options.get('gpu_mode')} GPUs": options.get("gpu_mode", "auto") not in {"auto", *modes},
    }
    for key in "resources", "attributes":
        group = load_spec({}, {key: options.get(key)}, lambda text: None).agents[0]
        entries = getattr(group, key).split(";")
        names = {entry.partition(":")[0].partition("(")[0] for entry in entries}
        absent = not any(names - {""} <= getattr(agent, key).keys() for agent in agents)
        lacks[f"the {key} {', '.join(sorted(names))}"] = options.get(key) and absent
    asked, started = _load(options, None, root, lambda text: None), cluster._record.parsed_spec()
    if isinstance(options.get("agents"), dict | list):
        sizes = [given_gpus(each) or 0 for each in asked.agents for _ in range(each.count or 1)]
        for size in set(sizes):
            needed = sum(each >= size for each in sizes)
            found = sum(float(agent.resources["gpus"]) >= size for agent in agents)
            lacks[f"{needed} agents with {size} GPUs each"] = found < needed
    lacks[f"the {asked.driver} driver"] = asked.driver not in ("auto", cluster.driver)
    for key in sorted(options.keys() - _CHECKED_KEYS):
        wanted = getattr(asked.agents[0] if key in _GROUP_KEYS else asked, key)
        owners = started.agents if key in _GROUP_KEYS else [started]
        lacks[f"its {key}"] = not any(_includes(getattr(each, key), wanted) for each in owners)
    if missing := [what for what, is_missing in lacks.items() if is_missing]:
        raise UnmetNeedError(f"The test needs {missing[0]}, which cluster {cluster.name!r} lacks.")


def _includes(has: Any, wanted: Any) -> bool:
    if isinstance(wanted, BaseModel):
        return _includes(has.model_dump(), wanted.model_dump(exclude_unset=True))
    if isinstance(wanted, dict):
        return bool(wanted.items() <= has.items())
    if isinstance(wanted, bool) or isinstance(has, bool):  # `auth` may be a list or a boolean
        return bool(has) is wanted
    return all(each in has for each in wanted) if isinstance(wanted, list) else bool(has == wanted)


def _capabilities(spec: Spec, marathon: bool, reporter: Reporter) -> Capabilities:
    """Returns the driver's capabilities, pulling images if needed to detect GPUs or Marathon."""
    driver, _ = choose_driver(spec, reporter)
    if not marathon and not (capabilities := driver.capabilities(spec)).provisional:
        return capabilities
    return driver.prepare(spec.model_copy(update={"marathon": None if marathon else False}))


def _mode(group: AgentGroup, options: MarkerOptions, capabilities: Capabilities) -> str:
    modes, why = capabilities.gpu_modes, capabilities.gpu_limit or capabilities.alternative
    mode: str = "auto" if group.gpu_mode == "shared" else group.gpu_mode
    if mode == "auto" and (options.get("cards") or group.gpu_devices):
        mode = modes[0] if capabilities.cards else "nvidia"
    elif mode == "auto":
        mode = "virtual" if "virtual" in modes else "counted"
    if options.get("cards") and mode == "virtual":
        raise InputError("cards=True contradicts the GPU mode virtual.")
    if mode not in modes or (options.get("cards") and not capabilities.cards):
        what = "real GPUs" if mode == "nvidia" or options.get("cards") else f"{mode} GPUs"
        raise UnmetNeedError(
            f"The test needs {what}, which the {capabilities.driver} driver lacks here.", why
        )
    if options.get("fenced") and mode == "counted":
        raise UnmetNeedError("The test needs fenced GPUs, and this host only counts GPUs.", why)
    return mode


def _fixed_size(group: AgentGroup, mode: str, options: MarkerOptions, is_only: bool) -> AgentGroup:
    """Returns the group with sizes that do not depend on the host. Real GPUs default to one."""
    on_cards = bool(mode == "nvidia" or options.get("cards") or group.gpu_devices)
    count = DEFAULT_AGENTS if is_only and not on_cards and not group.given("ports") else 1
    gpus = given_gpus(group)
    if gpus is None and not group.gpu_devices:
        gpus = 1 if on_cards else DEFAULT_GPUS
    slots = max(group.share or gpus or 0, _MIN_SLOTS)
    sizes = {"cpus": float(slots * CPUS_PER_GPU), "mem": float(slots * MEM_PER_GPU)}
    more = [Resource(name, size) for name, size in sizes.items() if not group.given(name)]
    resources = format_resources([*parse_resources(group.resources), *more])
    fields = {"gpu_mode": mode, "gpus": gpus, "resources": resources, "cards": on_cards}
    count = count if group.count is None else group.count
    return group.model_copy(update=fields | {"count": count})
