"""Rules that check a definition against the agents of a running cluster."""

from meslab.apps.definition import Definition
from meslab.apps.findings import Finding, Findings, Put, Remove, refusal
from meslab.apps.rules.containers import is_docker
from meslab.apps.rules.context import RuleContext
from meslab.apps.rules.networks import mode_of
from meslab.apps.rules.ports import fixed_host_ports
from meslab.apps.rules.scheduling import constraints_of
from meslab.plan.model import Plan
from meslab.plan.ports import task_ports
from meslab.spec.values import Ranges

_NOT_ATTRIBUTES = ("hostname", "@hostname", "@region", "@zone")
_UNSUPPORTED = (
    "Agents lack this feature on an engine that is rootless or remaps users, {}and in a cluster "
    "that an earlier meslab started. To replace such a cluster, run `meslab down` and `meslab up`."
)


def attributes(service: Definition, context: RuleContext) -> Findings:
    if context.agents is None:
        return
    known = sorted({attribute.name for node in context.agents for attribute in node.attributes})
    for at, name, operator, _ in reversed(list(constraints_of(service))):
        # An agent that lacks the attribute meets UNLIKE.
        if name not in (*known, *_NOT_ATTRIBUTES) and operator != "UNLIKE":
            cause = (
                f"A constraint would wait for ever, since no agent has the attribute {name!r}. "
                f"The agents' attributes are: {', '.join(known) or 'none'}."
            )
            yield refusal(cause, Remove(at))


def host_ports(service: Definition, context: RuleContext) -> Findings:
    """Refuses fixed ports that no single agent offers, and suggests a spec that offers them."""
    offers = [task_ports(Plan((node,))) for node in context.agents or ()]
    fixed = fixed_host_ports(service)
    is_stopped = 0 in (service.part("instances"), service.part("scaling", "instances"))
    if not offers or is_stopped or any(all(port in each for _, port in fixed) for each in offers):
        return
    wanted = sorted({port for _, port in fixed})
    enough = Ranges.merged([*offers[0].spans, *((port, port) for port in wanted)])
    cause = (
        f"No agent offers the {'ports' if wanted[1:] else 'port'} {', '.join(map(str, wanted))}. "
        f'For an agent that does, put `agents: {{resources: "ports:{enough}"}}` in meslab.yaml, '
        "and run `meslab up`. Or let Marathon choose the port, as follows."
    )
    if service.kind == "app" and mode_of(service) == "host":
        yield refusal(cause, Put(("requirePorts",), False))
    else:
        yield refusal(cause, *(Put(at, 0) for at, _ in fixed))


def containerizers(service: Definition, context: RuleContext) -> Findings:
    """Refuses a container or a network that no agent supports."""
    if not (agents := context.agents):
        return
    if is_docker(service):
        if not any(node.runs_docker_tasks for node in agents):
            why = _UNSUPPORTED.format(
                "when their flag 'containerizers' has no docker, when they have GPUs that are not "
                "fenced, "
            )
            yield Finding("refusal", ("container",), f"No agent can run a DOCKER container. {why}")
    elif mode_of(service) != "host" and not any(node.has_container_networks for node in agents):
        cause = f"No agent has a bridge or container network. {_UNSUPPORTED.format('')}"
        yield Finding("refusal", service.find("networks", "ipAddress", "container")[0][0], cause)
