"""Finds out, before anything is built or started, whether an engine can run a cluster."""

import re

from meslab.base.errors import DriverDownError
from meslab.drivers.engine.capabilities import grants_root
from meslab.drivers.engine.connection import Engine

_OLDEST = {"Docker": (20, 10), "Podman": (5, 0)}


def check_engine(engine: Engine) -> None:
    """Raises DriverDownError if no cluster would start on the engine, so that `auto` passes it."""
    if engine.info["OSType"] != "linux":
        raise DriverDownError(
            "The Docker engine runs Windows containers.", "Switch to Linux containers."
        )
    if problem := too_old(engine.info.get("ServerVersion", ""), engine.is_podman):
        raise DriverDownError(problem, "Upgrade the engine.")
    if grants_root(engine) and engine.info.get("MemoryLimit") is False:
        raise DriverDownError(
            "The engine's host lacks the memory controller of cgroups, which agents need.",
            "Add `cgroup_enable=memory` to that host's kernel command line, and reboot the host.",
        )
    if engine.is_podman and not engine.podman_host["networkBackendInfo"].get("dns", {}).get("path"):
        raise DriverDownError(
            "Podman has no DNS server for its networks, so nodes could not find each other.",
            "Install aardvark-dns on Podman's host.",
        )


def too_old(version: str, is_podman: bool) -> str | None:
    """Returns a sentence if meslab needs a later version of Docker or Podman."""
    name = "Podman" if is_podman else "Docker"
    numbers, oldest = tuple(map(int, re.findall(r"\d+", version)[:2])), _OLDEST[name]
    if len(numbers) < 2 or numbers >= oldest:  # a build from source may call itself "dev"
        return None
    return f"The engine is {name} {version}, and meslab needs {oldest[0]}.{oldest[1]} or later."
