"""`render`: what `up` would use, written out."""

import typer

from meslab.cli import options
from meslab.cli.console import TerminalReporter, show, show_json
from meslab.cli.views import show_plan

app = typer.Typer(help="Show what `up` would use. Nothing is started.", no_args_is_help=True)


@app.command("plan", help="Each node with its Mesos flags.")
@app.command("spec", help="The spec, with its defaults filled in.")
def render(
    context: typer.Context,
    file: options.File = None,
    name: options.Name = None,
    driver: options.Driver = None,
    agents: options.Agents = None,
    gpus: options.Gpus = None,
    gpu_mode: options.GpuMode = None,
    resources: options.Resources = None,
    attributes: options.Attributes = None,
    masters: options.Masters = None,
    no_marathon: options.NoMarathon = False,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    from meslab.intent import Intent

    intent = Intent.of(options.spec_from(context.params))
    plan = intent.preview(TerminalReporter().warn)  # for a spec too: it refuses what `up` would
    if context.info_name == "plan":
        show_plan(plan, as_json)
    elif as_json:
        show_json(intent.spec.model_dump())
    else:
        show(intent.spec.to_yaml().rstrip())
