"""Puts images where the agents look for them: archives in the volume that they share."""

import hashlib
import io
import json
import secrets
import tarfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from docker.errors import APIError

from meslab.base.errors import InputError, MeslabError, check_input
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.clients.endpoint import Endpoint
from meslab.drivers.engine import export
from meslab.drivers.engine.archives import add_file, archive_of
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.labels import CLUSTER, HOME
from meslab.drivers.engine.pull import find_image, find_or_pull
from meslab.drivers.engine.streams import output_of, write_file
from meslab.plan.container import IMAGES_FOLDER, SHARED_FOLDER
from meslab.plan.model import Plan, PlannedNode
from meslab.spec.names import check_image, full_image_name, image_spellings

_STAGING = f"{SHARED_FOLDER}/staging"
_PULL_FIX = "Check the image's name and `docker login`, or load the image with `docker load`."
_UNPACK_TIMEOUT = 3600.0
_ABSENT = "absent"
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NVIDIA_LIBRARIES = "/usr/local/nvidia/lib64"
_EMPTY_ARCHIVE = bytes(tarfile.RECORDSIZE)
# NAME.id is written last, when no agent has an older NAME.tar. It has the engine's id of that
# name, and the digest of what was loaded.
_PACK = """
mkdir -p "${2%/*}"; [ ! -e "$2.tar" ] || { echo replaced; rm -f "$2.id"; }
tar -cf "$1.tar" -C "$1" .; mv "$1.tar" "$2.tar"
[ -z "${3:-}" ] || ln -sf "$2.tar" "$3.tar"
"""
# The containerd store keeps a layer as its registry compressed it. Mesos's tar and an agent's
# Docker engine may not read zstd, whose files begin with these bytes.
_CHECK_FILES = """
cd "$1"; shift
for file; do
  [ -f "$file" ] || { echo "lacks some of its layers"; exit; }
  [ "$(od -An -N4 -tx1 <"$file")" = " 28 b5 2f fd" ] || continue
  command -v zstd >/dev/null || { echo "has zstd layers, and the node image has no zstd"; exit; }
  zstd -dc <"$file" >unpacked; mv unpacked "./$file"
done
"""
_BY_NAME = "Give meslab the image's name instead, with the image on your engine or in a registry."


class _UnusableArchiveError(InputError):
    """An archive does not have an image in a form that agents can unpack."""


