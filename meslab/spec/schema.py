"""Builds the JSON Schema of meslab.yaml.

pydantic's own schema describes the normalized form. This one describes every form that users may
type, as an editor's YAML parser sees it.
"""

from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from meslab.base.recordio import Json
from meslab.spec.model import MAX_AGENTS, Spec

# What an editor shows for each key, by section.
_DESCRIPTIONS = {
    "Spec": {
        "version": "The format of this file: 1.",
        "name": "The cluster's name. Up to 48 letters, digits, '-', '_' and '.'.",
        "driver": "Where the nodes run.",
        "masters": "How many masters.",
        "marathon": "Whether to run Marathon. By default, wherever the driver has it.",
        "agents": "A number of agents, a group, or a list of groups.",
        "quick_faults": "Whether the master marks a silent agent unreachable within 5 s.",
        "ip_hostnames": "Whether each agent's host name in offers is its IP address.",
        "allowed_hosts": "Further names of the nodes, and as HOST:PORT, web pages to trust.",
        "auth": "Whether the cluster asks for a login, or a list of further principals.",
        "master_flags": "Mesos flags for the masters, without their dashes.",
        "marathon_flags": "Marathon's flags, without their dashes.",
        "images": "The container images that the cluster uses.",
        "mounts": "Your folders in tasks, each as SOURCE[:TARGET][:ro] or as a mapping.",
        "hosts": "Your hosts, for the ssh driver, each as [USER@]HOST[:PORT] or as a mapping.",
        "ec2": "The region, the instances and their time limit, for the ec2 driver.",
        "vm": "The virtual machine, for the vm driver.",
    },
    "AgentGroup": {
        "name": "The group's name. Its agents are NAME-1, NAME-2 and so on.",
        "count": "How many agents.",
        "gpus": "GPUs on each agent. By default 2, or the agent's part of the host's real GPUs.",
        "share": "How many tasks may share each GPU. Each GPU then has an agent of its own.",
        "share_limits": "Whether each slot is limited to its part of the GPU's memory and compute.",
        "gpu_mode": "What kind of GPUs. auto takes the best that the host allows.",
        "cards": "Whether the group may use the host's real GPUs.",
        "gpu_devices": "The real GPUs that the group's agents get, by index or UUID.",
        "resources": "For each agent: Mesos's text, as in cpus:4;mem:4G, a mapping or a list.",
        "attributes": "For each agent: Mesos's text, as in rack:r1, a mapping or a list.",
        "flags": "Mesos flags for each agent, without their dashes.",
        "discover": "A script that runs on each host, and prints resources and attributes as YAML.",
        "devices": "Devices that every task may open, such as /dev/fpga0.",
        "modules": "Isolator modules of your own.",
        "hosts": "The hosts that the group's agents take in turn, on the ssh driver.",
        "instance_type": "The type of the group's instances, on the ec2 driver.",
    },
    "Principal": {
        "principal": "The name with which a framework or a person logs in.",
        "secret": "The principal's secret, without ':'.",
    },
    "Module": {
        "library": "The path of the shared library.",
        "name": "The module's symbol in the library.",
        "parameters": "What Mesos passes to the module.",
    },
    "Images": {
        "base": "The image with Mesos, on which the node image is built.",
        "marathon": "Marathon's image.",
        "spark": "The image for Spark's driver and executors. By default Spark's driver runs in "
        "Marathon's, and meslab builds one for PySpark.",
    },
    "Mount": {
        "source": "The folder. A relative path starts from this file.",
        "target": "The folder's absolute path in a task. By default the same path.",
        "read_only": "Whether tasks may only read the folder.",
    },
    "Host": {
        "host": "A name, an alias from ~/.ssh/config, or an address.",
        "user": "The user to log in as. By default the same as for ssh.",
        "port": "The SSH port. By default the same as for ssh.",
        "key": "The path of the private key. By default the same as for ssh.",
        "address": "The IPv4 address at which the other hosts reach this host.",
        "name": "The host's name in groups and in messages.",
    },
    "Ec2": {
        "region": "A region, such as us-east-1.",
        "master_type": "The instance type of masters.",
        "agent_type": "The instance type of agents whose group names none.",
        "subnet": "The id of the subnet for the instances.",
        "spot": "Whether agents are spot instances.",
        "disk": "The size of each instance's disk, in GB or with a unit, as in 200G.",
        "image": "An image's id, or the path of an SSM parameter that holds one.",
        "user": "The user to log in as.",
        "ssh_from": "The addresses or ranges that may reach SSH. By default your own address.",
        "ttl": "When the instances stop themselves, as in 8h, 90m or 2d, or off.",
        "idle": "How long the instances run without a task or a job, as in 30m, or off.",
        "instance_profile": "The name or the ARN of an IAM instance profile for all instances.",
        "tags": "Further tags for all that meslab makes.",
    },
    "Vm": {
        "cpus": "How many processors.",
        "memory": "A size with its unit, as in 8G.",
        "disk": "A size with its unit, as in 60G.",
        "image": "The path or the URL of a disk image.",
    },
}


