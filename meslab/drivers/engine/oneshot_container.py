"""Runs a script in a container that is removed afterwards."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from docker.errors import APIError
from docker.types import Mount

from meslab.base.errors import InputError
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.node_image import node_image_name
from meslab.drivers.scripts import ScriptOutcome, parse_outcome, wrap_script
from meslab.plan.container import NO_CARDS

_MAX_SCRIPT_SIZE = 65_536
"""The script is passed as an argument, and Linux limits the size of those."""


def run_once(
    engine: Engine,
    image: str,
    script: str,
    labels: Mapping[str, str],
    environment: Mapping[str, str] = NO_CARDS,
    platform: str | None = None,
    **host_options: Any,
) -> str:
    """Runs a shell script. Returns its output, or the engine's reason for not running it."""
    api, container = engine.api, None
    host_config = api.create_host_config(
        security_opt=["label=disable"],
        log_config={"type": "json-file"},
        **{"network_mode": "none"} | host_options,
    )
    try:
        container = api.create_container(
            image,
            entrypoint=["/bin/sh", "-c", script],
            environment=dict(environment),
            labels=dict(labels),
            platform=platform,
            host_config=host_config,
        )
        api.start(container)
        api.wait(container, timeout=api.timeout)
        return str(api.logs(container).decode(errors="replace"))
    except APIError as error:
        return str(error.explanation)
    finally:
        if container:
            with suppress(APIError):
                api.remove_container(container, force=True, v=True)


def run_script_in_container(
    engine: Engine, base: str, labels: Mapping[str, str], script: bytes
) -> ScriptOutcome:
    """Runs a user's script, which sees the host's /sys and /dev but cannot open a device."""
    if len(script) > _MAX_SCRIPT_SIZE:
        raise InputError("discover: on this engine, a script may have 64 KB at most.")
    devices = Mount("/dev", "/dev", type="bind", read_only=True)
    output = run_once(engine, node_image_name(base), wrap_script(script), labels, mounts=[devices])
    return parse_outcome(output)
