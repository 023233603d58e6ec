"""Reads and writes the record of a cluster's hosts. docs/architecture.md has the format."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from meslab.base import home
from meslab.base.files import remove_folder
from meslab.base.recordio import Json
from meslab.base.versioned_json import (
    DamagedFileError,
    NewerFormatError,
    reading_versioned,
    write_versioned,
)
from meslab.drivers.hosts.login import Login

_FILE = "hosts.json"
_VERSION = 1


@dataclass(frozen=True)
class KnownHost:  # a running tunnel process compares a hash of its repr, so names must not change
    login: Login
    address: str
    """The host's address on the cluster's network."""
    ids: tuple[int, int]
    """The uid and gid of the user who logs in."""
    client: str
    """This machine's address, as the host sees it."""
    ports: list[int] = field(default_factory=list)
    """The ports of the host's daemons."""
    task_ports: list[tuple[int, int]] = field(default_factory=list)


@dataclass(frozen=True)
class HostsRecord:
    driver: str
    owner: str = ""
    """Tells this cluster from another user's cluster of the same name on the same hosts."""
    hosts: list[KnownHost] = field(default_factory=list)
    applied: str = ""
    """A digest of the plan, once the playbook has installed it."""
    cloud: Json = field(default_factory=dict)


class HostsFile:
    """A cluster's hosts.json, which is written before anything is created on the hosts."""

    def __init__(self, cluster: str) -> None:
        self.cluster = cluster
        self.folder = _root() / cluster
        self._file = self.folder / _FILE
        self.auth_marker = self.folder / "auth"
        """An empty file, which says that the tunnels to the daemons are for this user alone."""

    def read(self) -> HostsRecord | None:
        """Returns the record, or None if the file is missing or damaged."""
        with (
            suppress(FileNotFoundError, DamagedFileError),
            reading_versioned(self._file, _VERSION, f"The cluster {self.cluster!r}") as data,
        ):
            hosts = data.pop("hosts")
            known = [KnownHost(**each | {"login": Login(**each["login"])}) for each in hosts]
            return HostsRecord(**data, hosts=known)
        return None

    def write(self, record: HostsRecord) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_versioned(self._file, _VERSION, asdict(record))

    def delete(self) -> None:
        remove_folder(self.folder)


def recorded_clusters(driver: str) -> set[str]:
    """Returns this driver's clusters, and those in a newer format, whose driver is not known."""

    def belongs(name: str) -> bool:
        try:
            return bool((record := HostsFile(name).read()) and record.driver == driver)
        except NewerFormatError:
            return True

    return set(filter(belongs, (path.name for path in _root().glob("*/"))))


def _root() -> Path:
    return home.state_folder() / "hosts"
