"""Chooses the flags of masters and agents, and merges them with the user's flags."""

from __future__ import annotations

from typing import TYPE_CHECKING

from meslab.base.errors import InputError
from meslab.plan.container import NODES_FOLDER
from meslab.plan.facts import HostFacts
from meslab.plan.model import hostname
from meslab.spec.durations import seconds

if TYPE_CHECKING:
    from meslab.spec.model import Spec

MASTER_DEFAULTS = {
    # A stock master hides GPU agents from frameworks that lack the GPU_RESOURCES capability.
    "filter_gpu_resources": "false",
    "allocation_interval": "50ms",
}

# Agents rejoin a restarted master, and a silent agent is lost, in 10 s instead of 75. Remote hosts
# keep Mesos's times, since a network can be silent for that long.
LOCAL_PINGS = {"agent_ping_timeout": "2secs", "max_agent_ping_timeouts": "5"}
# A silent agent is lost within 4 s. Mesos takes no shorter time between pings.
_QUICK_FAULTS = {"agent_ping_timeout": "1secs", "max_agent_ping_timeouts": "3"}
_STOCK_PING_PAUSE, _STOCK_PING_COUNT = 15.0, 5

_AGENT_DEFAULTS = {
    "registration_backoff_factor": "20ms",
    # A stock agent deletes finished tasks' output at once on a disk that is 90% full.
    "gc_disk_headroom": "0",
}

# The first attempt is lost if the master is still starting. A stock agent retries after 5 to 7 s.
CREDENTIAL_DEFAULTS = {
    "authentication_timeout_min": "250ms",
    "authentication_backoff_factor": "100ms",
}

_CONTAINER_DEFAULTS = {
    # Frameworks name the user that they run as, who does not exist in a container.
    "switch_user": "false",
    # This time includes the unpacking of a task's image.
    "executor_registration_timeout": "15mins",
}

_OLD_NAMES = {
    "authenticate": "authenticate_frameworks",
    "authenticate_http": "authenticate_http_readwrite",
    "authenticate_slaves": "authenticate_agents",
    "max_slave_ping_timeouts": "max_agent_ping_timeouts",
    "recovery_slave_removal_limit": "recovery_agent_removal_limit",
    "slave_ping_timeout": "agent_ping_timeout",
    "slave_removal_rate_limit": "agent_removal_rate_limit",
    "slave_reregister_timeout": "agent_reregister_timeout",
}

_HIDE_MARATHON = ("disable_http", "http_address")


def placement_flags(
    host: HostFacts, name: str, port: int, ip_hostname: bool = False
) -> dict[str, str]:
    """Returns the flags that say where a daemon listens and keeps its state."""
    if not host.uses_containers:
        address = {"ip": str(host.address), "hostname": str(host.address)}
    elif ip_hostname:  # only the engine knows the address, so Mesos is left to find it
        address = {"hostname_lookup": "false"}
    else:
        address = {"hostname": hostname(name)}
    return address | {"port": str(port), "work_dir": f"{node_folder(host, name)}/work"}


def node_folder(host: HostFacts, name: str) -> str:
    parent = host.process_folders.nodes if host.process_folders else NODES_FOLDER
    return f"{parent}/{name}"


def agent_host_flags(host: HostFacts, name: str) -> dict[str, str]:
    folder = node_folder(host, name)
    # An agent wipes its cache as it starts, so agents cannot share one.
    flags = {"runtime_dir": f"{folder}/run", "fetcher_cache_dir": f"{folder}/fetch"}
    if host.process_folders:
        return flags | {"launcher_dir": host.process_folders.programs, "switch_user": "false"}
    return flags | {"docker_store_dir": f"{folder}/images", "systemd_enable_support": "false"}


def master_defaults(spec: Spec) -> dict[str, str]:
    pings = _QUICK_FAULTS if spec.quick_faults else {} if spec.has_remote_hosts else LOCAL_PINGS
    return {"cluster": spec.name} | MASTER_DEFAULTS | pings


def shortest_risky_absence(master: dict[str, str]) -> float:
    """Returns the seconds of absence after which one more missed ping would lose an agent."""
    return ping_seconds(master) - ping_pause(master)


def ping_pause(master: dict[str, str]) -> float:
    """Returns the seconds between the pings of a master with these flags."""
    return seconds(master.get("agent_ping_timeout", "")) or _STOCK_PING_PAUSE


def ping_seconds(master: dict[str, str]) -> float:
    """Returns how long a master with these flags and its agents take to miss each other."""
    count = master.get("max_agent_ping_timeouts", "")
    return ping_pause(master) * (int(count) if count.isdecimal() else _STOCK_PING_COUNT)


def agent_defaults(host: HostFacts) -> dict[str, str]:
    return _AGENT_DEFAULTS | (_CONTAINER_DEFAULTS if host.uses_containers else {})


def combine(
    role: str, fixed: dict[str, str], defaults: dict[str, str], user_flags: dict[str, str]
) -> dict[str, str]:
    """Merges flags. The user's flags override the defaults, and may not contradict fixed flags."""
    for old, new in _OLD_NAMES.items():
        if old in user_flags and new in user_flags:
            raise InputError(
                f"{old!r} and {new!r} are the same flag of the {role}.", "Give only one name."
            )
    user_flags = {_OLD_NAMES.get(name, name): value for name, value in user_flags.items()}
    for name, value in user_flags.items():
        if name in ("resources", "attributes") and role == "agent":
            raise InputError(
                f"{name!r} does not go under 'flags'.", f"Use the group's own key {name!r}."
            )
        if fixed.get(name, value) != value or (name == "hostname" and name not in fixed):
            raise InputError(
                f"meslab sets the {role}'s flag {name!r} itself, so it cannot be {value!r}.",
                "Take the flag out of the spec. `meslab render plan` shows its value.",
            )
        if role == "marathon" and name in _HIDE_MARATHON:
            raise InputError(
                f"The {role}'s flag {name!r} would lock meslab out.",
                "Take the flag out of the spec.",
            )
    return (
        fixed | defaults | (CREDENTIAL_DEFAULTS if "credential" in user_flags else {}) | user_flags
    )
