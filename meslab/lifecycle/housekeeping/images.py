"""Lists and removes the images that meslab has loaded into a cluster's agents.

Each host has an archive of an image in the agents' shared volume. Each agent unpacks its layers.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property

from meslab.base import home
from meslab.base.errors import RESTART_HINT, InputError, MeslabError, check_input
from meslab.base.files import locked
from meslab.base.parallel import parallel_map
from meslab.base.recordio import Json
from meslab.drivers.interface import Driver
from meslab.lifecycle.housekeeping.agents import AgentAccess, agents_of
from meslab.lifecycle.housekeeping.image_users import ImageUsers
from meslab.plan.container import IMAGES_FOLDER
from meslab.spec.names import check_image, full_image_name, image_spellings
from meslab.state.store import Record

_PRUNE_TIMEOUT = 3600.0  # Mesos first lets the images that it is unpacking finish
# Prints the name, the size and the layers of each archive. The other spelling of a name is a link.
_LIST_ARCHIVES = r"""
cd "$1" 2>/dev/null || exit 0
find . -type f -name '*.tar' -printf '%s %P\n' | while read -r size file; do
  printf '%s\0' "${file%.tar} $size $(tar -tf "$file" | grep -oP '[0-9a-f]{64}(?=/json$)' | xargs)"
done
"""
# Prints the unpacked layers, except those of running containers, which Mesos records in $2.
_LIST_LAYERS = r"""
shopt -s nullglob
used=$(find "$2" -name backends -prune -o -type f -name layers \
  -exec grep -aohP '[0-9a-f]{64}' {} + 2>/dev/null || true)
for layer in "$1"/layers/*; do [[ $used = *"${layer##*/}"* ]] || printf '%s\0' "$layer"; done
"""
_REMOVE_ARCHIVE = 'rm -f -- "$1.id" "$1.tar" "${1%:latest}.tar"'
# An agent's own engine would go on finding the name. Mesos keeps exited containers for hours.
_REMOVE_FROM_ENGINE = r"""
. /opt/meslab/common
[ -d "$node_folder/docker" ] || exit 0
/opt/meslab/start-engine
for name; do
  docker image inspect "$name" >/dev/null 2>&1 || continue
  docker ps --all --quiet --filter "ancestor=$name" --filter status=exited | xargs -r docker rm
  docker image rm "$name"
