"""The folders in which meslab keeps its files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

_pinned: dict[str, Path] = {}


@contextmanager
def pinned() -> Iterator[None]:
    """Keeps the same state and cache folders for the block, even if the environment changes."""
    before = dict(_pinned)
    _pinned.update(state=state_folder(), cache=cache_folder())
    try:
        yield
    finally:
        _pinned.clear()
        _pinned.update(before)


def state_folder() -> Path:
    if _pinned:
        return _pinned["state"]
    folder = os.environ.get("MESLAB_HOME") or platformdirs.user_state_dir("meslab")
    return Path(folder).expanduser().resolve()


def cache_folder() -> Path:
    if _pinned:
        return _pinned["cache"]
    if os.environ.get("MESLAB_HOME"):
        return state_folder() / "cache"
    return platformdirs.user_cache_path("meslab").resolve()


def kept_logs_folder(cluster: str) -> Path:
    """Returns the folder for the node logs of a failed `up`."""
    return state_folder() / "failed" / cluster


def images_lock(cluster: str) -> Path:
    return state_folder() / "locks" / f".{cluster}.images"


def jobs_folder(cluster: str) -> Path:
    return clusters_folder() / cluster / "jobs"


def queue_folder(cluster: str) -> Path:
    """Returns the folder of a scheduler that runs on this machine."""
    return jobs_folder(cluster) / "queue"


def last_job_file(cluster: str) -> Path:
    """Returns the file with the id of the latest detached job, for shell completion."""
    return jobs_folder(cluster) / "last"


def clusters_folder() -> Path:
    return state_folder() / "clusters"
