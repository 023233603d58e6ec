"""Builds the node image from compose/, once for each version of its files and base image."""

import hashlib
import os
from functools import cache
from pathlib import Path

from meslab.base import home
from meslab.base.errors import MeslabError, check_input
from meslab.base.files import locked
from meslab.base.reporter import Reporter
from meslab.drivers.engine.build import build_image
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.pull import find_image, find_or_pull, foreign_platform
from meslab.plan.services import PUBLISHED_BASE
from meslab.spec.names import check_image

_PULL_FIX = (
    "Check the engine's network and proxy, or copy the image with `docker save` and `docker load`. "
    "'images: {base: IMAGE}' in the spec names another image with Mesos in it, "
    "and `--driver embedded` needs no image."
)


def default_base() -> str:
    variable = "MESLAB_BASE_IMAGE"
    return check_input(check_image, os.environ.get(variable) or PUBLISHED_BASE, variable)


def compose_folder() -> Path:
    """Returns compose/, which is inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent.parent
    return package / "compose" if (package / "compose").is_dir() else package.with_name("compose")


@cache
def build_files() -> dict[str, bytes]:
    folder = compose_folder()
    paths = folder / "Dockerfile", *folder.glob("scripts/*"), *folder.glob("src/*")
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(paths)}


def node_image_name(base: str) -> str:
    return f"meslab-node:{hashlib.sha256(repr((base, build_files())).encode()).hexdigest()[:16]}"


def has_node_image(engine: Engine, base: str) -> bool:
    """Returns whether the node image exists, and its base has not been rebuilt since."""
    node, base_image = find_image(engine, node_image_name(base)), find_image(engine, base)
    layers = base_image["RootFS"]["Layers"] if base_image else []
    return node is not None and node["RootFS"]["Layers"][: len(layers)] == layers


def ensure_node_image(engine: Engine, base: str, reporter: Reporter) -> None:
    if has_node_image(engine, base):
        return
    with locked(home.cache_folder() / "node-image.lock", reporter, "building the node image"):
        if not has_node_image(engine, base):
            image = find_or_pull(engine, base, reporter, _PULL_FIX)
            _build(engine, base, foreign_platform(engine, image), reporter)
            engine.api.prune_images({"dangling": True, "label": "meslab.stage=tools"})


def _build(engine: Engine, base: str, platform: str | None, reporter: Reporter) -> None:
    with reporter.activity(f"Building the node image on {base}. This happens once.") as show:
        options = {"tag": node_image_name(base), "buildargs": {"BASE": base}, "platform": platform}
        failure = build_image(engine, build_files(), show, **options)
    if failure is not None:
        raise MeslabError(
            f"The node image does not build on {base}:\n{failure}",
            "A base image needs Mesos's programs on its PATH, and either gcc or an apt-get "
            "that reaches its packages.",
        )
