"""Finds and removes the node images that other releases of meslab have built on an engine."""

import re
from collections.abc import Collection
from contextlib import suppress

from docker.errors import APIError

from meslab.base.recordio import Json
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.node_image import node_image_name
from meslab.plan.model import Plan
from meslab.spec.names import image_spellings


def old_node_images(engine: Engine, plan: Plan) -> dict[str, int]:
    """Returns, by name, the bytes that each old node image without a container adds to its base."""
    images = engine.api.images()
    tags = {tag for image in images for tag in image["RepoTags"] or []}
    tags |= set(map(_short_name, tags))
    bases = {each for tag in tags for each in image_spellings(tag)}
    bases |= {str(node.container.base_image) for node in plan.nodes if node.container}
    current = set(map(node_image_name, bases))
    used = {container["ImageID"] for container in engine.api.containers(all=True)}
    found: dict[str, int] = {}
    for image in images:
        names = set(map(_short_name, image["RepoTags"] or []))
        is_ours = names and all(re.fullmatch(r"meslab-node:[0-9a-f]{16}", name) for name in names)
        if is_ours and image["Id"] not in used and not names & current:
            found |= dict.fromkeys(names, 0) | {min(names): _own_size(engine, image)}
    return found


def remove_node_images(engine: Engine, names: Collection[str]) -> None:
    for name in names:
        with suppress(APIError):  # a container has been made from it meanwhile
            engine.api.remove_image(name)


def _short_name(name: str) -> str:
    """Returns an image's name without the default registry, which Podman puts before it."""
    return name.removeprefix("docker.io/library/").removeprefix("docker.io/")


def _own_size(engine: Engine, image: Json) -> int:
    """Returns the bytes that the image adds to the nearest tagged image that it is built on."""
    size = 0
    for step in engine.api.history(image["Id"]):  # the newest first
        if set(step["Tags"] or []) - set(image["RepoTags"]):
            break
        size += step["Size"]
    return size
