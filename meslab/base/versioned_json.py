"""Reads and writes the JSON files in which meslab stores state. Each has a format version."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from meslab.base.errors import MeslabError
from meslab.base.files import replacing
from meslab.base.recordio import Json


class DamagedFileError(ValueError):
    """A stored file is not JSON, or lacks what its format version has."""


class NewerFormatError(MeslabError):
    """A stored file has a format version that this release does not know."""


@contextmanager
def reading_versioned(path: Path, version: int, subject: str) -> Iterator[Json]:
    """Yields the file's content without its version, for the block to take apart.

    A missing or mistyped value in the block becomes DamagedFileError. A file of a newer format is
    a NewerFormatError that names the `subject`.
    """
    try:
        data = json.loads(path.read_bytes())
        if data.pop("version") > version:
            raise NewerFormatError(f"{subject} was made by a newer meslab.", "Upgrade meslab.")
        yield data
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedFileError(str(error)) from error


def write_versioned(path: Path, version: int, data: Json) -> None:
    """Replaces the file atomically. Its folder must exist."""
    with replacing(path) as partial:
        partial.touch(mode=0o600)  # a plan may hold secrets
        partial.write_text(json.dumps({"version": version} | data, indent=1))
