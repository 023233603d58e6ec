"""Finds what `meslab prune` would free, and frees it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from meslab.base.errors import InputError, MeslabError
from meslab.base.parallel import parallel_map
from meslab.base.recordio import Json
from meslab.drivers.interface import Driver
from meslab.drivers.optional import SingleEngine
from meslab.jobs.folder_records import FolderRecords
from meslab.jobs.queue import JobQueue
from meslab.jobs.scheduler.model import UNFINISHED_STATES
from meslab.lifecycle.housekeeping.agents import AgentAccess, agents_of
from meslab.lifecycle.housekeeping.images import LoadedImages
from meslab.lifecycle.housekeeping.sandboxes import ended_sandboxes, remove_sandboxes
from meslab.state.store import Record

KINDS = ("sandboxes", "jobs", "layers", "images", "node_images")


@dataclass(frozen=True)
class _Unneeded:
    kind: str
    count: int
    size: int
    free: Callable[[], object]
    names: Collection[str] = ()


class Pruning:
    """What nothing needed when this object was made. `free` removes no more than that."""

    def __init__(
        self, record: Record, driver: Driver, with_images: bool, older_than: float | None
    ) -> None:
        if older_than is not None and not older_than >= 0:
            raise InputError(f"older_than must be a number of seconds, not {older_than!r}.")
        self._record, self._driver, self._min_age = record, driver, older_than or 0.0
        self._queue = JobQueue(record.plan, driver, driver.reporter)
        self._found: list[_Unneeded] = []
        self.unused_images: list[str] = []
        """The loaded images that nothing uses. They are freed only `with_images`."""
        agents, left_out = agents_of(record, driver)
        for name, why in left_out.items():
            driver.reporter.warn(f"{name} is {why}, so its sandboxes and layers are kept")
        parallel_map(agents, self._find_sandboxes)
        self._find_jobs()
        self._find_images(with_images)
        self._find_node_images()

    def report(self) -> Json:
        """Returns what `meslab prune --json` prints."""
        report: Json = {kind: {"count": 0, "size": 0} for kind in KINDS}
        for kind in "images", "node_images":
            report[kind]["names"] = [n for f in self._found if f.kind == kind for n in f.names]
        for each in self._found:
            report[each.kind]["count"] += each.count
            report[each.kind]["size"] += each.size
        return report | {"size": sum(each.size for each in self._found)}

    def is_empty(self) -> bool:
        return not any(each.count for each in self._found)

    def free(self) -> None:
        for each in self._found:
            if each.count:
                each.free()

    def _unfinished_jobs(self) -> set[str]:
        if not self._queue.connection.exists():
            return set()
        query = {"states": UNFINISHED_STATES, "with_runs": True, "with_tasks": False}
        return {job["id"] for job in self._queue.connection.ask("list_jobs", **query)}

    def _find_sandboxes(self, agent: AgentAccess) -> None:
        try:
            sizes = ended_sandboxes(agent, self._unfinished_jobs, self._min_age)
        except MeslabError as error:
            self._driver.reporter.warn(f"{agent.node.name}'s sandboxes are kept: {error.cause}")
            return
        free = partial(remove_sandboxes, agent, list(sizes))
        self._found.append(_Unneeded("sandboxes", len(sizes), sum(sizes.values()), free))

    def _find_jobs(self) -> None:
        if not (connection := self._queue.connection).exists():
            return
        self._queue.folders().release_unused()
        # A job whose results are still on a host stays listed, with the notice that says so.
        folders = [record.name for record in FolderRecords(self._record.name).all()]
        [sizes] = connection.ask("old_jobs", min_age=self._min_age, kept_folders=folders)
        free = partial(connection.ask, "remove_jobs", jobs=list(sizes))
        self._found.append(_Unneeded("jobs", len(sizes), sum(sizes.values()), free))

    def _find_images(self, with_images: bool) -> None:
        with (images := LoadedImages(self._record, self._driver)).lock():
            self.unused_images = [name for name in images.names if not images.users.of(name)]
            layers, names = images.stale_layers(), self.unused_images if with_images else []
            free = partial(self._remove_images, names)
            self._found.append(_Unneeded("images", len(names), images.size_of(names), free, names))
            free = partial(self._remove_images, [])
            self._found.append(_Unneeded("layers", len(layers), sum(layers.values()), free))

    def _remove_images(self, names: list[str]) -> None:
        """Looks again, since a job may have been queued while the user was being asked."""
        with (images := LoadedImages(self._record, self._driver)).lock():
            needed = [name for name in names if images.users.of(name)]
            for name in needed:
                self._driver.reporter.warn(f"the image {name} is needed now, and is kept")
            images.remove([name for name in names if name not in needed])

    def _find_node_images(self) -> None:
        if not isinstance(driver := self._driver, SingleEngine):
            return  # other people's clusters may be about to use a remote host's images
        from meslab.lifecycle.housekeeping.node_images import old_node_images, remove_node_images

        def free() -> None:
            with driver.open_engine() as engine:
                remove_node_images(engine, sizes)

        with driver.open_engine() as engine:
            sizes = old_node_images(engine, self._record.plan)
        self._found.append(_Unneeded("node_images", len(sizes), sum(sizes.values()), free, sizes))
