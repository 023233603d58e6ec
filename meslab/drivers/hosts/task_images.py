"""Gets a task's image to a host: from its registry if possible, and else from this machine."""

import re
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.clients.endpoint import Endpoint
from meslab.drivers.engine.connection import Engine, chosen_engine
from meslab.drivers.engine.export import platform_to_save
from meslab.drivers.engine.pull import PullError, find_image, find_or_pull
from meslab.drivers.engine.task_images import ImageLoader
from meslab.drivers.hosts.login import Login, docker_script
from meslab.drivers.hosts.survey import connect


def load_on_host(
    login: Login,
    engine: Engine,
    container: str,
    agents: Sequence[Endpoint],
    image: str | Path,
    reporter: Reporter,
) -> dict[str, str]:
    host_reporter = HostReporter(login.name, reporter)
    loader = ImageLoader(engine, container, agents, host_reporter)
    if isinstance(image, Path):
        return loader.load_archive(image)

    def copy_within_host(on_host: Json, target: str) -> None:
        script = docker_script('docker save ${3:+--platform "$3"} "$1" | docker cp - "$2"')
        arguments = on_host["Id"], f"{container}:{target}", platform_to_save(engine, on_host) or ""
        with closing(connect(login, reporter)) as connection:
            connection.output_of(["sh", "-c", script, "sh", *arguments])

    local_engine, found = find_on_this_machine(image)
    if found and (
        found["Id"] == loader.loaded_id(image)
        or prefers_local_image(found, engine, image, host_reporter)
    ):
        architecture = engine.architecture
        if found["Architecture"] != architecture:
            reporter.warn(
                f"your {image} is for {found['Architecture']}, and {login.name} is {architecture}"
            )
        return loader.load_by_name(image, source=local_engine)
    try:
        return loader.load_by_name(image, copy=copy_within_host)
    except PullError as error:
        raise MeslabError(f"On {login.name}: {error.cause}", error.fix) from error


def prefers_local_image(local: Json, engine: Engine, name: str, reporter: Reporter) -> bool:
    """Returns whether to use this machine's image rather than a registry's of the same name.

    An image that was built here wins. The containerd store gives such an image a registry digest
    too, so an image with a digest wins only if it is newer or the host cannot pull the name.
    """
    if not local["RepoDigests"]:
        return True
    try:
        remote = find_or_pull(engine, name, reporter, "")
    except PullError:
        return True
    return local["Architecture"] == remote["Architecture"] and _created(local) > _created(remote)


def _created(image: Json) -> datetime:
    text = re.sub(r"\.\d+", "", image.get("Created") or "1970-01-01T00:00:00Z")
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def find_on_this_machine(name: str) -> tuple[Engine | None, Json | None]:
    with suppress(MeslabError), (engine := Engine(chosen_engine())).translating_errors():
        return engine, find_image(engine, name)
    return None, None


class HostReporter(Reporter):
    """Reports in lines that name the host, not in progress bars, as hosts load in parallel."""

    def __init__(self, host: str, reporter: Reporter) -> None:
        self._host, self._reporter = host, reporter

    def note(self, text: str) -> None:
        self._reporter.note(f"{self._host}: {text}")
