"""Finds meslab.yaml in a parent folder, for a command that would otherwise find no cluster."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from meslab.base.errors import InputError
from meslab.cli.console import TerminalReporter, say
from meslab.spec.names import (
    DEFAULT_FILE,
    DEFAULT_NAME,
    chosen_name,
    current_name,
    name_in,
    spec_file,
)


def cluster_name(given: str | None) -> str:
    """Returns the name of the cluster that a command other than `up` and `down` means."""
    return name_in(file) if (file := _parent_file(given)) else current_name(given)


def file_of_cluster(given: str | None) -> Path | None:
    """Returns a parent folder's file, if it applies and its cluster exists."""
    with suppress(InputError):
        if (file := _parent_file(given)) and _is_stored(name_in(file)):
            return file
    return None


def file_for_up(given: str | None, yes: bool) -> Path | None:
    """Returns a parent folder's file, if it applies and the user wants it."""
    if not (file := _parent_file(given)):
        return None
    if _can_ask(yes):
        question = f"This folder has no {DEFAULT_FILE}. Use {file} in place of the defaults?"
        return file if TerminalReporter().confirm(question) else None
    say(f"{file} is not used, since it is in a parent folder. To use it, give it with --file.")
    return None


def name_for_down(given: str | None, yes: bool) -> str:
    """Returns the name of the cluster to remove. The user must agree to a parent folder's."""
    from meslab.state.clusters import cluster_names

    # A cluster that has lost its state file is still one that `down` finds.
    if (file := file_of_cluster(given)) and DEFAULT_NAME not in cluster_names():
        name = name_in(file)
        if not _can_ask(yes):
            say(f"The cluster {name!r} of {file} is kept. `meslab down --name {name}` removes it.")
        elif TerminalReporter().confirm(f"Remove the cluster {name!r}, which {file} names?"):
            return name
    return current_name(given)


def _can_ask(yes: bool) -> bool:
    """Returns False for a script, whose --yes is about its own cluster and not about another."""
    return not yes and sys.stdin.isatty() and sys.stderr.isatty()


def _parent_file(given: str | None) -> Path | None:
    """Returns the nearest parent's file, unless the name, this folder or `default` decides."""
    if chosen_name(given) is not None or spec_file(None):
        return None
    with suppress(FileNotFoundError):  # the current folder has been deleted
        files = (folder / DEFAULT_FILE for folder in Path.cwd().parents)
        if (file := next(filter(os.path.isfile, files), None)) and not _is_stored(DEFAULT_NAME):
            return file
    return None


def _is_stored(name: str) -> bool:
    """Returns whether this machine has a record of the cluster. No driver is asked."""
    from meslab.drivers.hosts.hosts_file import HostsFile
    from meslab.state.store import stored_names

    return name in stored_names() or HostsFile(name).folder.is_dir()
