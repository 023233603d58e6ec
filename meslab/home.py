"""Where meslab keeps its files."""

import os
from pathlib import Path

import platformdirs


def state_folder() -> Path:
    return (
        Path(os.environ.get("MESLAB_HOME") or platformdirs.user_state_dir("meslab"))
        .expanduser()
        .resolve()
    )


def cache_folder() -> Path:
    if os.environ.get("MESLAB_HOME"):
        return state_folder() / "cache"
    return platformdirs.user_cache_path("meslab").resolve()


def clusters_folder() -> Path:
    return state_folder() / "clusters"
