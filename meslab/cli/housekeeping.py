"""The commands `prune`, `image ls` and `image rm`."""

from typing import Annotated

from typer import Argument, Option

from meslab.base.errors import DeclinedError
from meslab.base.recordio import Json
from meslab.base.wording import counted, listed, size_text
from meslab.cli import options
from meslab.cli.console import TerminalReporter, say, show, show_json, show_table

_LABELS = {
    "sandboxes": "sandboxes of ended tasks",
    "jobs": "ended jobs, with their output",
    "layers": "layers of replaced images",
    "images": "unused images",
    "node_images": "old node images",
}
_MAX_USERS_SHOWN = 5


def prune(
    everything: Annotated[
        bool, Option("--all", "-a", help="Also remove the loaded images that nothing uses.")
    ] = False,
    older_than: Annotated[
        str | None, Option(metavar="TIME", help="Keep sandboxes and jobs that ended since then.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the sizes, and free nothing.")] = False,
    yes: options.Yes = False,
    name: options.Name = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Show what old sandboxes, jobs and images take, and free it."""
    min_age = options.timeout_seconds(older_than, "--older-than")
    pruning = options.cluster_from(name)._pruning(everything, min_age)
    report = pruning.report()
    if not as_json:
        _show_report(report)
    if not everything and (unused := pruning.unused_images):
        say(f"Nothing uses {counted(len(unused), 'loaded image')}, which --all would remove.")
    total = size_text(report["size"])
    if pruning.is_empty():
        say("There is nothing to free.")
    elif dry_run:
        say(f"This was a dry run. `prune` would free {total}.")
    elif TerminalReporter(agrees=yes).confirm(f"Free {total}? That cannot be undone."):
        pruning.free()
        say(f"Freed {total}.")
    else:
        raise DeclinedError("Nothing was freed.", f"--yes frees {total} without a question.")
    if as_json:
        show_json(report)


def _show_report(report: Json) -> None:
    rows = [
        [label, str(part["count"]), size_text(part["size"]), " ".join(part.get("names", []))]
        for kind, label in _LABELS.items()
        if (part := report[kind])["count"]
    ]
    if rows:
        show_table(["WHAT", "COUNT", "SIZE", "NAMES"], rows)


def list_images(
    name: options.Name = None, as_json: options.Json = False, debug: options.Debug = False
) -> None:
    """List the images that are loaded into the agents, with their sizes and what needs them."""
    images = options.cluster_from(name).images()
    if as_json:
        show_json(images)
    elif images:
        rows = [[each["name"], size_text(each["size"]), _users(each["used_by"])] for each in images]
        show_table(["IMAGE", "SIZE", "USED BY"], rows)
    else:
        say("The cluster has no loaded images.")


def _users(users: list[str]) -> str:
    return listed(users, _MAX_USERS_SHOWN) or "-"


def remove_images(
    images: Annotated[list[str], Argument(metavar="IMAGE...", help="The images' names.")],
    name: options.Name = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Remove loaded images from the agents. Your own Docker engine keeps them."""
    names = options.cluster_from(name).remove_images(images)
    if as_json:
        show_json({"removed": names})
    else:
        show(f"Removed {', '.join(names)} from the agents.")
