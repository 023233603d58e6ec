"""Compares two specs."""

import json
import re
from collections.abc import Iterator
from typing import Any

from meslab.spec.flag_values import MARATHON_SECRET_FLAG, SECRET_JSON_FLAGS
from meslab.spec.model import Spec

# Every `up` applies these keys again, and they do not change the nodes.
_REAPPLIED_KEYS = re.compile(r"(ec2\.(ttl|ssh_from)|images\.spark)\b")
_SECRET_FLAGS = "|".join([*SECRET_JSON_FLAGS, MARATHON_SECRET_FLAG])
_SECRET_KEYS = re.compile(rf"auth\[\d+]\.secret|.*flags\.({_SECRET_FLAGS})")
_NODE_FLAG_KEYS = re.compile(
    r"(agents\[\d+]\.(resources|attributes|flags|gpus|discover|devices|modules)"
    r"|\w+_flags|quick_faults|ip_hostnames|allowed_hosts)\b"
)


def only_flags_changed(changes: list[str]) -> bool:
    """Returns whether the changes keep the same nodes on the same hosts."""
    return all(map(_NODE_FLAG_KEYS.match, changes))


def differences(old: Spec, new: Spec) -> list[str]:
    """Returns a line for each changed key, such as `agents[0].gpus: 2 -> 4`."""
    before, after = (dict(_leaves(each.to_dict(other_drivers=False), "")) for each in (old, new))
    return [
        f"{key}: {before.get(key, '(not set)')} -> {after.get(key, '(not set)')}"
        if not _SECRET_KEYS.fullmatch(key)
        else f"{key} differs"
        for key in before | after
        if _comparable(key, before.get(key)) != _comparable(key, after.get(key))
        and not _REAPPLIED_KEYS.match(key)
    ]


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _leaves(child, f"{path}.{key}".lstrip("."))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from _leaves(child, f"{path}[{index}]")
    elif value != "":
        yield path, value if isinstance(value, str) else json.dumps(value)


def _comparable(key: str, text: str | None) -> object:
    if text and key.endswith((".resources", ".attributes")):
        return sorted(text.split(";"))
    return text
