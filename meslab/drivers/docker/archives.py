"""Tar archives made in memory, as the engine's API takes them."""

import io
import tarfile


def add_file(archive: tarfile.TarFile, path: str, content: bytes) -> None:
    member = tarfile.TarInfo(path)
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))
