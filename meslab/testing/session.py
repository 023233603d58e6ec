"""Holds the plugin's settings and session state. Every pytest run loads this module."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest


@dataclass(frozen=True)
class PluginSettings:
    driver: str | None
    spec: Path | None
    attach: str | None
    keep: bool
    strict: bool
    root: Path
    """pytest's root folder, from which relative paths in a marker start."""


def read_settings(config: pytest.Config) -> PluginSettings:
    """Reads each option from the command line, or else from the ini file."""

    def given(key: str) -> str | None:
        return config.getoption(f"meslab_{key}") or config.getini(f"meslab_{key}") or None

    # Tests may have changed the current folder by now.
    ini_folder = config.inipath.parent if config.inipath else config.rootpath
    start = config.invocation_params.dir if config.getoption("meslab_spec") else ini_folder
    spec = start / Path(text).expanduser() if (text := given("spec")) else None
    keep, strict = bool(given("keep")), bool(given("strict"))
    return PluginSettings(given("driver"), spec, given("attach"), keep, strict, config.rootpath)


class SessionState:
    """The test and the fixtures that pytest is setting up now."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.item: pytest.Item | None = None
        self.outer_fixtures: list[pytest.FixtureDef[Any]] = []
        """The fixtures that outlive a test and are being set up, the innermost last."""
        self.shared: tuple[pytest.FixtureDef[Any], Any] | None = None
        """The definition of `mesos_cluster`, and the request that last set it up."""
