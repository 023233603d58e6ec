"""Finds a driver by its name, and loads only that one."""

import importlib

from meslab.drivers.base import Driver
from meslab.errors import InputError

_CLASSES = {"embedded": ("meslab.drivers.embedded.driver", "EmbeddedDriver")}


def driver_class(name: str) -> type[Driver]:
    if name not in _CLASSES:
        raise InputError(
            f"This release of meslab has no {name} driver.", f"Use one of: {', '.join(_CLASSES)}."
        )
    module, attribute = _CLASSES[name]
    found: type[Driver] = getattr(importlib.import_module(module), attribute)
    return found


def all_drivers() -> dict[str, type[Driver]]:
    return {name: driver_class(name) for name in _CLASSES}


def choose_automatically() -> tuple[str, str]:
    """The driver that `auto` stands for, and why."""
    return "embedded", "it needs neither Docker nor root, and is the only one in this release"
