"""The commands `up`, `stop`, `reset` and `down`."""

import sys
from typing import Annotated, Any

from typer import Context, Exit, Option

from meslab.base.errors import DeclinedError, InputError, MeslabError
from meslab.cli import options, parent_spec
from meslab.cli.console import TerminalReporter, fail, say, show_json
from meslab.cli.views import show_plan, show_status
from meslab.spec.names import DEFAULT_NAME, spec_file


def up(
    context: Context,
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
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and start nothing.")] = False,
    retain: options.Retain = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Start a cluster, resume a stopped cluster, or apply a changed spec."""
    from meslab.api.up import start_cluster
    from meslab.drivers.optional import Billed
    from meslab.lifecycle.auth import AUTH_ADVICE, has_other_login_users
    from meslab.lifecycle.consent import confirm_change, refuse_impossible_change
    from meslab.lifecycle.planning import expected_changes, preview
    from meslab.lifecycle.target import resolve, stored_spec_or

    given = context.params | {"file": spec_file(file) or parent_spec.file_for_up(name, yes)}
    spec, reporter = options.spec_from(given), TerminalReporter(agrees=yes)
    if not _describes_a_cluster(given):
        spec = stored_spec_or(spec)
    if not dry_run:
        cluster = start_cluster(spec, reporter, retain)
        if cluster._created and "auth" not in spec.model_fields_set and has_other_login_users():
            say(AUTH_ADVICE)
        show_status(cluster.status(), as_json)
        return
    target = resolve(spec, reporter)
    refuse_impossible_change(target)
    plan = preview(target, reporter.warn)
    if target.changes():
        confirm_change(target, plan, expected_changes(target, plan), ask=False)
    show_plan(plan, as_json)
    if isinstance(target.driver, Billed) and (quote := target.driver.quote(target.asked)):
        say(quote)
    names = ", ".join(node.name for node in target.nodes_to_start(plan)) or "nothing"
    say(f"This was a dry run. `up` would start {names}, on the {target.driver.name} driver.")


def _describes_a_cluster(given: dict[str, Any]) -> bool:
    """Returns whether `up` has a spec file, or any option that says what the cluster is to have."""
    others = {"file", "name", "driver", "dry_run", "retain", "yes", "as_json", "debug"}
    values = (value for key, value in given.items() if key not in others)
    is_given = (
        value is not None and value is not False and value not in ((), []) for value in values
    )
    return bool(given["file"]) or any(is_given)


def stop(
    name: options.Name = None, as_json: options.Json = False, debug: options.Debug = False
) -> None:
    """Stop a cluster's nodes, and keep its queue, history, apps and volumes for `up`."""
    report = options.cluster_from(name).stop()
    if as_json:
        show_json(report)


def reset(
    name: options.Name = None, as_json: options.Json = False, debug: options.Debug = False
) -> None:
    """End a cluster's jobs, frameworks, apps, reservations and faults, and keep it running."""
    cluster = options.cluster_from(name)
    report = cluster.reset()
    for change in report["changes"]:
        say(change["message"])
    if not report["changes"]:
        say(f"The cluster {cluster.name!r} was clean already.")
    if as_json:
        show_json(report)


def down(
    name: options.Name = None,
    everything: Annotated[bool, Option("--all", help="Remove every cluster.")] = False,
    driver: Annotated[
        str | None,
        Option(help=f"Where to search for a cluster whose state is lost: {options.REMOTE}."),
    ] = None,
    hosts: options.Hosts = None,
    vm: Annotated[bool, Option("--vm", help="Also remove the vm driver's VM.")] = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Remove a cluster, with its tasks, their sandboxes and the logs."""
    from meslab.lifecycle.down import remove_cluster, remove_lost_cluster
    from meslab.state.clusters import cluster_names

    if everything and name is not None:
        raise InputError("--all and --name contradict each other.", "Give only one option.")
    removed, exit_code = [], 0
    reporter = TerminalReporter(yes, quiet=vm)  # with --vm, the note that the VM is kept is wrong
    for each in cluster_names() if everything else [parent_spec.name_for_down(name, yes)]:
        try:
            _confirm_down(each, reporter)
            known = remove_cluster(each, reporter)
            if known or remove_lost_cluster(options.spec_to_search(each, driver, hosts), reporter):
                removed.append(each)
                say(f"Removed the cluster {each!r}.")
            else:
                say(f"There is no cluster named {each!r}. `meslab ls` lists the clusters.")
        except MeslabError as error:
            if not everything:
                raise
            fail(error)
            exit_code = 1
    if vm:
        from meslab.drivers.optional import VirtualMachine
        from meslab.drivers.registry import open_as

        open_as(VirtualMachine, "vm", DEFAULT_NAME, TerminalReporter()).remove_machine()
    if as_json:
        show_json({"removed": removed})
    raise Exit(exit_code)


def _confirm_down(name: str, reporter: TerminalReporter) -> None:
    """Says what work `down` ends. On a terminal, it asks whether to go ahead."""
    from meslab.lifecycle.down import what_down_ends

    if not (work := what_down_ends(name)):
        return
    text = f"Removing the cluster {name!r} ends:" + "".join(f"\n  {each}" for each in work)
    if reporter.agrees or not sys.stdin.isatty():
        say(text)
    elif not reporter.confirm(f"{text}\nRemove the cluster, with all its jobs' output?"):
        raise DeclinedError(
            f"The cluster {name!r} was left as it is.",
            "`meslab stop` frees its memory and GPUs, and keeps its queue, apps and volumes.",
        )
