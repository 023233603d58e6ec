"""Gets Marathon's image, and finds out whether this engine can run it."""

import os

from meslab.base.errors import MeslabError, check_input
from meslab.base.reporter import Reporter
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.oneshot_container import run_once
from meslab.drivers.engine.pull import find_image, find_or_pull, foreign_platform
from meslab.plan.services import PUBLISHED_MARATHON, platform_of
from meslab.spec.names import check_image

_PULL_FIX = (
    "Copy the image with `docker save` and `docker load`, name another image with "
    "'images: {marathon: IMAGE}' in the spec, or use --no-marathon."
)


def default_marathon() -> str:
    variable = "MESLAB_MARATHON_IMAGE"
    return check_input(check_image, os.environ.get(variable) or PUBLISHED_MARATHON, variable)


def ensure_marathon(engine: Engine, name: str, labels: dict[str, str], reporter: Reporter) -> None:
    image = find_or_pull(engine, name, reporter, _PULL_FIX, platform_of(name))
    if not (platform := foreign_platform(engine, image)):
        return
    if run_once(engine, name, "echo emulated", labels, platform=platform).strip() != "emulated":
        raise MeslabError(
            f"{name} is for {platform}, which this {engine.architecture} engine does not emulate.",
            _emulation_advice(engine),
        )


def describe_emulation(engine: Engine, name: str) -> str | None:
    """Returns sentences on how the image is emulated and what to try, or None if it is not."""
    image = find_image(engine, name)
    if not (platform := image and foreign_platform(engine, image)):
        return None
    advice = (
        engine.product.emulate
        if engine.product
        else "Another emulator, or a later qemu-user-static on the engine's host, may run it."
    )
    return f"{name} is for {platform}, which this {engine.architecture} engine emulates. {advice}"


def _emulation_advice(engine: Engine) -> str:
    if engine.product:
        return engine.product.emulate
    return "Install qemu-user-static and binfmt-support on the engine's host."
