"""The commands `exec`, `ssh`, `open` and `image load`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Typer

from meslab.cli import completion, housekeeping, options
from meslab.cli.console import say, show, show_json

image_app = Typer(help="Manage the Docker images that tasks use.", no_args_is_help=True)


def execute(
    node: Annotated[str, Argument(help=options.NODE_HELP, autocompletion=completion.nodes)],
    command: Annotated[list[str], Argument(metavar="COMMAND", help="The command to run.")],
    name: options.Name = None,
    debug: options.Debug = False,
) -> None:
    """Run a command in a node, outside Mesos, and exit with the command's status."""
    stdin, stdout, stderr = sys.stdin.buffer, sys.stdout.buffer, sys.stderr.buffer
    done = options.cluster_from(name).exec(node, command, stdin=stdin, stdout=stdout, stderr=stderr)
    raise Exit(done.exit_code)


def ssh(
    node: Annotated[
        str, Argument(help="A node's name, or a host's.", autocompletion=completion.nodes)
    ],
    command: Annotated[
        list[str] | None, Argument(metavar="COMMAND", help="The command. Default: a shell.")
    ] = None,
    name: options.Name = None,
    debug: options.Debug = False,
) -> None:
    """Log in to the host of a node on ssh or ec2, or run a command there."""
    stdin, stdout, stderr = sys.stdin.buffer, sys.stdout.buffer, sys.stderr.buffer
    # As with ssh, a single argument is a line for the host's shell.
    given = command[0] if command and not command[1:] else command or None
    done = options.cluster_from(name).ssh(node, given, stdin=stdin, stdout=stdout, stderr=stderr)
    raise Exit(done.exit_code)


def open_ui(name: options.Name = None, debug: options.Debug = False) -> None:
    """Open the web UIs of Mesos and Marathon in a browser."""
    import webbrowser

    from meslab.clients.master import check_web_ui

    cluster = options.cluster_from(name)
    check_web_ui(cluster.master_url)
    urls = list(filter(None, [cluster.master_url, cluster.marathon_url]))
    show("\n".join(urls))
    if login := cluster._record.plan.login:  # in a URL, it would be on the browser's command line
        say(f"Log in as {login.principal!r}. The password is MESOS_SECRET in `meslab env`.")
    if not all(map(webbrowser.open, urls)):
        say("No browser could be started on this machine.")


@image_app.command()
def load(
    image: Annotated[str, Argument(help="An image's name, or a file from `docker save`.")],
    name: options.Name = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Load a Docker image into the agents. An image that is not on this machine is pulled first."""
    is_path = image.startswith((".", "/", "~")) or image.endswith((".tar", ".tar.gz", ".tgz"))
    names = options.cluster_from(name).load_image(Path(image) if is_path else image)
    if as_json:
        show_json({"images": names})
    else:
        show(f"Tasks can now use {', '.join(names)}.")


image_app.command("ls")(housekeeping.list_images)
image_app.command("rm")(housekeeping.remove_images)
