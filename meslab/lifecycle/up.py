"""Starts, resumes or changes a cluster as its spec describes, and rolls back if that fails."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from meslab.base.errors import DeclinedError, MeslabError
from meslab.base.reporter import Reporter
from meslab.drivers.interface import Driver
from meslab.drivers.loopback import can_listen
from meslab.drivers.optional import Billed, RemoteHosts
from meslab.lifecycle.cards import cards_lock, check_cards_free
from meslab.lifecycle.consent import confirm_change, refuse_impossible_change
from meslab.lifecycle.faults import Faults, check_ports
from meslab.lifecycle.jobs import resume_queue
from meslab.lifecycle.planning import expected_changes, plan_with_ports, preview
from meslab.lifecycle.target import Target, resolve
from meslab.plan.facts import Capabilities
from meslab.plan.model import Plan, PlannedNode
from meslab.spec.model import Spec
from meslab.state.readiness import wait_until_usable
from meslab.state.store import Record, Store

_NO_CUDA = "CUDA does not run"
_FALLBACK_GPU_MODES = {
    "virtual": f"Mesos schedules and fences them, but {_NO_CUDA}",
    "counted": "Mesos schedules them, but does not fence them",
}


class PortTakenError(MeslabError):
    """Another program bound a planned port before the node could."""


def bring_up(asked: Spec, reporter: Reporter, retain: bool) -> tuple[Record, bool]:
    """Creates, resumes or changes the cluster. Returns its record, and whether it is new.

    With `retain`, a new cluster that fails to start is kept.
    """
    store = Store(asked.name)
    with store.lock(reporter):
        # Resolve.
        target = resolve(asked, reporter)
        driver = target.driver
        if target.capabilities.provisional:  # the driver needs its image or machine to find GPUs
            without_marathon = target.asked.model_copy(update={"marathon": False})
            target = replace(target, capabilities=driver.prepare(without_marathon))

        # Preview. Bad input is refused here, before anything is paid for or started.
        refuse_impossible_change(target)
        expected, agreed = preview(target, reporter.warn), set()
        if target.changes():
            confirm_change(target, expected, changes := expected_changes(target, expected))
            agreed = changes.ending

        with _mentioning_costs(driver):
            if isinstance(driver, RemoteHosts) or target.nodes_to_start(expected):
                if target.why_this_driver:
                    reporter.note(f"Using the {driver.name} driver. {target.why_this_driver}")

                # Ask.
                if isinstance(driver, Billed) and (quote := driver.quote(target.asked)):
                    reporter.note(quote)
                    if not reporter.confirm("Start them?"):
                        raise DeclinedError("No instance was started.", "--yes agrees to the cost.")

                # Prepare. The driver may get less than it expected, so the plan is made again.
                capabilities = driver.prepare(target.asked)
                target = replace(target, capabilities=capabilities, is_prepared=True)

            # Plan. The preview has given its warnings already.
            has_local_cards = bool(target.capabilities.cards) and not target.spec.has_remote_hosts
            with (
                cards_lock(has_local_cards, reporter),
                plan_with_ports(target, warn=lambda repeated: None) as plan,
            ):
                filled, given = target.spec.to_dict(), target.asked.to_dict()
                record = Record(asked.name, driver.name, filled, plan, asked=given)
                if target.existing:
                    check_cards_free(target.nodes_to_start(plan), target.spec, driver)

                # Start and wait. If either fails, roll back.
                if target.existing and target.changes():
                    _change(target, record, agreed)
                else:
                    _start(target, record, retain)

    for notice in _fallback_notices(asked, target):
        reporter.note(notice)
    return record, not target.existing


def _start(target: Target, record: Record, retain: bool) -> None:
    """Starts a new cluster, or the nodes of an existing cluster that are not running."""
    driver, plan, store = target.driver, record.plan, Store(record.name)
    if target.existing:
        nodes = _clear_dead_nodes(target, plan)
        record = replace(record, deactivated=target.existing.deactivated)
    else:
        nodes = plan.nodes
        _remove_leftovers(target, store)
    with _rolling_back(target, plan, nodes, retain):
        store.write(record)  # first, so that a crash leaves a known cluster
        if nodes:
            driver.start(target.spec, plan, nodes)
        else:
            driver.reconnect(target.spec, plan)
        wait_until_usable(plan, nodes, driver)
    if record.deactivated:
        from meslab.lifecycle.draining import reactivate_agents

        reactivate_agents(Faults(record, driver))
    resume_queue(plan, driver)
    if isinstance(driver, RemoteHosts):
        driver.leave_unused_hosts(plan)  # which a change that was cut short has left


def _change(target: Target, record: Record, agreed: set[str]) -> None:
    """Applies a changed spec. Asks again if it stops other nodes than the user has agreed to."""
    from meslab.lifecycle.change import apply_change

    changes = target.node_changes(record.plan)
    if (changes.ending - agreed) & target.running():
        confirm_change(target, record.plan, changes)
    apply_change(target, record)


def _remove_leftovers(target: Target, store: Store) -> None:
    """Removes what is left of an earlier cluster of this name whose state was lost."""
    if isinstance(target.driver, RemoteHosts):
        target.driver.remove_leftovers(target.spec)
    else:
        target.driver.remove()
    store.remove_kept_logs()


def _clear_dead_nodes(target: Target, plan: Plan) -> Sequence[PlannedNode]:
    """Ends an existing cluster's faults, then stops and returns the nodes that must restart."""
    existing, driver, reporter = target.existing, target.driver, target.driver.reporter
    if existing and existing.faults:
        reporter.note(f"Resuming {', '.join(existing.faults)}.")
        Faults(existing, driver).end_faults(existing.plan.nodes, target.running())
    if not (nodes := target.nodes_to_start(plan)):
        reporter.note(f"The cluster {driver.cluster!r} is already running.")
        return nodes
    if len(nodes) == len(plan.nodes):
        reporter.note(f"Resuming the cluster {driver.cluster!r}.")
    else:
        reporter.note(f"Restarting {', '.join(node.name for node in nodes)}.")
    driver.stop(nodes)
    check_ports(nodes, driver.cluster)
    return nodes


