"""Normalizes the forms in which resources, attributes and flags may be written."""

import json
import re
from typing import Any

from meslab.spec.attributes import format_attributes, parse_attributes
from meslab.spec.document import Unquoted
from meslab.spec.flag_values import as_mesos_reads
from meslab.spec.resources import format_resources, parse_resources
from meslab.spec.values import Warn

_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")
_BOOLEANS = dict.fromkeys(_TRUE, "true") | dict.fromkeys(_FALSE, "false")
_SPAN = re.compile(r"\d+ *- *\d+")


def resources_text(given: Any, warn: Warn) -> str:
    if isinstance(given, dict) and "type" not in given:
        given = [given]
    if isinstance(given, list):
        is_json = any(isinstance(item, dict) and "type" in item for item in given)
        given = json.dumps(given) if is_json else _join(given)
    if not isinstance(given, str):
        raise ValueError("give Mesos's text, such as cpus:4;mem:4096, or a mapping")
    return format_resources(parse_resources(given, warn))


def attributes_text(given: Any, warn: Warn) -> str:
    if isinstance(given, dict | list):
        items = [given] if isinstance(given, dict) else given
        given = _join(items)
        pairs = (pair for item in items if isinstance(item, dict) for pair in item.items())
        for name, value in pairs:
            truth = _BOOLEANS.get(value.lower()) if isinstance(value, Unquoted) else None
            if truth and truth != value.lower():
                warn(
                    f"'{name}:{value}': this stays the text {value}, which a constraint on {truth} "
                    f"does not match. Write {truth}, or put it in quotes"
                )
    if not isinstance(given, str):
        raise ValueError("give Mesos's text, such as rack:r1;hasGpu:true, or a mapping")
    attributes = parse_attributes(given, warn)
    if any(attribute.name == "gpu_mode" for attribute in attributes):
        raise ValueError("meslab sets the attribute gpu_mode itself. Use the key gpu_mode instead")
    return format_attributes(attributes)


def mesos_flags(given: Any) -> dict[str, str]:
    if not isinstance(given, dict):
        raise ValueError("give a mapping of Mesos flags, such as {gc_delay: 1days}")
    flags = {}
    for key, value in given.items():
        name, text = _flag(str(key).lstrip("-"), value)
        if name in flags:
            raise ValueError(f"the flag {name!r} is given twice")
        flags[name] = text
    return flags


def _flag(name: str, value: Any) -> tuple[str, str]:
    if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.A):
        raise ValueError(f"{name!r} is not the name of a flag. Write name: value")
    if value is None:
        raise ValueError(f"the flag {name!r} has no value. For a switch, write {name}: true")
    if isinstance(value, Unquoted):
        value = _BOOLEANS.get(value.lower(), value)
    value = as_mesos_reads(name.lower().replace("-", "_"), value)
    if value and isinstance(value, list) and all(isinstance(each, str | int) for each in value):
        value = ",".join(map(str, value))
    text = str(value) if isinstance(value, str) else json.dumps(value)
    if "\0" in text:
        raise ValueError(f"the flag {name!r} holds a NUL character")
    if name.startswith("no-") and text in ("true", "false"):
        name, text = name.removeprefix("no-"), json.dumps(text == "false")
    return name.lower().replace("-", "_"), text


def _join(items: list[Any]) -> str:
    """Returns Mesos's text for a list of mappings and of entries that are text already."""
    entries = []
    for item in items:
        if item is None:
            raise ValueError("an item of the list is empty")
        if not isinstance(item, dict):
            entries.append(str(item))
            continue
        for name, value in item.items():
            if value is None:
                raise ValueError(f"{name!r} has no value. Write name: value, with the space")
            text = _value_text(str(name), value)
            if re.search(r"[:;\n]", str(name)) or re.search(r"[;\n]", text):
                raise ValueError(f"Mesos would cut {f'{name}:{text}'!r} in two at its separator")
            entries.append(f"{name}:{text}")
    return ";".join(entries)


def _value_text(name: str, value: Any) -> str:
    if isinstance(value, bool | Unquoted) and str(value).lower() in ("true", "false"):
        return str(value).lower()
    is_ports = name.partition("(")[0] == "ports"
    if is_ports and re.fullmatch(r"\d+( *- *\d+)?", str(value)):
        value = [value]
    if not isinstance(value, list | tuple | set | dict):
        return str(value).strip()
    if None in value:
        raise ValueError(f"{name!r} has an empty item")
    # YAML reads {f0, f1} as a mapping without values, and [9000-9100] as a list.
    if isinstance(value, dict) and any(each is not None for each in value.values()):
        raise ValueError(f"{name!r} must be a number, a string or a list, not a mapping")
    items = [str(item) for item in (sorted(value) if isinstance(value, set) else value)]
    if any(re.search(r"[][{},]", item) for item in items):
        raise ValueError(f"the items of {name!r} cannot hold commas or brackets")
    if is_ports:
        items = [f"{item}-{item}" if item.isdigit() else item for item in items]
    elif isinstance(value, dict | set) or not all(map(_SPAN.fullmatch, items)):
        return "{" + ",".join(items) + "}"
    return "[" + ",".join(items) + "]"
