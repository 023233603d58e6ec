"""Gets an image out of an engine: as `docker save` does, or flattened into one layer."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from docker.errors import APIError
from docker.utils import version_gte

from meslab.base.recordio import Json
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.pull import foreign_platform

LAYER_FILE = "flattened.tar"
_CHUNK_SIZE = 1 << 20


def platform_to_save(engine: Engine, image: Json) -> str | None:
    """Returns the platform that `docker save` needs to be given for an image, if any.

    Without it, the containerd store of Docker 28 looks only for the engine's own platform.
    """
    return foreign_platform(engine, image) if version_gte(engine.api.api_version, "1.48") else None


def saved(engine: Engine, image: Json) -> Iterator[bytes]:
    """Yields the archive that `docker save` writes."""
    api, query = engine.api, {}
    if platform := platform_to_save(engine, image):  # which docker-py's get_image cannot pass
        parts = zip(("os", "architecture", "variant"), platform.split("/"), strict=False)
        query["platform"] = json.dumps(dict(parts))
    url = api._url("/images/{0}/get", image["Id"])
    yield from api._stream_raw_result(api._get(url, params=query, stream=True), _CHUNK_SIZE, False)


@dataclass
class Flattened:
    """An image as one layer. Read all of `layer` before calling `index_files`."""

    image: Json
    chunks: Iterator[bytes]
    _digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)

    def layer(self) -> Iterator[bytes]:
        for chunk in self.chunks:
            self._digest.update(chunk)
            yield chunk

    def index_files(self) -> dict[str, bytes]:
        """Returns the files that `docker save` would write beside the layer, LAYER_FILE."""
        settings = {
            "os": "linux",
            "architecture": self.image["Architecture"],
            "config": self.image.get("Config") or {},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{self._digest.hexdigest()}"]},
        }
        config = json.dumps(settings).encode()
        name = f"{hashlib.sha256(config).hexdigest()}.json"
        manifest = [{"Config": name, "RepoTags": None, "Layers": [LAYER_FILE]}]
        return {name: config, "manifest.json": json.dumps(manifest).encode()}


@contextmanager
def flattened(engine: Engine, image: Json, labels: Mapping[str, str]) -> Iterator[Flattened]:
    """Reads an image's files from a container that never starts.

    The containerd store fetches no layer that it has unpacked already for another image, and then
    leaves it out of `docker save` without a word (https://github.com/moby/moby/issues/49473).
    """
    api = engine.api
    container = api.create_container(
        image["Id"],
        entrypoint=["none"],
        labels=dict(labels),
        platform=foreign_platform(engine, image),
        host_config=api.create_host_config(network_mode="none"),
    )
    try:
        yield Flattened(image, api.export(container, _CHUNK_SIZE))
    finally:
        with suppress(APIError):
            api.remove_container(container, force=True, v=True)
