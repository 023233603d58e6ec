"""Puts images where the agents look for them: archives in the volume that they share."""

import json
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from docker.errors import APIError

from meslab.clients.endpoint import Endpoint
from meslab.drivers.docker.engine import Engine
from meslab.drivers.docker.image_layout import old_layout, spellings
from meslab.drivers.docker.pull import find_image, find_or_pull
from meslab.drivers.docker.streams import output_of
from meslab.errors import InputError, MeslabError, as_input
from meslab.plan.container import IMAGES_FOLDER, SHARED_FOLDER
from meslab.recordio import Json
from meslab.reporter import Reporter
from meslab.spec.names import check_image

_STAGING = f"{SHARED_FOLDER}/staging"
_WAY_ROUND = "Check its name and `docker login`, or bring it to the engine with `docker load`."
_UNPACKING = 3600.0
_ABSENT = "absent"
# NAME.id is written last, when no agent has an older NAME.tar. It has the engine's id of that
# name, and the digest of what was loaded.
_PACK = """
mkdir -p "${2%/*}"; [ ! -e "$2.tar" ] || { echo replaced; rm -f "$2.id"; }
tar -cf "$1.tar" -C "$1" .; mv "$1.tar" "$2.tar"
[ -z "${3:-}" ] || ln -sf "$2.tar" "$3.tar"
"""


class ImageLoader:
    def __init__(
        self, engine: Engine, container: str, agents: Mapping[str, str], reporter: Reporter
    ) -> None:
        """`container` is that of any running agent, and `agents` has the URLs of them all."""
        self._engine, self._container = engine, container
        self._agents, self._reporter = agents, reporter
        self._run = partial(output_of, engine, container)

    def load_by_name(self, name: str) -> dict[str, str]:
        """Does nothing if it is loaded, unless the engine has a new image of that name."""
        note = self._run('[ ! -e "$1.id" ] || cat "$1.id"', _path(name)).decode()
        loaded, _, digest = note.partition(" ")
        if not loaded or self._id_on_engine(name) not in (loaded, _ABSENT):
            image = find_or_pull(self._engine, name, self._reporter, _WAY_ROUND)
            pieces = self._engine.api.get_image(image["Id"])
            with self._staged(name, pieces, image["Size"]) as [entry, *_]:
                digest = self._publish(name, entry, image["Id"])
        return {name: digest}

    def load_archive(self, path: Path) -> dict[str, str]:
        with path.open("rb") as file:
            pieces = iter(partial(file.read, 1 << 20), b"")
            with self._staged(path.name, pieces, path.stat().st_size) as entries:
                named = {name: entry for entry in entries for name in entry["RepoTags"] or []}
                if not named:
                    raise InputError(
                        f"The images in {path} have no names.", "Save one by its name, not its id."
                    )
                return {
                    name: self._publish(name, entry, self._id_on_engine(name))
                    for name, entry in named.items()
                }

    def _id_on_engine(self, name: str) -> str:
        image = find_image(self._engine, name)
        return image["Id"] if image else _ABSENT

    @contextmanager
    def _staged(self, what: str, pieces: Iterable[bytes], size: int) -> Iterator[list[Json]]:
        """Yields its manifest. The archive never touches this machine's disk."""
        self._run('rm -rf "$1" "$1.tar"; mkdir "$1"', _STAGING)
        try:
            with self._reporter.transfer(f"Loading {what}", size) as advance:
                self._engine.api.put_archive(self._container, _STAGING, _counted(pieces, advance))
            if not (
                manifest := self._run('[ ! -e "$1" ] || cat "$1"', f"{_STAGING}/manifest.json")
            ):
                raise InputError(f"{what} is not an archive from `docker save`.")
            yield json.loads(manifest)
        except APIError as error:
            raise MeslabError(f"Cannot load {what}: {error.explanation}") from error
        finally:
            with suppress(MeslabError, OSError):
                self._run('rm -rf "$1" "$1.tar"', _STAGING)

    def _publish(self, name: str, entry: Json, image_id: str) -> str:
        config = json.loads(self._run('cat "$1"', f"{_STAGING}/{entry['Config']}"))
        digest = str(entry["Config"]).removesuffix(".json")[-64:]
        layout = old_layout(name, entry["Layers"], config)
        self._engine.api.put_archive(self._container, _STAGING, layout)
        paths = [f"{IMAGES_FOLDER}/{each}" for each in spellings(name)]
        if self._run(_PACK, _STAGING, _path(name), *paths[1:]):
            for agent, url in self._agents.items():
                with closing(Endpoint(agent, url, _UNPACKING)) as endpoint:
                    for spelling in spellings(name):
                        _read_anew(endpoint, spelling)
        self._run('printf %s "$2" > "$1.id"', _path(name), f"{image_id} {digest}")
        return digest


def _path(name: str) -> str:
    return f"{IMAGES_FOLDER}/{spellings(as_input(check_image, name))[0]}"


def _read_anew(agent: Endpoint, name: str) -> None:
    """An agent remembers images by name, until some container asks for one that is not cached."""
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


def _counted(pieces: Iterable[bytes], advance: Callable[[int], None]) -> Iterator[bytes]:
    for piece in pieces:
        advance(len(piece))
        yield piece
