"""Makes a Spec from a file or a mapping and the options that override it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from meslab.base.errors import InputError, closest_match
from meslab.spec.document import Document, Location
from meslab.spec.ec2 import Ec2
from meslab.spec.flag_values import with_absolute_paths
from meslab.spec.hosts import Host
from meslab.spec.model import AgentGroup, Images, Spec
from meslab.spec.paths import Module, Mount
from meslab.spec.section import SpecWarning
from meslab.spec.values import Warn
from meslab.spec.vm import Vm

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

Source = str | os.PathLike[str] | Mapping[str, Any] | None

_LONGEST_MESSAGE = 600
_GROUP_OPTIONS = ("gpus", "share", "gpu_mode", "resources", "attributes")
_SECTIONS: dict[object, tuple[type[BaseModel], str]] = {
    "agents": (AgentGroup, "each item is a mapping, such as {count: 2, gpus: 4}"),
    "modules": (Module, "each item is a mapping, such as {library: ./libmine.so, name: my_Name}"),
    "images": (Images, "give a mapping, such as {base: my-mesos}"),
    "mounts": (Mount, "each item is SOURCE[:TARGET][:ro]"),
    "hosts": (Host, "each item is [USER@]HOST[:PORT]"),
    "ec2": (Ec2, "give a mapping, such as {region: us-east-1}"),
    "vm": (Vm, "give a mapping, such as {cpus: 4, memory: 8G}"),
}


def load_spec(source: Source, options: Mapping[str, Any], warn: Warn) -> Spec:
    """Returns the spec in a file or mapping, overridden by the options that are not None."""
    if isinstance(source, str | os.PathLike):
        from meslab.spec.yaml_reader import read_document

        path = Path(source).expanduser()
        return spec_from_document(read_document(path), path.parent, options, warn)
    return spec_from_document(Document(dict(source or {})), Path(), options, warn)


def spec_from_document(
    document: Document, folder: Path, options: Mapping[str, Any], warn: Warn
) -> Spec:
    """Returns the spec in a document. Relative paths in it start from `folder`."""
    if not isinstance(document.data, dict):
        raise InputError(document.locate((), "a spec is a mapping of keys, such as 'agents: 2'."))
    # As in a compose file, keys that start with x- are there to hold anchors.
    document.data = {k: v for k, v in document.data.items() if not str(k).startswith("x-")}
    _normalize_agents(document)
    for key, value in options.items():
        if value is not None:
            _override(document, key, value)
    warnings: list[SpecWarning] = []
    try:
        spec = Spec.model_validate(document.data, context=warnings)
    except ValidationError as error:
        problems = dict.fromkeys(_describe(document, each) for each in error.errors()[:20])
        raise InputError("\n".join(map(_shortened, problems))) from None
    for warning in dict.fromkeys(_with_line(document, each) for each in warnings):
        warn(warning)
    return spec.model_copy(
        update={
            "agents": [group.resolved(folder, spec.hosts) for group in spec.agents],
            "master_flags": with_absolute_paths(spec.master_flags, folder),
            "marathon_flags": with_absolute_paths(spec.marathon_flags, folder),
            "mounts": [mount.resolved(folder) for mount in spec.mounts],
            "hosts": [host.resolved(folder) for host in spec.hosts],
            "vm": spec.vm.resolved(folder),
        }
    )


def _normalize_agents(document: Document) -> None:
    """Makes `agents` a list of groups. Users may also write a number or a single group."""
    agents = document.data.get("agents")
    if isinstance(agents, list):
        groups = agents
    elif isinstance(agents, dict):
        groups = [agents]
        for location, origin in list(document.origins.items()):
            if location[:1] == ("agents",):
                document.origins[("agents", 0, *location[1:])] = origin
    else:
        groups = [{"count": agents}]
    document.data["agents"] = [dict(each) if isinstance(each, dict) else each for each in groups]


def _override(document: Document, key: str, value: Any) -> None:
    option = "--" + key.replace("_", "-")
    groups = document.data["agents"]
    if key == "auth" and value is True and isinstance(document.data.get(key), list | dict):
        return  # the file's principals stay
    if key == "hosts":
        option = "--host"
        for location in [each for each in document.origins if each[:1] == ("hosts",)]:
            del document.origins[location]
    if key == "agents" and not isinstance(value, list):
        if len(groups) != 1:
            raise InputError(
                f"--agents does not say which of the spec's {len(groups)} groups to resize.",
                "Change 'count' in the file instead.",
            )
        key = "count"
    elif key not in _GROUP_OPTIONS:
        document.data[key] = value
        document.origins[key,] = option
        _normalize_agents(document)
        return
    for index, group in enumerate(groups):
        if isinstance(group, dict):
            group[key] = value
            document.origins["agents", index, key] = option


def _with_line(document: Document, warning: SpecWarning) -> str:
    location: Location = ("ec2", warning.key)
    for index, group in enumerate(document.data["agents"]):
        if isinstance(group, dict) and group.get(warning.key) is warning.given:
            location = ("agents", index, warning.key)
    if document.origins.get(location, "--").startswith("--"):
        return warning.text
    return document.locate(_entry_location(location, warning.text), warning.text)


def _entry_location(location: Location, message: str) -> Location:
    """Returns the location of the resource, attribute or flag that the message quotes first."""
    name = re.search(r"'([^':]+)", message)
    return (*location, name[1]) if name else location


def _shortened(message: str) -> str:
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]}...{message[-half:]}"


def _describe(document: Document, error: "ErrorDetails") -> str:
    location: Location = error["loc"]
    key = next((part for part in reversed(location) if isinstance(part, str)), "spec")
    if error["type"] == "extra_forbidden":
        return document.locate(location, _unknown_key(key, location, error["input"]))
    if error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
    elif error["type"] == "model_type":
        problem = f"{_section(location)[1]}, not {error['input']!r}"
    elif error["type"] == "missing":
        problem = "this key is missing"
    else:
        expected = error["msg"].partition(", unable")[0].replace("Input should", "the value must")
        problem = f"{expected}, not {error['input']!r}"
    from_option = document.origins.get(location, "").startswith("--")
    problem += "" if problem.endswith("?") else "."
    if from_option:
        return document.locate(location, problem)
    return document.locate(_entry_location(location, problem), f"{key}: {problem}")


def _section(location: Location) -> tuple[type[BaseModel], str]:
    return _SECTIONS["modules" if location[2:3] == ("modules",) and location[3:] else location[0]]


def _unknown_key(key: str, location: Location, value: Any) -> str:
    here, elsewhere = (_section(location)[0], Spec) if location[1:] else (Spec, AgentGroup)
    if not key.isprintable():
        return f"the key {key!r} holds an invisible character. Type its line again."
    if key in elsewhere.model_fields:
        place = "at the top of the file" if location[1:] else "in a group under 'agents'"
        return f"unknown key {key!r} here. It belongs {place}."
    if here is AgentGroup and key in ("cpus", "mem", "disk", "ports"):
        return f"unknown key {key!r} here. It belongs in 'resources'."
    if meant := closest_match(key, here.model_fields):
        return f"unknown key {key!r}. Did you mean {meant!r}?"
    may_be_anchor = here is Spec and isinstance(value, dict)
    hint = " A key that holds an anchor starts with x-." if may_be_anchor else ""
    return f"unknown key {key!r}. The keys here are {', '.join(here.model_fields)}.{hint}"
