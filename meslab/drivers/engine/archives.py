"""Builds tar archives in memory, for the engine's API."""

import io
import tarfile
from collections.abc import Collection, Mapping


def add_file(archive: tarfile.TarFile, path: str, content: bytes, mode: int = 0o644) -> None:
    member = tarfile.TarInfo(path)
    member.size, member.mode = len(content), mode
    archive.addfile(member, io.BytesIO(content))


def archive_of(files: Mapping[str, bytes], private: Collection[str] = ()) -> io.BytesIO:
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for path, content in files.items():
            add_file(archive, path.lstrip("/"), content, 0o600 if path in private else 0o644)
    stream.seek(0)
    return stream
