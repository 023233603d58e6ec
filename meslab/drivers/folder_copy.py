"""Copies a folder into an agent's container, and fetches what tasks have changed in the copy."""

import io
import os
import secrets
import tarfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

from meslab.base.errors import MeslabError
from meslab.drivers.interface import Streams
from meslab.drivers.results import ResultUnpacker

# In these scripts, $1 is the copy, $2 the folder in it that has results, and $3 a test for find.
# A file counts as changed if its path or the time of its last change is new.
_LIST = "find . -mindepth 1 $3 -printf '%C@ %p\\0' | LC_ALL=C sort -z"
# tar accepts an archive that is cut between two files, so each ends with the empty file $4.
# Another command may finish the same copy first.
_UNPACK = f"""
mkdir -p "${{1%/*}}"; new=$(mktemp -d "$1.XXXXXX"); trap 'rm -rf "$new"' EXIT; chmod 755 "$new"
tar -xf - --numeric-owner -C "$new"; cat >/dev/null; rm "$new/$4"
mkdir -p "$new/$2"; cd "$new/$2"; {_LIST} >"$1.sent"
mv -T "$new" "$1" || [ -d "$1" ]
"""
_PACK = f"""
cd "$1/$2"; {_LIST} | LC_ALL=C comm -z -13 "$1.sent" - | cut -z -d' ' -f2- |
tar -cf - --format=posix --null --no-recursion --hard-dereference -T - || [ $? = 1 ]
"""


class CopyError(MeslabError):
    """A command in the agent failed. The cause is what the command printed."""


@dataclass(frozen=True)
class FolderCopy:
    execute: Callable[[Sequence[str], Streams], int]
    """Runs a command in the agent, and returns its exit code."""
    path: str
    """Where the copy is in the agent."""
    results_folder: str = "."
    """The part of the copy that `fetch` looks at."""
    only_files: bool = False
    """Whether `fetch` leaves out links and empty folders."""

    def exists(self) -> bool:
        answer = io.BytesIO()
        self._run('[ ! -d "$1" ] || echo yes', stdout=answer)
        return bool(answer.getvalue())

    def send(
        self,
        add_files: Callable[[tarfile.TarFile], None],
        advance: Callable[[int], None] = lambda size: None,
    ) -> None:
        """Makes the copy, whole or not at all. Calls `advance` with the size of each chunk sent."""
        last_file = f"end-{secrets.token_hex(6)}"

        def pack(stream: BinaryIO) -> None:
            target = _CountingWriter(stream, advance)
            with suppress(BrokenPipeError), stream, tarfile.open(mode="w|", fileobj=target) as tar:
                add_files(tar)
                tar.addfile(tarfile.TarInfo(last_file))

        reader, writer = _pipe()
        with ThreadPoolExecutor(1) as thread:
            packed = thread.submit(pack, writer)
            try:
                with reader:
                    self._run(_UNPACK, last_file, stdin=reader)
            except CopyError:
                packed.result()  # an error on this side is the cause
                raise

    def fetch(self, results: ResultUnpacker) -> None:
        """Passes every file that has changed since the copy was made to the unpacker."""

        def unpack(stream: BinaryIO) -> None:
            with stream:
                results.unpack(stream)
                stream.read()

        reader, writer = _pipe()
        with ThreadPoolExecutor(1) as thread, suppress(BrokenPipeError), writer:
            unpacked = thread.submit(unpack, reader)
            self._run(_PACK, stdout=writer)
        unpacked.result()

    def discard(self) -> None:
        with suppress(MeslabError):
            self._run('rm -rf "$1" "$1.sent"')

    def _run(
        self,
        script: str,
        *extra: str,
        stdin: BinaryIO | None = None,
        stdout: BinaryIO | None = None,
    ) -> None:
        arguments = self.path, self.results_folder, "-type f" if self.only_files else "", *extra
        words, stderr = ["bash", "-eo", "pipefail", "-c", script, "-", *arguments], io.BytesIO()
        if code := self.execute(words, Streams(stdin, stdout or io.BytesIO(), stderr)):
            printed = stderr.getvalue().decode(errors="replace").strip()[-500:]
            raise CopyError(printed or f"A command in the agent exited with status {code}.")


class _CountingWriter(io.BytesIO):
    def __init__(self, stream: BinaryIO, advance: Callable[[int], None]) -> None:
        self._stream, self._advance = stream, advance

    def write(self, data: Any) -> int:
        self._advance(size := self._stream.write(data))
        return size


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")
