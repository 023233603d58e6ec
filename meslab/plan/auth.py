"""Plans the flags and secret files with which a cluster asks for a login."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import TYPE_CHECKING

from meslab.base.errors import InputError
from meslab.base.login import LOGIN_FILE, Login
from meslab.plan.flag_files import flags_folder
from meslab.plan.flags import CREDENTIAL_DEFAULTS
from meslab.plan.model import Plan, PlannedNode
from meslab.spec.auth import OWN_PRINCIPAL
from meslab.spec.flag_values import FILE_SCHEME
from meslab.spec.values import TRUE_VALUES

if TYPE_CHECKING:
    from meslab.spec.model import Spec

_HTTP = ("authenticate_http_readonly", "authenticate_http_readwrite")
_SWITCHES = {
    "master": (
        *(*_HTTP, "authenticate_http_frameworks"),
        *("authenticate_frameworks", "authenticate_agents"),
    ),
    "agent": _HTTP,
    "marathon": ("mesos_authentication",),
}
_LISTS = ("credentials", "http_credentials")
_MARATHON_PRINCIPAL = "mesos_authentication_principal"
_MARATHON_SECRETS = ("mesos_authentication_secret", "mesos_authentication_secret_file")
_USE_AUTH = "Take the flag out of the spec, and set `auth` to true or to a list of principals."
# An agent obeys any libprocess message that names its master as the sender. This makes a daemon
# compare that name with the address from which the message came.
_CHECK_SENDERS = {"LIBPROCESS_REQUIRE_PEER_ADDRESS_IP_MATCH": "true"}
# Marathon reads these from no file, and every user can read a command line.
_SECRET_VARIABLES = ("MARATHON_ZK", "MARATHON_MASTER", "MARATHON_HTTP_CREDENTIALS")
_HIDDEN = "(hidden)"
# Marathon logs all its flags as it starts. This gives its usual log, less that one value.
_MESSAGE = "%replace(%message){'- http_credentials .*', '- http_credentials'}"
_LOGBACK = rf"""<configuration>
  <appender name="stdout" class="ch.qos.logback.core.ConsoleAppender"><encoder><pattern>
    [%date] %-5level {_MESSAGE} \(%logger:%thread\)%n
  </pattern></encoder></appender>
  <root level="INFO"><appender-ref ref="stdout"/></root>
</configuration>
"""


def with_auth(plan: Plan, spec: Spec, secret: str) -> Plan:
    """Returns the plan with what `auth` adds, if the spec has that key."""
    if not spec.auth:
        _check_without_auth(plan)
        return plan
    login = Login(OWN_PRINCIPAL, secret)
    further = spec.auth if isinstance(spec.auth, list) else []
    logins = {OWN_PRINCIPAL: secret} | {each.principal: each.secret for each in further}
    if spec.marathon:
        logins.setdefault(spec.marathon_flags.get(_MARATHON_PRINCIPAL, "marathon"), secret)
    return Plan(tuple(_with_auth(node, login, logins) for node in plan.nodes))


def without_secrets(plan: Plan) -> Plan:
    """Returns the plan as it may be shown."""

    def hidden(node: PlannedNode) -> PlannedNode:
        if container := node.container:
            found = container.environment.keys() & _SECRET_VARIABLES
            variables = container.environment | dict.fromkeys(found, _HIDDEN)
            container = replace(container, environment=variables)
        secrets = node.secrets and dict.fromkeys(node.secrets, _HIDDEN)
        return replace(node, container=container, secrets=secrets)

    return Plan(tuple(map(hidden, plan.nodes)))


def _with_auth(node: PlannedNode, login: Login, logins: dict[str, str]) -> PlannedNode:
    if node.role == "zookeeper":  # whose clients set the ACLs of their own znodes
        return node
    _check_with_auth(node)
    folder, container = flags_folder(node), node.container
    flags = node.flags | dict.fromkeys(_SWITCHES[node.role], "true")
    secrets, variables = {f"{folder}/{LOGIN_FILE}": login.text}, {}
    credentials = [{"principal": name, "secret": secret} for name, secret in logins.items()]
    listed = json.dumps({"credentials": credentials}, ensure_ascii=False)
    if node.role == "master":
        flags |= {"credentials": listed, "http_framework_authenticators": "basic"}
    elif node.role == "agent":
        defaults = CREDENTIAL_DEFAULTS | {"credential": json.dumps(credentials[0])}
        flags = defaults | flags | {"http_credentials": listed}
    else:
        principal = flags.setdefault(_MARATHON_PRINCIPAL, "marathon")
        if not flags.keys() & _MARATHON_SECRETS:
            flags[_MARATHON_SECRETS[0]] = logins[principal]
        variables["MARATHON_HTTP_CREDENTIALS"] = login.text
        secrets[f"{folder}/logback.xml"] = _LOGBACK
        java = container.environment["JAVA_OPTS"] if container else ""
        variables["JAVA_OPTS"] = f"{java} -Dlogback.configurationFile={folder}/logback.xml"
        # The image's user is nobody, and the host's nobody could read that user's processes.
        container = container and replace(container, user="0")
    # Even a node that only reads logs in. The first to come makes the znode, and sets its ACL.
    for name in (each for each in ("zk", "master") if flags.get(each, "").startswith("zk://")):
        url = flags.pop(name).replace("zk://", f"zk://{login.text}@", 1)
        if node.role == "marathon":
            variables[f"MARATHON_{name.upper()}"] = url
        else:
            flags[name], secrets[f"{folder}/{name}"] = f"{FILE_SCHEME}{folder}/{name}", url
    if container:
        variables |= _CHECK_SENDERS if not node.host else {}  # a host's users share its address
        container = replace(container, environment=container.environment | variables)
    return replace(node, flags=flags, container=container, secrets=secrets)


def _check_with_auth(node: PlannedNode) -> None:
    for name, value in node.flags.items():
        if name in _LISTS:
            fix = "List the principals under `auth` instead."
        elif (name in _SWITCHES[node.role] and value not in TRUE_VALUES) or (
            name in ("http_authenticators", "http_framework_authenticators") and value != "basic"
        ):
            fix = "Take the flag or `auth` out of the spec."
        else:
            continue
        raise InputError(f"The {node.role}'s flag {name!r} conflicts with `auth`.", fix)


def _check_without_auth(plan: Plan) -> None:
    """Refuses the flags that ask for a login which meslab, an agent or Marathon would not have."""
    locking = {*_HTTP, "authenticate_http_frameworks"}
    for node in plan.nodes:
        for name, value in node.flags.items():
            is_marathons = (node.role, name) == ("marathon", "http_credentials")
            if is_marathons or (name in locking and value in TRUE_VALUES):
                cause = f"The {node.role}'s flag {name!r} would lock meslab out."
                raise InputError(cause, _USE_AUTH)
            needs = {
                "authenticate_agents": (plan.agents, "credential"),
                "authenticate_frameworks": (filter(None, [plan.marathon]), "mesos_authentication"),
            }
            clients, needed = needs.get(name, ((), "")) if value in TRUE_VALUES else ((), "")
            if client := next((each for each in clients if needed not in each.flags), None):
                raise InputError(
                    f"The master's flag {name!r} would lock out {client.name}, "
                    f"which lacks the flag {needed!r}.",
                    _USE_AUTH,
                )
