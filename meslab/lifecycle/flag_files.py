"""Checks the files and the JSON in the flags of a new plan, and has the files reach their nodes."""

import json
import os
from collections.abc import Iterator
from functools import cache
from typing import Any

from meslab.base.errors import InputError, closest_match
from meslab.plan.flag_files import files_named_by, with_flag_files
from meslab.plan.model import Plan, PlannedNode
from meslab.plan.services import PUBLISHED_BASE, PUBLISHED_MARATHON
from meslab.spec.flag_values import JSON_FLAGS, is_inline_json
from meslab.spec.values import Warn

_MAX_BYTES = 1_000_000
_ENTITY_TYPES = ("SOME", "ANY", "NONE")
# The fields of the message ACLs, in Mesos's acls.proto.
_ACL_KEYS = """
    permissive access_mesos_logs access_sandboxes attach_containers_input attach_containers_output
    create_block_disks create_mount_disks create_volumes deactivate_agents destroy_block_disks
    destroy_mount_disks destroy_raw_disks destroy_volumes drain_agents get_endpoints
    get_maintenance_schedules get_maintenance_statuses get_quotas kill_nested_containers
    kill_standalone_containers launch_nested_container_sessions_as_user
    launch_nested_container_sessions_under_parent_with_user launch_nested_containers_as_user
    launch_nested_containers_under_parent_with_user launch_standalone_containers mark_agents_gone
    mark_resource_providers_gone modify_resource_provider_configs prune_images reactivate_agents
    register_agents register_frameworks remove_nested_containers remove_standalone_containers
    reserve_resources resize_volumes run_tasks set_log_level start_maintenances stop_maintenances
    teardown_frameworks unreserve_resources update_maintenance_schedules update_quotas
    update_weights view_containers view_executors view_flags view_frameworks
    view_resource_providers view_roles view_standalone_containers view_tasks
    wait_nested_containers wait_standalone_containers
"""


def with_checked_files(plan: Plan, warn: Warn) -> Plan:
    """Returns the plan with its nodes' files. Raises InputError if Mesos could not use one."""
    warn_once = cache(warn)  # the agents of a group have the same flags
    return Plan(tuple(_checked(node, bool(plan.agents), warn_once) for node in plan.nodes))


def _checked(node: PlannedNode, has_agents: bool, warn: Warn) -> PlannedNode:
    texts = {name: ("", text) for name, text in node.flags.items() if is_inline_json(name, text)}
    for name, path in files_named_by(node).items():
        subject = f"The {node.role}'s flag {name!r} names {path}"
        if os.path.exists(path) or not _has_custom_image(node):
            texts[name] = f" in {path}", _read(subject, path)
        else:
            warn(f"{subject}, which is not on this machine, and so must be in the node's image")
    for name, (where, text) in texts.items():
        subject = f"The {node.role}'s flag {name!r}{where}"
        if name in JSON_FLAGS:
            data = _json_object(subject, text)
            if name == "acls":
                for ignored in _ignored_in_acls(data):
                    warn(f"{subject} has {ignored}")
                if node.role == "master" and has_agents and "authorizers" not in node.flags:
                    _check_agents_may_register(subject, data)
        elif name == "whitelist" and ("\r" in text or text.startswith("\ufeff")):
            warn(
                f"{subject} has Windows line ends or a byte order mark, so its names will not match"
            )
    return with_flag_files(node, copied=texts)


def _has_custom_image(node: PlannedNode) -> bool:
    image = node.container and (node.container.image or node.container.base_image)
    return image not in (None, PUBLISHED_BASE, PUBLISHED_MARATHON)


def _read(subject: str, path: str) -> str:
    if not os.path.isfile(path):
        problem = "is not a regular file" if os.path.exists(path) else "does not exist"
        raise InputError(f"{subject}, which {problem}.", "Give the path of a file on this machine.")
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{subject}, which cannot be read: {error.strerror}.") from None
    if len(content) > _MAX_BYTES:
        raise InputError(f"{subject}, which is larger than the limit of 1 MB.")
    return content.decode(errors="replace")


def _json_object(subject: str, text: str) -> dict[str, Any]:
    if text.startswith("\ufeff") or "\0" in text:
        raise InputError(
            f"{subject} has a byte order mark or is not UTF-8, so Mesos cannot read it.",
            "Save the file as UTF-8 without a byte order mark.",
        )
    fix = "Correct the JSON, or give the flag a mapping in the spec."
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{subject} is not valid JSON: {error}.", fix) from None
    if not isinstance(data, dict):
        raise InputError(f"{subject} is not a JSON object, which starts with '{{'.", fix)
    return data


def _ignored_in_acls(acls: dict[str, Any]) -> Iterator[str]:
    """Describes each part that Mesos drops without a word, which changes who may do what."""
    known = _ACL_KEYS.split()
    for key, rules in acls.items():
        if key not in known:
            hint = f". Did you mean {meant!r}?" if (meant := closest_match(key, known)) else ""
            yield f"the unknown key {key!r}, which Mesos ignores{hint}"
        for rule in rules if isinstance(rules, list) else ():
            for entity in rule.values() if isinstance(rule, dict) else ():
                if isinstance(entity, dict) and entity.get("type", "SOME") not in _ENTITY_TYPES:
                    yield f"the type {entity['type']!r}, which Mesos ignores. Write ANY or NONE"


def _check_agents_may_register(subject: str, acls: dict[str, Any]) -> None:
    def admits(rule: Any) -> bool:
        match rule:
            case {"agents": {"type": "ANY"}, "principals": {"type": "ANY"} | {"values": [_, *_]}}:
                return True
        return False

    rules = acls.get("register_agents")
    admits_any = isinstance(rules, list) and any(map(admits, rules))
    if acls.get("permissive") in (False, "false") and not admits_any:
        raise InputError(
            f"{subject} is not permissive, and no rule in its register_agents lets an agent join.",
            'Add "register_agents": [{"principals": {"type": "ANY"}, "agents": {"type": "ANY"}}].',
        )
