"""Checks the names in a spec, and finds the cluster that a command means."""

import os
import re
from pathlib import Path

from meslab.base.errors import InputError, check_input

DEFAULT_NAME = "default"
DEFAULT_FILE = "meslab.yaml"
NAME_VARIABLE = "MESLAB_NAME"


def check_name(name: str) -> str:
    """Returns the name if it is safe as a folder and in a host name, or raises ValueError."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,47}", name):
        raise ValueError(
            f"{name!r} is not a valid name. Use up to 48 letters, digits, '-', '_' and '.', "
            "starting with a letter or digit"
        )
    return str(name)


def check_image(name: str) -> str:
    """Returns the image name if it roughly matches Docker's grammar, since it becomes a path."""
    part = r"[A-Za-z0-9][\w.-]*"
    if len(name) > 255 or not re.fullmatch(
        rf"({part}:\d+/)?{part}(/{part})*(:\w[\w.-]*)?(@sha256:[0-9a-f]{{64}})?", name, re.A
    ):
        raise ValueError(f"{name!r} is not the name of an image, such as python:3.12")
    return str(name)


def full_image_name(name: str) -> str:
    """Returns the name with the tag `latest` if it has neither a tag nor a digest."""
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def image_spellings(name: str) -> list[str]:
    """Returns the full name and, if its tag is `latest`, also the name without that tag.

    Docker takes both for one image, but Mesos looks for exactly the name that a task gives.
    """
    full = full_image_name(name)
    return [full, full.removesuffix(":latest")] if full.endswith(":latest") else [full]


def check_allowed_host(entry: str) -> str:
    """Returns an entry of allowed_hosts in lower case, or raises ValueError."""
    found = re.fullmatch(r"((?:\*\.)?[\w-]+(?:\.[\w-]+)*)\.?(?::([1-9]\d{0,4}))?", entry, re.A)
    if not found or len(found[1]) > 253 or int(found[2] or 0) > 65_535:
        raise ValueError(
            f"{entry!r} is not a host name, such as mesos.example.com or *.example.com, "
            "nor a web page's HOST:PORT, such as localhost:3000"
        )
    return found[1].lower() + (f":{found[2]}" if found[2] else "")


def spec_file(given: Path | None) -> Path | None:
    """Returns the given file, or else meslab.yaml if the current folder has that file."""
    return given or (Path(DEFAULT_FILE) if Path(DEFAULT_FILE).exists() else None)


def chosen_name(given: str | None) -> str | None:
    """Returns the given name, or else the name in the environment, as `meslab with` sets it."""
    if given is None and (name := os.environ.get(NAME_VARIABLE)):
        return check_input(check_name, name, NAME_VARIABLE)
    return given


def current_name(given: str | None) -> str:
    """Returns the given name, or else the name of the cluster that `up` would start."""
    if (name := chosen_name(given)) is not None:
        return name
    return name_in(file) if (file := spec_file(None)) else DEFAULT_NAME


def name_in(file: Path) -> str:
    """Returns the name of the cluster that a spec file describes."""
    from meslab.spec.yaml_reader import read_document

    try:
        data = read_document(file).data
    except InputError as error:
        raise InputError(error.cause, "Fix the file, or choose a cluster with --name.") from None
    return str(data.get("name") or DEFAULT_NAME) if isinstance(data, dict) else DEFAULT_NAME