done
"""


@dataclass
class _Archive:
    size: int = 0
    """The bytes on all hosts together."""
    layers: set[str] = field(default_factory=set)


class LoadedImages:
    """A snapshot of the images, which stays true while `lock` is held."""

    def __init__(self, record: Record, driver: Driver) -> None:
        self._record, self._driver = record, driver
        agents, self._left_out = agents_of(record, driver)
        self._agents = [agent for agent in agents if agent.node.container]
        self._one_per_host = {agent.node.host: agent for agent in self._agents}

    def lock(self) -> AbstractContextManager[None]:
        name, reporter = self._record.name, self._driver.reporter
        return locked(home.images_lock(name), reporter, "loading an image")

    def check_reachable(self) -> None:
        """Raises MeslabError if a host may have images, and no agent through which to see them."""
        for node in self._record.plan.agents:
            if node.container and node.host not in self._one_per_host:
                raise MeslabError(
                    f"The cluster's images cannot be reached, since {node.name} is "
                    f"{self._left_out[node.name]}.",
                    RESTART_HINT,
                )

    @cached_property
    def _archives(self) -> dict[str, _Archive]:
        found: dict[str, _Archive] = defaultdict(_Archive)
        for lines in parallel_map(self._one_per_host.values(), _list_archives):
            for name, size, *layers in map(str.split, lines):
                found[name].size += int(size)
                found[name].layers.update(layers)
        return dict(sorted(found.items()))

    @cached_property
    def _layers(self) -> dict[str, int]:
        """The bytes of each layer that no running container has, on all agents together."""
        found: dict[str, int] = defaultdict(int)
        for sizes in parallel_map(self._caching_agents(), _idle_layers):
            for path, size in sizes.items():
                found[path.rpartition("/")[2]] += size
        return found

    @cached_property
    def users(self) -> ImageUsers:
        return ImageUsers(self._record, self._driver, self._agents, self._left_out)

    @property
    def names(self) -> list[str]:
        return list(self._archives)

    def describe(self) -> list[Json]:
        """Returns what `meslab image ls --json` prints."""
        return [
            {"name": name, "size": self.size_of([name]), "used_by": self.users.of(name)}
            for name in self.names
        ]

    def size_of(self, names: Collection[str]) -> int:
        """Returns the bytes of these images' archives, and of the layers that only they have."""
        layers = self._layers_of(names) - self._layers_of(self._archives.keys() - set(names))
        unpacked = sum(self._layers.get(layer, 0) for layer in layers)
        return unpacked + sum(self._archives[name].size for name in names)

    def stale_layers(self) -> dict[str, int]:
        """Returns the size of each layer that no image has any more, as after a rebuild."""
        current = self._layers_of(self._archives)
        return {layer: size for layer, size in self._layers.items() if layer not in current}

    def find(self, given: str) -> str:
        """Returns the full name of a loaded image that nothing uses, or raises an error."""
        if (name := full_image_name(check_input(check_image, given))) not in self._archives:
            raise InputError(
                f"The cluster {self._record.name!r} has no image {given!r}.",
                "`meslab image ls` lists its images.",
            )
        if users := self.users.of(name):
            raise MeslabError(
                f"The image {name} was kept, since it is needed by {', '.join(users)}.",
                "Remove the image once nothing needs it.",
            )
        return name

    def remove(self, names: Sequence[str]) -> None:
        """Removes these images, and every layer that neither an image nor a container has."""
        others = [name for name in self._archives if name not in names]
        kept = [each for name in others for each in image_spellings(name)]
        excluded = [{"type": "DOCKER", "docker": {"name": name}} for name in kept]

        def clear(agent: AgentAccess) -> None:
            if names and agent.node.runs_docker_tasks:
                agent.shell(_REMOVE_FROM_ENGINE, *names)
            if agent in self._caching_agents():
                # Mesos fails to prune a store that has never had a layer.
                agent.shell('mkdir -p "$1/layers"', agent.node.flags["docker_store_dir"])
                with agent.endpoint(_PRUNE_TIMEOUT) as endpoint:
                    endpoint.operator("PRUNE_IMAGES", {"excluded_images": excluded})

        # The archives go last, so that after a failure the image is still listed.
        parallel_map(self._agents, clear)
        for agent in self._one_per_host.values():
            for name in names:
                agent.shell(_REMOVE_ARCHIVE, f"{IMAGES_FOLDER}/{name}")

    def _layers_of(self, names: Collection[str]) -> set[str]:
        return {layer for name in names for layer in self._archives[name].layers}

    def _caching_agents(self) -> list[AgentAccess]:
        return [each for each in self._agents if each.node in self._record.plan.agents_for_images]


def list_images(record: Record, driver: Driver) -> list[Json]:
    with (images := LoadedImages(record, driver)).lock():
        images.check_reachable()
        return images.describe()


def remove_images(record: Record, driver: Driver, given: Sequence[str]) -> list[str]:
    """Removes all of the images or none, and returns their full names."""
    with (images := LoadedImages(record, driver)).lock():
        images.check_reachable()
        images.remove(names := list(dict.fromkeys(map(images.find, given))))
    return names


def _list_archives(agent: AgentAccess) -> list[str]:
    return agent.shell(_LIST_ARCHIVES, IMAGES_FOLDER)


def _idle_layers(agent: AgentAccess) -> dict[str, int]:
    flags = agent.node.flags
    containers = f"{flags['work_dir']}/provisioner/containers"
    return agent.sizes(agent.shell(_LIST_LAYERS, flags["docker_store_dir"], containers))
