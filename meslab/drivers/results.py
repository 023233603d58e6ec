"""Unpacks the files that tasks changed on a host, without overwriting the user's own changes."""

import filecmp
import itertools
import os
import secrets
import shutil
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

Stamp = tuple[int, int, int]
"""A file's inode, size and modification time, which show whether it has changed."""


def stamp_of(path: Path) -> Stamp | None:
    with suppress(FileNotFoundError):
        status = path.lstat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


class ResultUnpacker:
    def __init__(self, folder: Path, sent: Mapping[Path, Stamp | None], host: str) -> None:
        # `sent` has each file's stamp from the time when it was copied to the host.
        self._sent, self._host = sent, host
        self._folders = {PurePosixPath(): folder}
        self.count = 0
        """How many files, links and folders have been unpacked."""
        self.renamed: list[Path] = []
        """The results that were given another name, since the local file had changed meanwhile."""
        self.written: dict[Path, Stamp | None] = {}
        """The stamps of the results that have been written under their own names."""

    def unpack(self, stream: BinaryIO) -> None:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    raise tarfile.TarError(f"{member.name!r} is outside the folder")
                self._folders[PurePosixPath()].mkdir(exist_ok=True)
                self.count += 1
                if member.isdir():
                    self._folder(name)
                elif member.isfile() or member.issym():
                    self._extract(archive, member, self._folder(name.parent) / name.name)

    def _folder(self, name: PurePosixPath) -> Path:
        """Creates a folder and returns its path. Follows no link, which could lead anywhere."""
        if name not in self._folders:
            path = self._folder(name.parent) / name.name
            if path.is_symlink() or (path.exists() and not path.is_dir()):
                path = self._other_name(path)
            path.mkdir(exist_ok=True)
            self._folders[name] = path
        return self._folders[name]

    def _extract(self, archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
        partial = path.with_name(f".meslab-{secrets.token_hex(6)}")
        try:
            if content := member.isfile() and archive.extractfile(member):
                with partial.open("xb") as file:
                    shutil.copyfileobj(content, file)
                partial.chmod(member.mode & 0o777)
                os.utime(partial, (member.mtime, member.mtime))
            else:
                partial.symlink_to(member.linkname)
            if not _is_identical(partial, path):
                if stamp_of(path) in (None, self._sent.get(path)):  # the user has not changed it
                    partial.replace(path)
                    self.written[path] = stamp_of(path)
                else:
                    partial.replace(self._other_name(path))
        finally:
            partial.unlink(missing_ok=True)

    def _other_name(self, path: Path) -> Path:
        numbers = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        names = (path.with_name(f"{path.name}.from-{self._host}{each}") for each in numbers)
        self.renamed.append(next(name for name in names if not os.path.lexists(name)))
        return self.renamed[-1]


def _is_identical(new: Path, old: Path) -> bool:
    if not os.path.lexists(old) or new.lstat().st_mode != old.lstat().st_mode:
        return False
    if new.is_symlink():
        return new.readlink() == old.readlink()
    return filecmp.cmp(new, old, shallow=False)
