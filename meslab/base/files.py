"""Writes files atomically, locks them and removes folders."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from meslab.base.reporter import Reporter


def absolute(path: str, folder: Path) -> str:
    """Returns a path that the user gave, with `~` expanded and relative to the folder."""
    return os.path.abspath(folder / os.path.expanduser(path))


def nearest_folder(folder: Path) -> Path:
    """Returns the folder if it exists, or else its closest ancestor that does."""
    return next(each for each in (folder, *folder.parents) if os.path.exists(each))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` if the block succeeds. Callers hold a lock."""
    partial = path.with_name(path.name + ".partial")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_private(path: Path, content: bytes) -> None:
    """Writes a file that only its owner can read, and makes its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_bytes(content)


@contextmanager
def locked(path: Path, reporter: Reporter, activity: str) -> Iterator[None]:
    """Holds a lock across processes, and tells the user if it has to wait for the lock."""
    from filelock import FileLock, Timeout

    lock = FileLock(path)
    try:
        lock.acquire(timeout=0.5)
    except Timeout:
        reporter.note(f"Waiting for another meslab command that is {activity}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    """Returns whether a process holds an exclusive lock on the file."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def remove_folder(folder: Path) -> None:
    """Removes a folder, including what tasks made read-only. Symlinks are not followed."""
    with suppress(FileNotFoundError):
        for parent, children, _ in os.walk(folder):
            for child in (Path(parent, name) for name in children):
                if not child.is_symlink() and not os.access(child, os.R_OK | os.W_OK | os.X_OK):
                    child.chmod(stat.S_IRWXU)
        shutil.rmtree(folder)
