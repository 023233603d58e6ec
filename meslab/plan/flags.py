"""The flags that meslab chooses, and how they meet the user's."""

from meslab.errors import InputError
from meslab.plan.model import HostFacts

MASTER_DEFAULTS = {
    # A stock master hides GPU agents from frameworks that lack the GPU_RESOURCES capability.
    "filter_gpu_resources": "false",
    "allocation_interval": "50ms",
    # A silent agent is lost, and agents rejoin a restarted master, in 10 s instead of 75.
    "agent_ping_timeout": "2secs",
    "max_agent_ping_timeouts": "5",
}

AGENT_DEFAULTS = {
    "registration_backoff_factor": "20ms",
    # A stock agent deletes finished tasks' output at once on a disk that is 90% full.
    "gc_disk_headroom": "0",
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

_NEED_CREDENTIALS = ("authenticate_http_readonly", "authenticate_http_readwrite")


def placement_flags(host: HostFacts, name: str, port: int) -> dict[str, str]:
    """Where a daemon listens and keeps its state."""
    return {
        "ip": host.address,
        "port": str(port),
        "hostname": host.address,
        "work_dir": f"{host.nodes_folder}/{name}/work",
    }


def agent_host_flags(host: HostFacts, name: str) -> dict[str, str]:
    flags = {
        "runtime_dir": f"{host.nodes_folder}/{name}/run",
        # An agent wipes its cache as it starts, so agents cannot share one.
        "fetcher_cache_dir": f"{host.nodes_folder}/{name}/fetch",
        "launcher_dir": host.programs_folder,
    }
    return flags if host.privileged else flags | {"launcher": "posix", "switch_user": "false"}


def combine(
    role: str, fixed: dict[str, str], defaults: dict[str, str], users: dict[str, str]
) -> dict[str, str]:
    """The user's flags win over the defaults, and may not contradict the fixed ones."""
    users = {_OLD_NAMES.get(name, name): value for name, value in users.items()}
    for name, value in users.items():
        if name in ("resources", "attributes") and role == "agent":
            raise InputError(
                f"{name!r} does not go under 'flags'.", f"Use the group's own key {name!r}."
            )
        if fixed.get(name, value) != value:
            raise InputError(
                f"meslab sets the {role}'s flag {name!r} itself, so it cannot be {value!r}.",
                "Take it out of the spec. `meslab render plan` shows its value.",
            )
        if name in _NEED_CREDENTIALS and value in ("true", "1"):
            raise InputError(
                f"The {role}'s flag {name!r} would lock meslab out, since it has no credentials.",
                "Take it out of the spec.",
            )
    return fixed | defaults | users
