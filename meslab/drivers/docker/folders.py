"""Shares the user's folders with tasks, and checks that the engine can see those folders."""

import hashlib
import os
import secrets
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import requests
from docker.errors import APIError, NotFound
from docker.types import Mount

from meslab.base.errors import InputError, MeslabError
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.labels import Labels
from meslab.drivers.engine.oneshot_container import run_once
from meslab.drivers.engine.streams import Attachment
from meslab.plan.container import NO_CARDS, SHARED_FOLDER, SHARED_VOLUME, TOOLS_FOLDER

_INSIDE = "/folder"


class FolderSharing:
    """Offers a folder to the agents' tasks, from a helper container. See compose/src/folder.h."""

    def __init__(
        self, engine: Engine, labels: Labels, image: str, folder: Path, option: str
    ) -> None:
        """Raises InputError, which names the `option`, if the engine cannot share the folder."""
        if engine.is_remote:
            raise InputError(
                f"{option}: the engine at {engine.address} cannot see this machine's folders.",
                "Put the files on the engine's host, and list them under 'mounts' in the spec.",
            )
        if engine.remaps_users:
            raise InputError(
                f"{option}: the engine remaps users, so you would not own what tasks write.",
                "Use an engine without userns-remap, or the embedded driver.",
            )
        check_shared(engine, image, labels.labels, folder, option)
        self._api, self._labels, self._image, self._folder = engine.api, labels, image, folder

    @contextmanager
    def while_attached(self) -> Iterator[str]:
        """Yields the name of a helper that ends with the block, or if this process dies."""
        name = f"folder-{secrets.token_hex(6)}"
        with self._started(name, lasting=False):
            yield name

    def until_released(self) -> str:
        """Returns the name of a helper that outlasts a reboot. Detached jobs share it."""
        # A folder that has been made anew at the same path needs a new mount.
        identity = repr((self._folder, self._folder.stat().st_ino)).encode()
        name = f"folder-{hashlib.sha256(identity).hexdigest()[:12]}"
        with suppress(NotFound):
            if self._api.inspect_container(self._labels.name(name))["State"]["Status"] == "running":
                return name
            self._api.remove_container(self._labels.name(name), force=True)
        with self._started(name, lasting=True):
            return name

    @contextmanager
    def _started(self, name: str, lasting: bool) -> Iterator[None]:
        api, labels = self._api, self._labels
        volume = Mount(SHARED_FOLDER, labels.name(SHARED_VOLUME))
        script = f'rm -f "$1"; exec {TOOLS_FOLDER}/meslab-share {_INSIDE} "$1"'
        try:
            container = api.create_container(
                self._image,
                name=labels.name(name),
                entrypoint=["/bin/sh", "-c", script, "sh", socket_of(name)],
                environment=NO_CARDS,
                labels=labels.labels,
                stdin_open=True,
                detach=lasting,  # so its stdin stays open when the attachment closes
                host_config=api.create_host_config(
                    auto_remove=not lasting,
                    restart_policy={"Name": "always"} if lasting else None,
                    network_mode="none",
                    cap_drop=["ALL"],
                    cap_add=["SYS_ADMIN"],
                    security_opt=["label=disable"],
                    mounts=[volume, Mount(_INSIDE, str(self._folder), type="bind")],
                ),
            )
            streams = dict.fromkeys(("stdout", "stderr", "stream"), 1) | {"stdin": int(not lasting)}
            with closing(Attachment(api.attach_socket(container, streams))) as attachment:
                api.start(container)
                _, greeting = next(attachment.frames(), (0, b""))
                if not greeting.startswith(b"ready"):
                    self._remove(name)
                    why = greeting.decode(errors="replace")
                    raise MeslabError(f"Cannot share {self._folder}: {why}")
                yield
        except APIError as error:
            self._remove(name)
            raise MeslabError(
                f"The engine cannot mount {self._folder}: {error.explanation}",
                "An engine in a virtual machine sees only the folders that its settings share.",
            ) from error

    def _remove(self, name: str) -> None:
        with suppress(requests.RequestException):
            self._api.remove_container(self._labels.name(name), force=True)


def socket_of(helper: str) -> str:
    """Returns the socket from which tasks get a helper's folder."""
    return f"{SHARED_FOLDER}/{helper}"


def check_shared(
    engine: Engine, image: str, labels: Mapping[str, str], path: Path, option: str
) -> None:
    """Raises InputError if the engine is in a virtual machine or a snap that lacks the path.

    If it has a folder of its own at the path, the engine would silently mount that one.
    """
    product = engine.product
    if not product and (not engine.is_snap or engine.is_remote):
        return
    mount = Mount(_INSIDE, str(path), type="bind", read_only=True)
    with _shell_test(path) as test:
        output = run_once(engine, image, f"{test} && echo seen", labels, mounts=[mount]).strip()
    if output == "seen":
        return
    if not product:
        raise InputError(
            f"{option}: Docker's snap does not see {path}.",
            "Move the files into your home folder, or replace the snap with the package docker.io.",
        )
    if (real := path.resolve()) != path:
        fix = f"That path goes through a link. Use {real} instead."
    else:
        fix = product.share.format(folder=shlex.quote(str(path if path.is_dir() else path.parent)))
    because = f" The engine said: {' '.join(output.split())}" if output else ""
    cause = f"{option}: the virtual machine of {product.name} does not share {path}.{because}"
    raise InputError(cause, fix)


@contextmanager
def _shell_test(path: Path) -> Iterator[str]:
    """Yields a shell test that passes in a container if the mounted path is this machine's.

    The test prefers a file to a folder, since `docker run -v` creates a folder that is missing.
    """
    if not path.is_dir():
        yield f"[ ! -d {_INSIDE} ]"
    elif name := _plain_name_in(path, files_only=True):
        yield f"[ -f {_INSIDE}/{shlex.quote(name)} ]"
    elif os.access(path, os.W_OK):
        with tempfile.NamedTemporaryFile(prefix=".meslab-", dir=path) as marker:
            yield f"[ -f {_INSIDE}/{Path(marker.name).name} ]"
    elif name := _plain_name_in(path, files_only=False):
        yield f"[ -e {_INSIDE}/{shlex.quote(name)} ]"
    else:
        yield "true"


def _plain_name_in(folder: Path, files_only: bool) -> str | None:
    # A Mac and its virtual machine may encode accents differently, and a link may lead anywhere.
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            is_plain = entry.name.isascii() and not entry.is_symlink()
            if is_plain and (entry.is_file() or not files_only):
                return entry.name
    return None
