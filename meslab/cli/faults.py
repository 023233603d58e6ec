"""The `node` commands, which inject faults, and add and remove agents."""

from typing import Annotated

from typer import Argument, Context, Option, Typer

from meslab.cli import completion, options
from meslab.cli.console import say, show_json

app = Typer(help="Inject faults, and add or remove agents.", no_args_is_help=True)

_PAST_TENSE = {
    **{"stop": "Stopped", "start": "Started", "kill": "Killed", "remove": "Removed"},
    **{"pause": "Paused", "resume": "Resumed", "cut": "Cut off", "heal": "Reconnected"},
    "restart": "Restarted",
}


@app.command("remove", help="Remove an agent from the cluster permanently.")
@app.command("heal", help="Reconnect an agent that was cut off from the masters.")
@app.command("cut", help="Cut an agent off from the masters. Its tasks keep running.")
@app.command("resume", help="Resume a paused node.")
@app.command("pause", help="Pause a node and its tasks.")
@app.command("kill", help="Kill a node and its tasks at once, as a power failure would.")
@app.command("restart", help="Restart only a node's daemon. Checkpointed tasks keep running.")
@app.command("start", help="Start a stopped node, and wait until it is usable.")
@app.command("stop", help="Stop a node with SIGTERM, which also ends its tasks.")
def act(
    context: Context,
    node: Annotated[str, Argument(help=options.NODE_HELP, autocompletion=completion.nodes)],
    name: options.Name = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    cluster, action = options.cluster_from(name), str(context.info_name)
    if action in ("start", "resume"):
        target = cluster._node_to_restore(node, prefer_paused=action == "resume")
    else:
        target = cluster.node(node)
    getattr(target, action)()
    _report(_PAST_TENSE[action], target.name, as_json)


@app.command()
def add(
    group: Annotated[str | None, Option(help="The group to copy. Default: the first.")] = None,
    gpus: Annotated[
        int | None, options.gpus_option("The number of GPUs. Default: the group's.")
    ] = None,
    gpu_mode: options.GpuMode = None,
    resources: options.Resources = None,
    attributes: options.Attributes = None,
    name: options.Name = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Add an agent, and wait until it is registered."""
    agent = options.cluster_from(name).add_agent(
        group,
        gpus=gpus,
        gpu_mode=gpu_mode,
        resources="\n".join(resources) if resources else None,
        attributes="\n".join(attributes) if attributes else None,
    )
    _report("Added", agent.name, as_json)


def _report(done: str, node: str, as_json: bool) -> None:
    say(f"{done} {node}.")
    if as_json:
        show_json({"node": node})
