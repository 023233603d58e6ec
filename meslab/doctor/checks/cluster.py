"""Checks a running cluster: its nodes, the agents' flags, GPU totals, offers, names and guards."""

from meslab.base.errors import RESTART_HINT, MeslabError
from meslab.clients.master import QUEUE_FRAMEWORK
from meslab.doctor.checks.verdict import Verdict, count, of_error
from meslab.doctor.facts import ClusterView, Facts
from meslab.spec.attributes import parse_attributes
from meslab.spec.resource import amount
from meslab.spec.resources import parse_resources
from meslab.state.hostnames import HOSTNAME_FIX
from meslab.verify.result import CheckResult, short_list, worst_result

_ISOLATOR = "gpu/nvidia"
_THEN_APPLY = "Then run `meslab up`."


def cluster(facts: Facts) -> Verdict:
    if isinstance(facts.cluster, MeslabError):
        return of_error("fail", facts.cluster)
    if facts.cluster is None:
        return _no_cluster(facts)
    status, name = facts.cluster.status, f"The cluster {facts.spec.name!r}"
    if faults := [f"{node} is {fault}" for node, fault in facts.cluster.faults.items()]:
        return Verdict(
            "fail", f"{short_list(faults)}, on purpose.", "Run `meslab node resume NODE`."
        )
    if status.state == "running":
        return Verdict("ok", f"{name} is running, at {status.master_url}.")
    if status.state == "stopped":
        return Verdict("fail", f"{name} is stopped.", RESTART_HINT)
    states = {"the master": status.master_state, "marathon": status.marathon_state}
    states |= {each.name: each.state for each in status.masters if status.masters[1:]}
    states |= {each.name: each.state for each in status.agents}
    healthy = (None, "running", "leading", "standby")
    unhealthy = [f"{node} is {state}" for node, state in states.items() if state not in healthy]
    detail = f"{name} is degraded: {short_list(unhealthy) or 'ZooKeeper is stopped'}."
    return Verdict("fail", detail, f"`meslab logs NODE` shows why. {RESTART_HINT}")


def agent_flags(facts: Facts) -> Verdict:
    if not isinstance(view := facts.cluster, ClusterView):
        return _no_cluster(facts)
    if not view.agent_flags:
        return Verdict("skip", "No agent was asked." if view.faults else "No agent is running.")
    results = {name: CheckResult("", *_agent(each)) for name, each in view.agent_flags.items()}
    worst = worst_result(results)
    return Verdict(worst.status, worst.detail, worst.fix)


def _agent(flags: dict[str, str] | MeslabError) -> Verdict:
    if isinstance(flags, MeslabError):
        return of_error("warn", flags)
    warnings: list[str] = []
    gpus = amount(parse_resources(flags.get("resources", ""), warnings.append), "gpus")
    mode = dict(parse_attributes(flags.get("attributes", ""))).get("gpu_mode")
    fenced = _ISOLATOR in flags.get("isolation", "").split(",")
    if warnings:
        warning = max(warnings, key=lambda each: "gpus" in each)
        fix = f"Correct --resources, or 'resources' in the spec. {_THEN_APPLY}"
        detail = f"The agent has gpus:{gpus:g}, and {warning}" + "." * (warning[-1] != "?")
        return Verdict("fail" if "gpus" in warning and not gpus else "warn", detail, fix)
    if gpus and mode in ("nvidia", "virtual", "shared") and not fenced:
        loss = ", and tasks with an image get no GPU" if mode == "nvidia" else ""
        return Verdict(
            "fail",
            f"The agent's --isolation lacks {_ISOLATOR}, so its GPUs are not fenced{loss}.",
            f"Add {_ISOLATOR} to 'isolation' in the spec, or remove that flag. {_THEN_APPLY}",
        )
    how = f", fenced by {_ISOLATOR}" if fenced else f", {mode}" if gpus else ""
    return Verdict("ok", f"The agent has gpus:{gpus:g}{how}.")


