"""Reads Mesos's CommandInfo, flags and durations."""

import json
from binascii import a2b_base64

from meslab.base.recordio import Json
from meslab.drivers.embedded.runtime import VARIABLES_IN_DATA

_SECONDS = {
    **{"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "secs": 1, "mins": 60},
    **{"hrs": 3600, "days": 86_400, "weeks": 604_800},
}


def flags(arguments: list[str]) -> dict[str, str]:
    return dict(argument.removeprefix("--").partition("=")[::2] for argument in arguments)


def seconds(duration: str) -> float:
    """Returns the seconds of a duration such as 1.5mins."""
    number = duration.rstrip("".join(_SECONDS))
    return float(number) * _SECONDS[duration.removeprefix(number)]


def program_and_arguments(command: Json) -> tuple[str, list[str]]:
    if command.get("shell", True):
        return "/bin/sh", ["sh", "-c", command["value"]]
    return command["value"], command.get("arguments") or [command["value"]]


def variables(environment: Json | None) -> dict[str, str]:
    """Returns an Environment's variables, less its secrets, which the agent passes separately."""
    listed = (environment or {}).get("variables", [])
    return {variable["name"]: variable["value"] for variable in listed if "value" in variable}


def variables_in_data(task: Json) -> dict[str, str]:
    labels = (each["key"] for each in task.get("labels", {}).get("labels", []))
    return dict(json.loads(a2b_base64(task["data"]))) if VARIABLES_IN_DATA in labels else {}
