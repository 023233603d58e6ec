"""The `render` commands, which print what `up` would use."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from meslab.base.errors import InputError
from meslab.cli import options
from meslab.cli.console import TerminalReporter, say, show, show_json
from meslab.cli.views import show_plan

if TYPE_CHECKING:
    from meslab.spec.model import Spec

app = typer.Typer(help="Print what `up` would use, and start nothing.", no_args_is_help=True)


@app.command("compose", help="Print the plan as a compose file that works without meslab.")
@app.command("inventory", help=f"Print the plan as an Ansible inventory, for {options.REMOTE}.")
@app.command("lima", help="Print the Lima definition of the vm driver's virtual machine.")
@app.command("plan", help="Print each node with its Mesos flags.")
@app.command("spec", help="Print the spec, with its defaults filled in.")
def render(
    context: typer.Context,
    file: options.File = None,
    name: options.Name = None,
    driver: options.Driver = None,
    hosts: options.Hosts = None,
    agents: options.Agents = None,
    gpus: options.Gpus = None,
    share: options.Share = None,
    gpu_mode: options.GpuMode = None,
    resources: options.Resources = None,
    attributes: options.Attributes = None,
    masters: options.Masters = None,
    no_marathon: options.NoMarathon = False,
    quick_faults: options.QuickFaults = False,
    ip_hostnames: options.IpHostnames = False,
    auth: options.Auth = False,
    output: Annotated[
        Path | None, typer.Option(help="For compose: the folder for the compose and image files.")
    ] = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    from meslab.drivers.optional import RemoteHosts, VirtualMachine
    from meslab.drivers.registry import open_as
    from meslab.lifecycle.planning import preview
    from meslab.lifecycle.target import resolve

    if output and context.info_name != "compose":
        raise InputError("--output is for `render compose`.", "Redirect the output instead.")
    spec = options.spec_from(context.params)
    if context.info_name == "compose":
        _render_compose(spec, output, as_json)
        return
    if context.info_name == "lima":
        _show_yaml(open_as(VirtualMachine, "vm", spec.name).machine_definition(spec), as_json)
        return
    target = resolve(spec, TerminalReporter())
    plan = preview(target, TerminalReporter().warn)  # also refuses a spec that `up` refuses
    if context.info_name == "plan":
        show_plan(plan, as_json)
    elif context.info_name == "inventory":
        if not isinstance(target.driver, RemoteHosts):
            raise InputError("An inventory is for the ssh and ec2 drivers.", "Give --driver.")
        _show_yaml(target.driver.inventory(target.spec, plan), as_json)
    elif as_json:
        show_json(target.spec.to_dict())
    else:
        show(target.spec.to_yaml().rstrip())


@app.command()
def schema() -> None:
    """Print the JSON Schema of meslab.yaml, for an editor."""
    from meslab.spec.schema import schema

    show_json(schema())


def _render_compose(spec: "Spec", output: Path | None, as_json: bool) -> None:
    from meslab.drivers.engine.compose import compose_file, write_folder
    from meslab.drivers.engine.node_image import compose_folder
    from meslab.lifecycle.compose_plan import compose_plan

    plan = compose_plan(spec, TerminalReporter())
    if output:
        write_folder(spec.name, plan, output)
        say(f"Wrote {output / 'compose.yaml'}, and the node image's files beside it.")
        return
    _show_yaml(compose_file(spec.name, plan, str(compose_folder())), as_json)


def _show_yaml(text: str, as_json: bool) -> None:
    import yaml

    class Loader(yaml.SafeLoader):
        pass

    # This is how Ansible's JSON marks a string that must not be expanded as a template.
    Loader.add_constructor("!unsafe", lambda loader, node: {"__ansible_unsafe": node.value})
    if as_json:
        show_json(yaml.load(text, Loader))
    else:
        show(text.rstrip())