class ImageLoader:
    def __init__(
        self, engine: Engine, container: str, agents: Sequence[Endpoint], reporter: Reporter
    ) -> None:
        # `container` belongs to any running agent. `agents` comes from `caching_agents`.
        # An agent's Docker engine notices a new image by itself.
        self._engine, self._container = engine, container
        self._agents, self._reporter = agents, reporter
        self._run = partial(output_of, engine, container)

    def loaded_id(self, name: str) -> str:
        return self._read_id_file(name)[0]

    def load_by_name(
        self,
        name: str,
        source: Engine | None = None,
        copy: Callable[[Json, str], None] | None = None,
    ) -> dict[str, str]:
        """Loads an image from `source`, by default the agents' engine, and returns its digest.

        An image is loaded again only if the source has a new one of that name. `copy(image, path)`
        unpacks an image in the container, if that can be done without going through this machine.
        """
        source, (loaded, digest) = source or self._engine, self._read_id_file(name)
        if not loaded or _id_on(source, name) not in (loaded, _ABSENT):
            image = find_or_pull(source, name, self._reporter, _PULL_FIX)
            if copy:
                fill = partial(copy, image, _STAGING)
            else:
                fill = partial(self._send, name, export.saved(source, image), image["Size"])
            try:
                digest = self._load(name, image, fill)
            except _UnusableArchiveError:
                digest = self._load(name, image, partial(self._send_flat, name, source, image))
        return {name: digest}

    def _load(self, name: str, image: Json, fill: Callable[[], None]) -> str:
        with self._staged(name, fill) as [entry, *_]:
            return self._publish(name, entry, image["Id"])

    def load_archive(self, path: Path) -> dict[str, str]:
        with path.open("rb") as file:
            chunks = iter(partial(file.read, 1 << 20), b"")
            fill = partial(self._send, path.name, chunks, path.stat().st_size)
            with self._staged(path.name, fill) as entries:
                named = {name: entry for entry in entries for name in entry["RepoTags"] or []}
                if not named:
                    fix = "Give `docker save` a name, not an id."
                    raise InputError(f"The images in {path} have no names.", fix)
                return {
                    name: self._publish(name, entry, _id_on(self._engine, name))
                    for name, entry in named.items()
                }

    def _read_id_file(self, name: str) -> tuple[str, str]:
        text = self._run('[ ! -e "$1.id" ] || cat "$1.id"', _path(name)).decode()
        return text.partition(" ")[::2]

    def _send(self, what: str, chunks: Iterable[bytes], size: int) -> None:
        with self._reporter.transfer(f"Loading {what}", size) as advance:
            self._engine.api.put_archive(self._container, _STAGING, _counted(chunks, advance))

    def _send_flat(self, what: str, source: Engine, image: Json) -> None:
        # With the cluster's labels, `down` removes what an interrupted load has left.
        ours = self._engine.api.inspect_container(self._container)["Config"]["Labels"]
        labels = {key: ours[key] for key in (HOME, CLUSTER)} if source is self._engine else {}
        with (
            export.flattened(source, image, labels) as flat,
            self._reporter.transfer(f"Loading {what} as one layer", image["Size"]) as advance,
        ):
            path = f"{_STAGING}/{export.LAYER_FILE}"
            write_file(self._engine, self._container, path, _counted(flat.layer(), advance))
        self._engine.api.put_archive(self._container, _STAGING, archive_of(flat.index_files()))

    @contextmanager
    def _staged(self, what: str, fill: Callable[[], None]) -> Iterator[list[Json]]:
        """Unpacks an archive with `fill`, and yields its manifest. No local file is written."""
        self._run('rm -rf "$1" "$1.tar"; mkdir "$1"', _STAGING)
        try:
            fill()
            manifest = self._run('[ ! -e "$1" ] || cat "$1"', f"{_STAGING}/manifest.json")
            if not (entries := json.loads(manifest or "null")):
                raise _UnusableArchiveError(f"{what} is not an archive from `docker save`.")
            files = {path for entry in entries for path in (entry["Config"], *entry["Layers"])}
            if problem := self._run(_CHECK_FILES, _STAGING, *files).decode().strip():
                raise _UnusableArchiveError(f"{what} {problem}.", _BY_NAME)
            yield entries
        except APIError as error:
            raise MeslabError(f"Cannot load {what}: {error.explanation}") from error
        finally:
            with suppress(MeslabError, OSError):
                self._run('rm -rf "$1" "$1.tar"', _STAGING)

    def _publish(self, name: str, entry: Json, image_id: str) -> str:
        config = json.loads(self._run('cat "$1"', f"{_STAGING}/{entry['Config']}"))
        digest = str(entry["Config"]).removesuffix(".json")[-64:]
        layout = _legacy_layout(name, entry["Layers"], config)
        self._engine.api.put_archive(self._container, _STAGING, layout)
        paths = [f"{IMAGES_FOLDER}/{each}" for each in image_spellings(name)]
        if self._run(_PACK, _STAGING, _path(name), *paths[1:]):
            for agent in self._agents:
                with closing(agent):
                    for spelling in image_spellings(name):
                        _refresh_cache(agent, spelling)
        self._run('printf %s "$2" > "$1.id"', _path(name), f"{image_id} {digest}")
        return digest


def agents_to_load(plan: Plan, alive: Collection[str]) -> tuple[PlannedNode, ...]:
    """Returns the running agents on which a task of either containerizer can have an image."""
    for_mesos = plan.agents_for_images
    capable = [node for node in plan.agents if node in for_mesos or node.runs_docker_tasks]
    if not capable:
        raise InputError(
            "No agent of this cluster can run images.",
            "Images need an engine that is not rootless, and the isolators filesystem/linux "
            "and docker/runtime.",
        )
    if not (agents := [node for node in capable if node.name in alive]):
        raise MeslabError("No agent that can run images is running.", "See `meslab status`.")
    return tuple(agents)


