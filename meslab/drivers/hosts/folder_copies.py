"""Copies a job's workdir or mount to each host, and fetches what the tasks have changed."""

import os
import secrets
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from meslab.base.errors import DriverDownError, InputError, MeslabError
from meslab.base.parallel import parallel_map
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.base.waiting import attempts
from meslab.drivers.engine.streams import execute
from meslab.drivers.folder_copy import CopyError, FolderCopy
from meslab.drivers.hosts.engines import Engines
from meslab.drivers.interface import Streams
from meslab.drivers.results import ResultUnpacker, stamp_of
from meslab.plan.container import SHARED_FOLDER
from meslab.plan.model import Bind

_MAX_WAIT = 300.0
_BYTES_FOR_A_PROGRESS_BAR = 5_000_000


class FolderCopies:
    def __init__(self, engines: Engines, record: Json, reporter: Reporter) -> None:
        """`record` is what `to_json` returns."""
        self._engines, self._record, self._reporter = engines, record, reporter
        self._containers: dict[str, str] = record["containers"]
        self._folder, self.name = Path(record["folder"]), str(record["name"])
        self.path = f"{SHARED_FOLDER}/{self.name}"
        """Where the copies are in the agents."""
        self._copies = {
            host: FolderCopy(partial(self._execute, host), self.path) for host in self._containers
        }

    @classmethod
    def new(
        cls, engines: Engines, containers: Mapping[str, str], folder: Bind, reporter: Reporter
    ) -> "FolderCopies":
        """`containers` names the container of a running agent on each host."""
        record = {"name": f"copy-{secrets.token_hex(6)}", "containers": dict(containers)}
        local = {"folder": folder["source"], "read_only": folder["read_only"], "sent": {}}
        return cls(engines, record | local, reporter)

    def to_json(self) -> Json:
        """Returns what another process needs to fetch the results."""
        return self._record

    @contextmanager
    def on_hosts(self, owner: tuple[int, int], option: str, detached: bool) -> Iterator[None]:
        """Makes the copies. After the block it fetches the results, unless the job is detached."""
        paths = list(_contents(self._folder, option))
        files = {path: stamp_of(path) for path in paths if path.is_symlink() or not path.is_dir()}
        self._record["sent"] = {str(path): stamp for path, stamp in files.items() if stamp}
        size = sum(stamp[1] for stamp in files.values() if stamp) * len(self._copies)
        reporter = self._reporter if size > _BYTES_FOR_A_PROGRESS_BAR else Reporter()
        try:
            with reporter.transfer(f"Copying {self._folder}", size) as advance:
                parallel_map(self._copies, partial(self._send, paths, owner, advance))
        except BaseException:
            parallel_map(self._copies.values(), FolderCopy.discard)
            raise
        try:
            yield
        except BaseException:
            self.fetch(max_wait=0)
            raise
        if not detached:
            self.fetch(_MAX_WAIT)

    def _send(
        self, paths: list[Path], owner: tuple[int, int], advance: Callable[[int], None], host: str
    ) -> None:
        def as_owner(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
            member.uid, member.gid = owner
            return None if member.isdev() else member

        def add_files(tar: tarfile.TarFile) -> None:
            for path in self._folder, *paths:
                with suppress(FileNotFoundError):
                    name = f"./{path.relative_to(self._folder)}"
                    tar.add(path, name, recursive=False, filter=as_owner)

        try:
            self._copies[host].send(add_files, advance)
        except CopyError as error:
            raise MeslabError(f"Cannot copy {self._folder} to {host}: {error.cause}") from error

    def fetch(self, max_wait: float) -> None:
        """Fetches the results, and removes each copy whose results have come back."""
        sent = {Path(path): (a, b, c) for path, (a, b, c) in self._record["sent"].items()}
        problems = []
        for host, container in self._containers.items():
            results = ResultUnpacker(self._folder, sent, host)
            try:
                if not self._record["read_only"]:
                    self._fetch(host, results, max_wait)
            except (MeslabError, OSError, tarfile.TarError) as error:
                problems.append(
                    f"What tasks wrote on {host} did not come back: "
                    f"{getattr(error, 'cause', error)}\nThe files stay there until `meslab down`. "
                    f"On {host}, `docker cp {container}:{self.path} FOLDER` fetches them."
                )
                if isinstance(error, DriverDownError | tarfile.ReadError):
                    max_wait = 0  # the time is for all hosts together
            else:
                self._copies[host].discard()
            for path in results.renamed:
                self._reporter.warn(
                    f"a file was changed in two places, so {host}'s version is {path}"
                )
        if problems:
            raise MeslabError("\n".join(problems))

    def _fetch(self, host: str, results: ResultUnpacker, max_wait: float) -> None:
        for attempt in attempts(max_wait, pause=1):
            try:
                # An earlier call may have fetched this host's results, and failed on another host.
                return self._copies[host].fetch(results) if self._copies[host].exists() else None
            except (DriverDownError, tarfile.ReadError) as error:
                failure = error
            if max_wait and not attempt:
                self._reporter.note(f"Waiting for {host}, which may have results.")
        raise failure

    def _execute(self, host: str, words: Sequence[str], streams: Streams) -> int:
        with self._engines.of(host) as engine:
            return execute(engine, self._containers[host], words, streams)


def _contents(folder: Path, option: str) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{option}: {error.filename} cannot be read, so it cannot be copied.")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if not path.is_symlink() and path.is_file() and not os.access(path, os.R_OK):
                refuse(OSError(None, None, path))
            yield path
