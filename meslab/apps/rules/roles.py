"""Rules for Mesos roles. Marathon lets a service have its own role or its top group's."""

from meslab.apps.definition import Definition
from meslab.apps.findings import Finding, Findings, Put, Remove, key_path, repair
from meslab.apps.rules.context import RuleContext
from meslab.apps.rules.volumes import has_persistent_volume
from meslab.plan.services import RESERVATION_FLAGS

_DCOS_ROLE = "slave_public"


def _allowed_roles(service: Definition, context: RuleContext) -> list[str]:
    """Returns the roles that Marathon lets the service have, the default first."""
    own = context.flags.get("mesos_role", "*")
    top, _, below = service.id[1:].partition("/")
    if not below:
        return [own]
    group = context.by_id.get(f"/{top}")
    enforces = group.part("enforceRole") if group else None
    if enforces or (enforces is None and context.flags.get("new_group_enforce_role") == "top"):
        return [top]
    return [own] if service.id in context.parents else [own, top]


def _role_of(service: Definition, context: RuleContext) -> str:
    return str(service.part("role") or _allowed_roles(service, context)[0])


def own_role(service: Definition, context: RuleContext) -> Findings:
    allowed, role = _allowed_roles(service, context), service.part("role")
    if role is not None and role not in allowed:
        yield repair(_why_refused(role, allowed[0]), Remove(("role",)))


def accepted_roles(service: Definition, context: RuleContext) -> Findings:
    role = _role_of(service, context)
    usable = ["*"] if has_persistent_volume(service) else ["*", role]
    patterns = "acceptedResourceRoles", "scheduling.placement.acceptedResourceRoles"
    for at, listed in service.find(*patterns):
        kept = [each for each in listed if each in usable]
        if not listed and service.kind == "app":
            yield repair(f"Marathon refuses an empty {key_path(at)}.", Remove(at))
        elif kept != listed:
            refused = next(each for each in listed if each not in usable)
            cause = _why_refused(refused, role)
            if refused == role:
                cause = "Marathon takes only the role '*' for the resources of a persistent volume."
            yield repair(cause, Put(at, kept) if kept else Remove(at))


def _why_refused(role: str, actual: str) -> str:
    if role == _DCOS_ROLE:
        return f"The role {role!r} exists only on DC/OS, so this Marathon refuses it."
    flag = "" if role in ("", "*") else " To change the role, set mesos_role in marathon_flags."
    return f"Marathon refuses the role {role!r}, since its role here is {actual!r}.{flag}"


def reservations(service: Definition, context: RuleContext) -> Findings:
    """Refuses a persistent volume where Marathon cannot reserve resources."""
    has_principal = "mesos_authentication_principal" in context.flags
    if has_persistent_volume(service) and (_role_of(service, context) == "*" or not has_principal):
        flags = ", ".join(f"{name}: {value}" for name, value in RESERVATION_FLAGS.items())
        yield Finding(
            "refusal",
            service.find("container.volumes", "volumes")[0][0],
            "A persistent volume needs a Marathon with a role and a principal. To give Marathon "
            f"both, put `marathon_flags: {{{flags}}}` in meslab.yaml, and run `meslab up`.",
        )
