"""Compares two specs."""

import json
import re
from collections.abc import Iterator
from typing import Any

from meslab.spec.flag_values import MARATHON_SECRET_FLAG, SECRET_JSON_FLAGS
from meslab.spec.model import Spec

# Every `up` applies these keys again, and they do not change the nodes.
_REAPPLIED_KEYS = re.compile(r"(ec2\.(ttl|idle|ssh_from|tags|instance_profile)|images\.spark)\b")
_SECRET_FLAGS = "|".join([*SECRET_JSON_FLAGS, MARATHON_SECRET_FLAG])
_SECRET_KEYS = re.compile(rf"auth\[\d+]\.secret|.*flags\.({_SECRET_FLAGS})")


def why_not_in_place(old: Spec, new: Spec) -> str | None:
    """Returns why a cluster cannot go from one filled-in spec to the other, or None if it can."""
    if old.driver != new.driver:
        return "A cluster cannot move to another driver."
    if old.masters != new.masters:
        return "The number of masters cannot change, since their registry depends on it."
    if bool(old.auth) != bool(new.auth):
        return "`auth` cannot be turned on or off, since a framework cannot change its principal."
    if old.driver != "ssh":
        return None
    if _hosts_of_masters(old) != _hosts_of_masters(new):
        return "The masters run on the first hosts, and cannot move to others."
    before = {host.label: host for host in old.hosts}
    for host in new.hosts:
        if before.get(host.label, host) != host:
            return f"The entry of the host {host.label} cannot change while the cluster is on it."
    return None


def _hosts_of_masters(spec: Spec) -> list[str]:
    return [spec.hosts[index % len(spec.hosts)].label for index in range(spec.masters)]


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
