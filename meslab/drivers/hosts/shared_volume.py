"""Reaches the volume that a host's agents share, also while no agent runs there."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from docker.errors import APIError

from meslab.base.errors import MeslabError
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.labels import Labels
from meslab.drivers.engine.nodes import NodeContainers
from meslab.plan.container import NO_CARDS, SHARED_FOLDER, SHARED_VOLUME


@contextmanager
def container_with_shared_volume(engine: Engine, labels: Labels) -> Iterator[str]:
    """Yields the id of a running agent's container, or else of one that lasts for the block."""
    nodes = NodeContainers(engine, labels).containers(stopped_too=True).values()
    agents = [n for n in nodes if any(each["Destination"] == SHARED_FOLDER for each in n["Mounts"])]
    if running := [each["Id"] for each in agents if each["State"] == "running"]:
        yield running[0]
        return
    if not agents:
        raise MeslabError("The host has no agent of this cluster any more.")
    api, binds = engine.api, [f"{labels.name(SHARED_VOLUME)}:{SHARED_FOLDER}"]
    container = api.create_container(
        agents[0]["ImageID"],
        entrypoint=["sleep", "infinity"],
        environment=NO_CARDS,
        labels=labels.with_project,  # so that `down` finds it if this process is killed
        host_config=api.create_host_config(
            binds=binds, network_mode="none", security_opt=["label=disable"]
        ),
    )["Id"]
    try:
        api.start(container)
        yield container
    finally:
        with suppress(APIError):
            api.remove_container(container, force=True, v=True)
