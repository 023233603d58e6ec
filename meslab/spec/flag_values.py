"""Knows which flags take JSON or name a file. The tables follow Mesos's flags.hpp."""

import os
from pathlib import Path
from typing import Any

from meslab.base.files import absolute
from meslab.spec.document import Unquoted

FILE_SCHEME = "file://"
CREDENTIAL_FLAGS = ("credential", "credentials", "http_credentials")
SECRET_JSON_FLAGS = (*CREDENTIAL_FLAGS, "docker_config", "executor_environment_variables")
MARATHON_SECRET_FLAG = "mesos_authentication_secret"
PATH_FLAGS = (
    *(*CREDENTIAL_FLAGS, "whitelist", "jwt_secret_key", "executor_secret_key"),
    *("mesos_authentication_secret_file", "ssl_keystore_path", "ssl_truststore_path"),  # Marathon's
)
"""The flags whose value is a path. For any other flag, Mesos reads the value from a file:// URI."""
JSON_FLAGS = (
    *(*CREDENTIAL_FLAGS, "acls", "agent_features", "allowed_devices", "bounding_capabilities"),
    *("default_container_dns", "default_container_info", "docker_config", "domain"),
    *("effective_capabilities", "executor_environment_variables", "firewall_rules"),
    *("image_gc_config", "modules", "rate_limits"),
)
"""The flags that take a JSON object, or the plain path of a file with one."""

_BOOLEAN_KEYS = ("permissive", "read", "write", "mknod", "cached", "privileged", "force_pull_image")
_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


def is_inline_json(name: str, value: str) -> bool:
    return name in JSON_FLAGS and value.lstrip().startswith(("{", "["))


def named_file(name: str, value: str) -> str | None:
    """Returns the path of the file that a flag names, or None if it names no file."""
    if value.startswith(FILE_SCHEME):
        return value.removeprefix(FILE_SCHEME)
    takes_path = name in PATH_FLAGS or name in JSON_FLAGS
    return (
        value if takes_path and value not in ("", "*") and not is_inline_json(name, value) else None
    )


def with_absolute_paths(flags: dict[str, str], folder: Path) -> dict[str, str]:
    """Returns the flags, with each relative path made absolute from `folder`."""
    resolved = dict(flags)
    for name, value in flags.items():
        if (path := named_file(name, value)) and not os.path.isabs(path):
            resolved[name] = file_flag_value(name, absolute(path, folder))
    return resolved


def file_flag_value(name: str, path: str) -> str:
    """Returns the value with which the flag names a file."""
    return path if name in PATH_FLAGS else FILE_SCHEME + path


def as_mesos_reads(name: str, value: Any) -> Any:
    """Returns a flag's value from YAML or Python in Mesos's form. Raises ValueError."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if name not in JSON_FLAGS or not isinstance(value, dict | list):
        return value
    if name in CREDENTIAL_FLAGS:
        return _credentials(name, value)
    if isinstance(value, list):
        raise ValueError(f"the flag {name!r} takes a mapping or a file, not a list")
    return value if name == "executor_environment_variables" else _with_booleans(value)


def _credentials(name: str, value: Any) -> Any:
    """Checks the keys, since Mesos ignores unknown keys, and would then admit nobody."""
    if name != "credential" and isinstance(value, list):
        value = {"credentials": value}
    entries = [value] if name == "credential" else value.get("credentials")
    if not isinstance(entries, list) or not all(map(_is_credential, entries)):
        form = "{principal: NAME, secret: TEXT}"
        form = form if name == "credential" else f"a list of {form}"
        raise ValueError(f"the flag {name!r} takes {form}, whose values are strings, or a file")
    return value


def _is_credential(entry: Any) -> bool:
    return (
        isinstance(entry, dict)
        and entry.keys() - {"secret"} == {"principal"}
        and all(isinstance(each, str) for each in entry.values())
    )


def _with_booleans(value: Any, key: str = "") -> Any:
    """Respells YAML's `no` and `False` as Mesos does. Elsewhere, such a word may be a name."""
    if isinstance(value, dict):
        return {name: _with_booleans(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_booleans(each) for each in value]
    if key in _BOOLEAN_KEYS and isinstance(value, Unquoted):
        return _BOOLEANS.get(value.lower(), value.lower())
    return value