def master_view(facts: Facts) -> Verdict:
    if not isinstance(view := facts.cluster, ClusterView):
        return _no_cluster(facts)
    if view.master_flags is None:
        return _no_master(view)
    resources = [each for agent in view.registered.values() for each in agent]
    total = amount(resources, "gpus")
    detail = f"The master counts {count(total, 'GPU')} on {count(len(view.registered), 'agent')}."
    if not total:
        all_joined = len(view.registered) == len(view.status.agents)
        fix = f"Give the agents GPUs with --gpus, or with 'gpus' in the spec. {_THEN_APPLY}"
        return Verdict("warn", detail, fix if all_joined else "See `cluster`.")
    reserved = [each for each in resources if each.name == "gpus" and each.role not in (None, "*")]
    if amount(reserved, "gpus") == total:
        roles = short_list(sorted({str(each.role) for each in reserved}))
        fix = "Only frameworks in such a role get these GPUs, as with `meslab run --role ROLE`."
        return Verdict("warn", f"{detail} All are reserved, for {roles}.", fix)
    holders = short_list(
        [f"{each.name} holds {each.gpus:g}" for each in view.frameworks if each.gpus]
    )
    if sum(each.gpus for each in view.frameworks) >= total:
        fix = "A task that needs a GPU waits until another task ends."
        return Verdict("warn", f"{detail} None is free: {holders}.", fix)
    return Verdict("ok", f"{detail} Of these, {holders}." if holders else detail)


def offers(facts: Facts) -> Verdict:
    if not isinstance(view := facts.cluster, ClusterView):
        return _no_cluster(facts)
    if view.master_flags is None:
        return _no_master(view)
    if not any(amount(resources, "gpus") for resources in view.registered.values()):
        return Verdict("skip", "No agent has GPUs.")
    if view.master_flags.get("filter_gpu_resources", "true") == "false":
        return Verdict("ok", "The master offers agents with GPUs to every framework.")
    detail = "The master offers nothing of an agent with GPUs to a framework without GPU_RESOURCES"
    fix = "Give your framework that capability, or take filter_gpu_resources out of 'master_flags'."
    if names := [each.name for each in view.frameworks if "GPU_RESOURCES" not in each.capabilities]:
        return Verdict("fail", f"{detail}, such as {short_list(names)}.", fix)
    return Verdict("warn", f"{detail}.", fix)


def held_offers(facts: Facts) -> Verdict:
    if not isinstance(view := facts.cluster, ClusterView):
        return _no_cluster(facts)
    if view.master_flags is None:
        return _no_master(view)
    if isinstance(facts.offer_holders, MeslabError):
        return of_error("warn", facts.offer_holders)
    names = {agent.id: agent.name for agent in view.status.agents}
    held = [
        f"the framework {each.name!r} ({each.id}) keeps offers of "
        + short_list(sorted(names.get(agent_id, agent_id) for agent_id in each.agent_ids))
        for each in facts.offer_holders or ()
        if each.name != QUEUE_FRAMEWORK  # which saves offers up for its first job
    ]
    if not held:
        return Verdict("ok", "No framework keeps offers without answering.")
    return Verdict(
        "warn",
        f"No other framework gets what is on offer, and {'; '.join(held)}.",
        "Make that scheduler decline the offers that it does not use, or end it. With "
        "offer_timeout in 'master_flags', the master takes such offers back.",
    )


def hostnames(facts: Facts) -> Verdict:
    if facts.hostname_problem:
        return Verdict("warn", facts.hostname_problem, HOSTNAME_FIX)
    if facts.cluster is None:
        return _no_cluster(facts)
    return Verdict("ok", "This machine resolves the host names in offers.")


def web_pages(facts: Facts) -> Verdict:
    if not isinstance(view := facts.cluster, ClusterView):
        return _no_cluster(facts)
    if not view.guarded:
        return Verdict("skip", "No node was asked." if view.faults else "No node answers.")
    if unguarded := [name for name, is_guarded in view.guarded.items() if not is_guarded]:
        return Verdict(
            "warn",
            f"Any web page that you open can send commands to {short_list(unguarded)}.",
            "If an earlier meslab started the cluster, run `meslab down` and `meslab up`. "
            "Otherwise, `meslab logs NODE` shows why the guard was not loaded.",
        )
    return Verdict("ok", "The nodes refuse the requests of foreign web pages.")


def _no_master(view: ClusterView) -> Verdict:
    return Verdict("skip", "No master was asked." if view.faults else "No master answers.")


def _no_cluster(facts: Facts) -> Verdict:
    if facts.cluster:
        return Verdict("skip", "The cluster does not answer.")
    return Verdict("skip", f"There is no cluster named {facts.spec.name!r}.")