def caching_agents(plan: Plan, url: Callable[[tuple[str, int]], str]) -> list[Endpoint]:
    """Returns a client for each agent that caches images for MESOS containers."""
    return [
        Endpoint(node.name, url(node.address), _UNPACK_TIMEOUT, login=node.login)
        for node in plan.agents_for_images
    ]


def _id_on(engine: Engine, name: str) -> str:
    image = find_image(engine, name)
    return image["Id"] if image else _ABSENT


def _path(name: str) -> str:
    return f"{IMAGES_FOLDER}/{full_image_name(check_input(check_image, name))}"


def _refresh_cache(agent: Endpoint, name: str) -> None:
    """Makes an agent reread an image that it has cached, by asking for it with cached=false."""
    image = {"type": "DOCKER", "docker": {"name": name}, "cached": False}
    container = {"container_id": {"value": f"meslab-load-{secrets.token_hex(6)}"}}
    amounts = {"cpus": 0.1, "mem": 64}
    launch = {
        "command": {"shell": False, "value": "/dev/null"},  # it need not start
        "container": {"type": "MESOS", "mesos": {"image": image}},
        "resources": [
            {"name": key, "type": "SCALAR", "scalar": {"value": value}}
            for key, value in amounts.items()
        ],
    }
    agent.operator("LAUNCH_CONTAINER", container | launch)


def _counted(chunks: Iterable[bytes], advance: Callable[[int], None]) -> Iterator[bytes]:
    for chunk in chunks:
        advance(len(chunk))
        yield chunk


def _split_name(name: str) -> tuple[str, str]:
    """Returns the repository and the tag of an image's name."""
    repository, colon, tag = name.partition("@")[0].rpartition(":")
    return (repository, tag) if colon and "/" not in tag else (name.partition("@")[0], "latest")


def _legacy_layout(name: str, layer_paths: Sequence[str], config: Json) -> bytes:
    """Returns an archive to unpack over one from `docker save`, so that Mesos can read that.

    Mesos knows only Docker's first layout: a file `repositories` names the top layer, and each
    layer is a folder with `layer.tar` and a `json` that names its parent. Docker 25 and later do
    not write that layout, so it is added to every archive, with links to the archive's own layers.
    """
    result = io.BytesIO()
    with tarfile.open(fileobj=result, mode="w") as archive:
        parent = ""
        # A layer's id covers its parents too, so an agent unpacks a shared layer only once.
        for path, digest in zip(layer_paths, config["rootfs"]["diff_ids"], strict=True):
            parent = _add_layer(archive, parent, {"comment": digest})
            link = tarfile.TarInfo(f"{parent}/layer.tar")
            link.type, link.linkname = tarfile.SYMTYPE, f"../{path}"
            archive.addfile(link)
        top = _add_layer(archive, parent, {"config": _run_settings(config.get("config") or {})})
        add_file(archive, f"{top}/layer.tar", _EMPTY_ARCHIVE)
        repository, tag = _split_name(name)
        add_file(archive, "repositories", json.dumps({repository: {tag: top}}).encode())
    return result.getvalue()


def _run_settings(given: Json) -> Json:
    variables = dict(each.partition("=")[::2] for each in given.get("Env") or [])
    variables.setdefault("PATH", _DEFAULT_PATH)
    # Unless the path has the host's libraries, Mesos puts the image's cuda/compat ahead of them.
    libraries = [*variables.get("LD_LIBRARY_PATH", "").split(":"), _NVIDIA_LIBRARIES]
    variables["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(filter(None, libraries)))
    # The label below makes Mesos mount those libraries, unless this variable overrides it.
    variables.pop("NVIDIA_VISIBLE_DEVICES", None)
    return {
        **{key: given[key] for key in ("Entrypoint", "Cmd", "WorkingDir") if given.get(key)},
        "Env": [f"{key}={value}" for key, value in variables.items()],
        "Labels": {"com.nvidia.volumes.needed": "nvidia_driver"},
    }


def _add_layer(archive: tarfile.TarFile, parent: str, fields: Json) -> str:
    layer = hashlib.sha256(json.dumps([parent, fields], sort_keys=True).encode()).hexdigest()
    description = fields | {"id": layer, "parent": parent}
    add_file(archive, f"{layer}/json", json.dumps(description).encode())
    return layer
