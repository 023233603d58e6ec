"""Plans how the files that a node's flags name, and the secrets in its flags, reach the node."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import PurePosixPath

from meslab.plan.model import PlannedNode
from meslab.spec.flag_values import (
    MARATHON_SECRET_FLAG,
    SECRET_JSON_FLAGS,
    file_flag_value,
    is_inline_json,
    named_file,
)

FLAGS_FOLDER = "/opt/meslab/flags"


def files_named_by(node: PlannedNode) -> dict[str, str]:
    """Returns the path that each flag names, by the flag. Mounts and secrets are left out."""
    mounts = [bind["target"] for bind in node.container.binds] if node.container else []
    paths = {name: named_file(name, value) for name, value in node.flags.items()}
    return {
        name: path
        for name, path in paths.items()
        if path is not None
        and path not in (node.secrets or ())
        and not any(map(PurePosixPath(path).is_relative_to, mounts))
    }


def flags_folder(node: PlannedNode) -> str:
    if node.container:
        return FLAGS_FOLDER
    return str(PurePosixPath(node.flags["work_dir"]).with_name("flags"))


def with_flag_files(node: PlannedNode, copied: Collection[str]) -> PlannedNode:
    """Returns the node with its secrets in files, and with copies of the `copied` flags' files.

    Every user of a machine can read a daemon's command line, even that of one in a container.
    A node that is a plain process reads the user's files in place.
    """
    container, flags, secrets = node.container, dict(node.flags), dict(node.secrets or {})
    folder = flags_folder(node)
    if container:
        files = {name: path for name, path in files_named_by(node).items() if name in copied}
        flags |= {name: file_flag_value(name, f"{folder}/{name}") for name in files}
        copies = {f"{folder}/{name}": path for name, path in files.items()}
        container = replace(container, files=container.files | copies)
    for name, value in node.flags.items():
        if name == MARATHON_SECRET_FLAG or (
            name in SECRET_JSON_FLAGS and is_inline_json(name, value)
        ):
            del flags[name]
            name += "_file" if name == MARATHON_SECRET_FLAG else ""
            flags[name], secrets[f"{folder}/{name}"] = (
                file_flag_value(name, f"{folder}/{name}"),
                value,
            )
    return replace(node, flags=flags, container=container, secrets=secrets or None)