def _fallback_notices(asked: Spec, target: Target) -> list[str]:
    """Returns a notice for each automatic choice that fell back, such as virtual GPUs."""
    capabilities, best_mode = target.capabilities, target.capabilities.gpu_modes[0]
    if not capabilities.base_image:
        return _embedded_notices(target.spec, capabilities)
    groups = zip(asked.agents, target.spec.agents, strict=True)
    notices = []
    if best_mode in _FALLBACK_GPU_MODES and any(
        given.gpu_mode in ("auto", "shared") and filled.gpus for given, filled in groups
    ):
        meaning = _FALLBACK_GPU_MODES[best_mode]
        if _NO_CUDA in capabilities.gpu_limit:
            meaning = meaning.removesuffix(f", but {_NO_CUDA}")
        notices.append(f"GPUs are {best_mode}: {meaning}. {capabilities.gpu_limit}")
    if asked.marathon is None and not target.spec.marathon:
        why = capabilities.alternative or (
            "The cluster was started with --no-marathon. "
            "To add Marathon, put `marathon: true` in meslab.yaml, and run `meslab up`."
        )
        notices.append(f"This cluster has no Marathon. {why}")
    return notices


def _embedded_notices(spec: Spec, capabilities: Capabilities) -> list[str]:
    lacks = f"The {capabilities.driver} driver has no Marathon"
    if any(group.gpu_mode == "nvidia" for group in spec.agents):
        fence = "meslab fences the cards itself, with Landlock, which is untried on a real card."
        return [f"{lacks}. {fence}", "`meslab verify` tests the fence, and CUDA behind it."]
    if "nvidia" in capabilities.gpu_modes:
        return [f"{lacks}, and only counts GPUs. `--gpu-mode nvidia` fences them."]
    return [f"{lacks} and no fencing: GPUs are only counted.", capabilities.alternative]


@contextmanager
def _rolling_back(
    target: Target, plan: Plan, started: Sequence[PlannedNode], retain: bool
) -> Iterator[None]:
    """Stops the started nodes if the block fails, or removes the whole cluster if it is new.

    A new cluster is kept with `retain`, and on paid hosts, which take long to set up again.
    """
    driver, store = target.driver, Store(target.driver.cluster)
    try:
        yield
    except BaseException as error:
        if target.existing and started:
            driver.stop(started)
        if target.existing or _running_costs(driver):
            raise
        if retain:
            outcome = f"The cluster was kept. `meslab down --name {store.name}` removes it."
        else:
            outcome = _remove(driver, plan, store)
        if not isinstance(error, MeslabError):
            raise
        for node in plan.nodes if not store.read() else ():
            if not node.host and not can_listen(node):
                port = node.address[1]
                cause = f"Another program took the port {port} before {node.name} could bind it."
                raise PortTakenError(cause, f"Run `meslab up` again. {outcome}") from error
        raise _with_outcome(error, outcome) from error


@contextmanager
def _mentioning_costs(driver: Driver) -> Iterator[None]:
    """Tells the user, if the block fails, that the cluster's hosts still cost money."""
    try:
        yield
    except BaseException as error:
        costs = _running_costs(driver)
        if costs and isinstance(error, MeslabError):
            raise _with_outcome(error, costs) from error
        if costs:
            driver.reporter.warn(costs)
        raise


def _running_costs(driver: Driver) -> str:
    return driver.running_costs() if isinstance(driver, Billed) else ""


def _remove(driver: Driver, plan: Plan, store: Store) -> str:
    """Removes the cluster but for its logs, and returns a sentence on how that went."""
    try:
        driver.stop(plan.nodes)
        for node in plan.nodes:
            with suppress(OSError, MeslabError):  # the disk, or a host, may be what failed
                store.keep_log(node.name, driver.log(node))
        driver.remove()
    except MeslabError as error:
        fix = f"Run `meslab down --name {store.name}`."
        return f"Removing the cluster failed too: {error.cause} {fix}"
    store.delete()
    return f"The cluster was removed. Its logs are in {store.kept_logs}"


def _with_outcome(error: MeslabError, outcome: str) -> MeslabError:
    space = "" if error.fix.endswith("\n") else " "
    kind = DeclinedError if isinstance(error, DeclinedError) else MeslabError
    return kind(error.cause, f"{error.fix}{space}{outcome}".strip())
