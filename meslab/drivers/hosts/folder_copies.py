"""Copies a job's workdir or mount to each host, and fetches what the tasks have changed."""

import secrets
import tarfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from meslab.base.errors import DriverDownError, MeslabError
from meslab.base.parallel import parallel_map
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.base.wording import counted, size_text
from meslab.drivers.engine.labels import Labels
from meslab.drivers.engine.streams import execute
from meslab.drivers.folder_copy import CopyError, FolderCopy
from meslab.drivers.hosts.engines import Engines
from meslab.drivers.hosts.shared_volume import container_with_shared_volume
from meslab.drivers.results import ResultUnpacker, Stamp, stamp_of
from meslab.plan.container import SHARED_FOLDER
from meslab.plan.model import Bind

_BYTES_FOR_A_PROGRESS_BAR = 5_000_000
_BYTES_FOR_A_HINT = 100_000_000


class FolderCopies:
    def __init__(self, engines: Engines, labels: Labels, record: Json, reporter: Reporter) -> None:
        """`record` is what `to_json` returns."""
        self._engines, self._labels = engines, labels
        self._record, self._reporter = record, reporter
        self._hosts = list(record["containers"])
        self._folder, self.name = Path(record["folder"]), str(record["name"])
        self.path = f"{SHARED_FOLDER}/{self.name}"
        """Where the copies are in the agents."""

    @staticmethod
    def new_record(containers: Mapping[str, str], folder: Bind) -> Json:
        """`containers` names the container of a running agent on each host."""
        record = {"name": f"copy-{secrets.token_hex(6)}", "containers": dict(containers)}
        return record | {"folder": folder["source"], "read_only": folder["read_only"], "sent": {}}

    def to_json(self) -> Json:
        """Returns what another process needs to fetch the results."""
        return self._record

    def send(self, owner: tuple[int, int], option: str) -> None:
        """Makes the copies, without what .meslabignore names, and says how much that is."""
        from meslab.drivers.hosts.folder_contents import folder_contents

        contents = folder_contents(self._folder, option)
        files = _stamps(path for path in contents.paths if path.is_symlink() or not path.is_dir())
        # A task may replace bytecode that it never saw. Every run would otherwise leave conflicts.
        replaceable = files | _stamps(_bytecode_in(contents.ignored))
        self._record["sent"] = {str(path): stamp for path, stamp in replaceable.items()}
        sizes = {path: stamp[1] for path, stamp in files.items()}
        self._reporter.note(self._announcement(sizes, has_ignored=bool(contents.ignored)))
        total = sum(sizes.values()) * len(self._hosts)
        reporter = self._reporter if total > _BYTES_FOR_A_PROGRESS_BAR else Reporter()
        with reporter.transfer("Copying", total) as advance:
            parallel_map(self._hosts, partial(self._send, contents.paths, owner, advance))

    def _announcement(self, sizes: Mapping[Path, int], has_ignored: bool) -> str:
        total = sum(sizes.values())
        where = self._hosts[0] if len(self._hosts) == 1 else f"each of {len(self._hosts)} hosts"
        text = f"Sending {self._folder} to {where}: {counted(len(sizes), 'file')}, "
        text += size_text(total) + ", without what .meslabignore names" * has_ignored + "."
        if total < _BYTES_FOR_A_HINT:
            return text
        parts: Counter[str] = Counter()
        for path, size in sizes.items():
            parts[path.relative_to(self._folder).parts[0]] += size
        largest = ", ".join(f"{name} ({size_text(size)})" for name, size in parts.most_common(3))
        return f"{text} Its largest parts are {largest}. A .meslabignore file leaves parts out."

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
            with self._copy_on(host) as copy:
                copy.send(add_files, advance)
        except CopyError as error:
            raise MeslabError(f"Cannot copy {self._folder} to {host}: {error.cause}") from error

    def discard(self) -> None:
        """Removes the copies from the hosts that answer."""

        def discard(host: str) -> None:
            with suppress(MeslabError), self._copy_on(host) as copy:
                copy.discard()

        parallel_map(self._hosts, discard)

    def fetch(self, keep: bool = False) -> None:
        """Fetches the results. Without `keep`, removes each copy whose results have come back.

        Raises DriverDownError if every failure is that of a host that does not answer.
        """
        if self._record["read_only"]:
            return None if keep else self.discard()
        problems, may_pass = [], True
        for host in self._hosts:
            # What an earlier call has fetched from this host is not a change of the user's.
            fetched = self._record.setdefault("fetched", {}).setdefault(host, {})
            stamps = self._record["sent"] | fetched
            sent = {Path(path): (a, b, c) for path, (a, b, c) in stamps.items()}
            results = ResultUnpacker(self._folder, sent, host)
            try:
                with self._copy_on(host) as copy:
                    # An earlier call may have fetched this copy, and failed on another host.
                    if copy.exists():
                        copy.fetch(results)
                        if not keep:
                            copy.discard()
            except (MeslabError, OSError, tarfile.TarError) as error:
                cause = str(getattr(error, "cause", error)).rstrip(".")
                problems.append(f"The results for {self._folder} are still on {host}: {cause}.")
                may_pass &= isinstance(error, DriverDownError | tarfile.ReadError)
            fetched |= {str(path): stamp for path, stamp in results.written.items() if stamp}
            for path in results.renamed:
                self._reporter.warn(
                    f"a task wrote a file of which you have another version, so {host}'s is {path}"
                )
        if problems:
            raise (DriverDownError if may_pass else MeslabError)(" ".join(problems))
        return None

    @contextmanager
    def _copy_on(self, host: str) -> Iterator[FolderCopy]:
        with (
            self._engines.of(host) as engine,
            container_with_shared_volume(engine, self._labels) as container,
        ):
            yield FolderCopy(partial(execute, engine, container), self.path)


def _stamps(paths: Iterator[Path]) -> dict[Path, Stamp]:
    return {path: stamp for path in paths if (stamp := stamp_of(path))}


def _bytecode_in(ignored: list[Path]) -> Iterator[Path]:
    for path in ignored:
        if path.name == "__pycache__":
            yield from path.glob("*.pyc")
        elif path.suffix == ".pyc":
            yield path
