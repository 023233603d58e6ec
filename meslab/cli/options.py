"""The options that several commands share."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from meslab.base.errors import InputError
from meslab.cli import completion, parent_spec
from meslab.cli.console import TerminalReporter
from meslab.spec.drivers import DRIVERS, REMOTE_DRIVERS
from meslab.spec.durations import seconds
from meslab.spec.names import chosen_name, spec_file

if TYPE_CHECKING:
    from meslab.api.cluster import Cluster
    from meslab.spec.model import Spec


def gpu_count(text: str) -> int:
    """Parses the value of --gpus. For a fraction, the error says how to share a GPU."""
    with suppress(ValueError):
        if (number := float(text)).is_integer() and number >= 0:
            return int(number)
    from meslab.spec.resource import sharing_hint

    fix = sharing_hint(text) or "Give a whole number, 0 or more."
    raise InputError(f"--gpus cannot be {text!r}.", fix)


def gpus_option(help_text: str) -> Any:
    return Option(help=help_text, parser=gpu_count, metavar="N")


DEBUG_VARIABLE = "MESLAB_DEBUG"
NODE_HELP = "The node's name. `master` means the leading master."
JOB_HELP = "The job's id or number."
REMOTE = " or ".join(REMOTE_DRIVERS)


def _set_debug(given: bool) -> None:
    if given:
        os.environ[DEBUG_VARIABLE] = "1"


Debug = Annotated[bool, Option("--debug", callback=_set_debug, help="Show tracebacks.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on stdout.")]
Name = Annotated[
    str | None,
    Option(
        help="The cluster's name. Default: $MESLAB_NAME, the name in meslab.yaml, or 'default'.",
        autocompletion=completion.clusters,
    ),
]
File = Annotated[Path | None, Option("--file", "-f", help="The spec file. Default: ./meslab.yaml.")]
Driver = Annotated[
    str | None,
    Option(help=f"Where nodes run: auto, {', '.join(DRIVERS)}.", autocompletion=completion.drivers),
]
Hosts = Annotated[list[str] | None, Option("--host", help="A host for ssh: [USER@]HOST[:PORT].")]
Agents = Annotated[int | None, Option(help="How many agents. Default: 2, or 1 with real GPUs.")]
Gpus = Annotated[
    int | None, gpus_option("GPUs on each agent. Default: 2, or its share of the real GPUs.")
]
Share = Annotated[int | None, Option(help="Let this many jobs share each GPU.")]
GpuMode = Annotated[str | None, Option(help="The kind of GPUs: auto, nvidia, virtual or counted.")]
Resources = Annotated[
    list[str] | None, Option(help="Each agent's resources, such as 'cpus:4;mem:4G;fpgas:{a,b}'.")
]
Attributes = Annotated[
    list[str] | None, Option(help="Each agent's attributes, such as 'rack:r1;hasGpu:true'.")
]
Masters = Annotated[int | None, Option(help="How many masters. Default: 1.")]
Retain = Annotated[bool, Option("--retain", help="Keep a cluster that fails to start.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Answer yes to every question.")]
QuickFaults = Annotated[bool, Option("--quick-faults", help="Detect a lost agent within 5 s.")]
IpHostnames = Annotated[
    bool, Option("--ip-hostnames", help="Use agents' IP addresses as their host names in offers.")
]
Auth = Annotated[bool, Option("--auth", help="Require a login, to keep other users out.")]
NoMarathon = Annotated[bool, Option("--no-marathon", help="Do not start Marathon.")]


def timeout_seconds(text: str | None, option: str = "--timeout") -> float | None:
    if text is None:
        return None
    if (timeout := seconds(text)) is None:
        raise InputError(f"{option}: {text!r} is not a time.", "Give a time such as 90, 5m or 2h.")
    return timeout


def spec_from(given: dict[str, Any]) -> "Spec":
    """Returns the spec that a command's options describe."""
    from meslab.spec.load import load_spec

    plain = "driver", "masters", "agents", "gpus", "share", "gpu_mode"
    options = {key: given[key] for key in plain} | {"name": chosen_name(given["name"])}
    for repeatable in "resources", "attributes", "hosts":
        options[repeatable] = "\n".join(given[repeatable]) if given[repeatable] else None
    for switch in "quick_faults", "ip_hostnames", "auth":
        options[switch] = given.get(switch) or None
    options["marathon"] = False if given["no_marathon"] else None
    return load_spec(spec_file(given["file"]), options, TerminalReporter().warn)


def spec_to_search(name: str, driver: str | None, hosts: list[str] | None) -> "Spec":
    """Returns the spec in which `down` searches. A bad file is ignored unless --driver is given."""
    from meslab.spec.load import load_spec

    options = {"name": name, "driver": driver, "hosts": "\n".join(hosts) if hosts else None}
    with suppress(*([] if driver else [InputError])):
        return load_spec(spec_file(None), options, lambda warning: None)
    return load_spec(None, options, lambda warning: None)


def cluster_from(name: str | None) -> "Cluster":
    from meslab.api.cluster import open_cluster

    return open_cluster(parent_spec.cluster_name(name), TerminalReporter())
