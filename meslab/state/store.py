"""Reads and writes each cluster's state.json. docs/architecture.md describes the format."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from meslab.base import home
from meslab.base.errors import MeslabError, check_input
from meslab.base.files import locked, remove_folder
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.base.versioned_json import DamagedFileError, reading_versioned, write_versioned
from meslab.drivers.interface import Fault
from meslab.plan.model import Plan
from meslab.spec.drivers import DRIVERS
from meslab.spec.names import check_name

if TYPE_CHECKING:
    from meslab.spec.model import Spec

VERSION = 1
_FILE = "state.json"
_ROLES = ("master", "agent", "zookeeper", "marathon")
_OPTIONAL_KEYS = ("faults", "last_ids", "asked", "deactivated")


@dataclass(frozen=True)
class Record:
    name: str
    driver: str
    spec: Json
    plan: Plan
    faults: dict[str, Fault] = field(default_factory=dict)
    """The injected faults that leave a node running, by the node's name."""
    last_ids: dict[str, str] = field(default_factory=dict)
    """Each agent's id before its fault. A master knows an unreachable agent only by its id."""
    plan_at_up: Plan | None = None
    """The plan as the last `up` left it, if agents have been added or removed since."""
    asked: Json | None = None
    """The spec before its defaults were filled in. An earlier release did not store it."""
    deactivated: list[str] = field(default_factory=list)
    """The ids of the agents that meslab has deactivated, and has yet to reactivate."""

    def parsed_spec(self) -> "Spec":
        return self._parsed(self.spec)

    def asked_spec(self) -> "Spec | None":
        return self._parsed(self.asked) if self.asked else None

    def _parsed(self, data: Json) -> "Spec":
        from meslab.spec.model import Spec

        try:
            return Spec.model_validate(data)
        except ValueError as error:
            raise Store(self.name).damaged(error) from error


class DamagedStateError(MeslabError):
    pass


class Store:
    def __init__(self, name: str) -> None:
        self.name = check_input(check_name, name)
        self.folder = home.clusters_folder() / name
        self.kept_logs = home.kept_logs_folder(name)
        self._file = self.folder / _FILE

    def lock(self, reporter: Reporter) -> AbstractContextManager[None]:
        path = home.state_folder() / "locks" / self.name
        return locked(path, reporter, f"changing the cluster {self.name!r}")

    def read(self) -> Record | None:
        """Returns the cluster's record, or None if there is no state file."""
        try:
            with reading_versioned(self._file, VERSION, f"The cluster {self.name!r}") as state:
                plan = Plan.from_json(state)
                optional = {key: state[key] for key in _OPTIONAL_KEYS if key in state}
                record = Record(self.name, state["driver"], state["spec"], plan, **optional)
                at_up = Plan.from_json(state["plan_at_up"]) if "plan_at_up" in state else None
                return _checked(replace(record, plan_at_up=at_up))
        except FileNotFoundError:
            return None
        except DamagedFileError as error:
            raise self.damaged(error) from error

    def damaged(self, error: Exception) -> DamagedStateError:
        return DamagedStateError(
            f"{self._file} is damaged ({' '.join(str(error).split())[:200]}).",
            f"`meslab down --name {self.name}` still removes the cluster.",
        )

    def write(self, record: Record) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.chmod(0o700)  # it holds sandboxes and logs, and may have been there before
        state: Json = {"driver": record.driver, "spec": record.spec}
        state |= {key: value for key in _OPTIONAL_KEYS if (value := getattr(record, key))}
        state |= {"plan_at_up": record.plan_at_up.to_json()} if record.plan_at_up else {}
        write_versioned(self._file, VERSION, state | record.plan.to_json())

    def keep_log(self, node: str, chunks: Iterable[bytes]) -> None:
        self.kept_logs.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.kept_logs / f"{node}.log").open("wb") as file:
            file.writelines(chunks)

    def remove_kept_logs(self) -> None:
        remove_folder(self.kept_logs)

    def _remove_jobs(self) -> None:
        # Rename first: background processes may still write there. They exit when it is gone.
        gone = self.folder / "jobs.removed"
        remove_folder(gone)
        with suppress(FileNotFoundError):
            home.jobs_folder(self.name).rename(gone)
        remove_folder(gone)

    def delete(self) -> None:
        """Removes the jobs and the state file. Keeps the folder if it holds other files."""
        self._remove_jobs()
        for path in self.folder.glob(f"{_FILE}*"):
            path.unlink()
        with suppress(OSError):
            self.folder.rmdir()


def _checked(record: Record) -> Record:
    """Returns the record, after checking everything that later code assumes about it."""
    plan = record.plan
    for node in plan.master, *plan.nodes:
        check_name(node.name.rpartition("-")[0] or node.name)
        _ = node.address, node.resources, node.role == "agent" and node.gpu_mode
        if node.role not in _ROLES:
            raise ValueError(f"{node.role!r} is not a role")
        if not all(isinstance(value, str) for value in node.flags.values()):
            raise ValueError(f"a flag of {node.name} is not text")
    if record.driver not in DRIVERS:
        raise ValueError(f"{record.driver!r} is not a driver")
    if not all(isinstance(each, dict) for each in (record.spec, record.faults, record.last_ids)):
        raise ValueError("a mapping is missing")
    if not isinstance(record.deactivated, list):
        raise ValueError("a list is missing")
    return record


def stored_names() -> set[str]:
    names = set()
    for path in home.clusters_folder().glob(f"*/{_FILE}"):
        with suppress(ValueError):
            names.add(check_name(path.parent.name))
    return names


def readable_records() -> Iterator[Record]:
    for name in stored_names():
        with suppress(MeslabError):
            if record := Store(name).read():
                yield record