def schema() -> Json:
    sections: Json = {}
    _section(Spec, sections)
    top: Json = sections.pop("Spec") | {
        "type": ["object", "null"],
        "patternProperties": {"^x-": {}},
    }
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "meslab.yaml"}
    return head | top | {"definitions": sections}


def _text(pattern: str) -> Json:
    return {"type": "string", "pattern": rf"^\s*({pattern})\s*$"}


def _any_case(*words: str) -> Json:
    """Returns a schema for the words in any letter case. A schema's patterns take no flags."""
    letters = "|".join(words)
    return _text("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in letters))


_SCALAR = {"type": ["string", "number", "boolean"]}
_QUOTED_NUMBER = _text(r"[0-9]+(\.0*)?")
_SIZE = _text(r"[0-9.]+ *[mMgGtT][iI]?[bB]?")
_ENTRIES = {"type": ["string", "object", "array"]}
# By section and key: the forms that validators add to those of the key's type.
_EXTRA_FORMS: dict[tuple[str, str], list[Json]] = {
    ("Spec", "agents"): [{"type": "integer", "minimum": 0, "maximum": MAX_AGENTS}, _QUOTED_NUMBER],
    ("Ec2", "disk"): [_SIZE],
}
_ONLY_FORMS: dict[tuple[str, str], list[Json]] = {
    ("Spec", "version"): [{"const": 1}, _text(r"1(\.0*)?")],
    ("AgentGroup", "resources"): [_ENTRIES],
    ("AgentGroup", "attributes"): [_ENTRIES],
    ("Vm", "memory"): [_SIZE],
    ("Vm", "disk"): [_SIZE],
}
_SECTIONS_WITH_TEXT_FORM = ("Host", "Mount")


def _section(model: type[BaseModel], sections: Json) -> Json:
    name, hints = model.__name__, get_type_hints(model, include_extras=True)
    keys: Json = {}
    for key, field in model.model_fields.items():
        forms = _ONLY_FORMS.get((name, key)) or _forms(hints[key], sections)
        forms = [*forms, *_EXTRA_FORMS.get((name, key), [])]
        forms += [] if field.is_required() else [{"type": "null"}]
        keys[key] = {"description": _DESCRIPTIONS[name][key], "anyOf": forms}
        if field.default != "" and isinstance(field.default, str | int):
            keys[key]["default"] = field.default
    sections[name] = {"type": "object", "properties": keys, "additionalProperties": False}
    if required := [key for key, field in model.model_fields.items() if field.is_required()]:
        sections[name]["required"] = required
    return {"$ref": f"#/definitions/{name}"}


def _forms(hint: Any, sections: Json) -> list[Json]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        first, *others = _forms(arguments[0], sections)
        return [first | _bounds(arguments[1:]), *others]
    if origin is Literal:
        return [{"enum": list(arguments)}, _any_case(*arguments)]
    if origin is list:  # a lone item needs no brackets
        item = _forms(arguments[0], sections)
        return [{"type": "array", "items": {"anyOf": item}}, *item]
    if origin is dict:
        return [{"type": "object", "additionalProperties": {"not": {"type": "null"}}}]
    if origin:  # a union
        kinds = (each for each in arguments if each is not type(None))
        return [form for each in kinds for form in _forms(each, sections)]
    if hint is bool:
        return [{"type": "boolean"}, _any_case("true", "false", "yes", "no", "on", "off")]
    if hint is int:
        return [{"type": "integer"}, _QUOTED_NUMBER]
    if hint is str:
        return [_SCALAR]
    return [
        _section(hint, sections),
        *[{"type": "string"}] * (hint.__name__ in _SECTIONS_WITH_TEXT_FORM),
    ]


def _bounds(annotations: tuple[Any, ...]) -> Json:
    rules = [rule for each in annotations for rule in getattr(each, "metadata", ())]
    names = {"ge": "minimum", "le": "maximum"}
    return {names[k]: getattr(rule, k) for rule in rules for k in names if hasattr(rule, k)}
