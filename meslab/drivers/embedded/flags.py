"""Refuses the flags that an embedded daemon would silently ignore.

Mesos's own main() functions are not in Apache's library, so the flags that only they read have no
effect here. Nor have the flags for images, cgroups and namespaces, which need root.
"""

from meslab.base.errors import InputError, closest_match
from meslab.plan.model import PlannedNode

_BOTH = """
    authenticate_http_readonly authenticate_http_readwrite domain hostname http_authenticators
    ip port work_dir
"""
_MASTER = """
    acls agent_ping_timeout agent_removal_rate_limit agent_reregister_timeout allocation_interval
    allocator_agent_recovery_factor allocator_recovery_timeout authenticate_agents
    authenticate_frameworks authenticate_http_frameworks authentication_v0_timeout authenticators
    authorizers cluster credentials fair_sharing_excluded_resource_names filter_gpu_resources
    http_framework_authenticators log_auto_initialize max_agent_ping_timeouts
    max_completed_frameworks max_completed_tasks_per_framework
    max_operator_event_stream_subscribers max_unreachable_tasks_per_framework
    min_allocatable_resources modules offer_constraints_re2_max_mem
    offer_constraints_re2_max_program_size offer_timeout publish_per_framework_metrics rate_limits
    recovery_agent_removal_limit registry registry_fetch_timeout registry_gc_interval
    registry_max_agent_age registry_max_agent_count registry_store_timeout require_agent_domain
    roles root_submissions webui_dir weights whitelist
"""
_AGENT = """
    agent_features attributes authenticatee authentication_backoff_factor
    authentication_timeout_max authentication_timeout_min container_disk_watch_interval
    containerizers credential default_container_info default_role disk_watch_interval
    enforce_container_disk_quota executor_environment_variables executor_registration_timeout
    executor_reregistration_retry_interval executor_reregistration_timeout
    executor_shutdown_grace_period fetcher_cache_dir fetcher_cache_size fetcher_stall_timeout
    frameworks_home gc_delay gc_disk_headroom gc_non_executor_container_sandboxes http_credentials
    isolation launcher launcher_dir master max_completed_executors_per_framework
    oversubscribed_resources_interval qos_correction_interval_min reconfiguration_policy
    recovery_timeout registration_backoff_factor resources runtime_dir strict switch_user
"""
SUPPORTED = {"master": set((_BOTH + _MASTER).split()), "agent": set((_BOTH + _AGENT).split())}

# An isolator that Mesos does not know is left to the agent, which exits and names it.
_ISOLATORS_FOR_ROOT = (
    *("cgroups", "gpu/", "namespaces/", "linux/", "docker/", "appc/", "network/ports"),
    *("filesystem/linux", "filesystem/shared", "volume/host_path", "volume/image"),
    *("volume/secret", "volume/csi"),
)


def check_flags(node: PlannedNode) -> None:
    supported = SUPPORTED[node.role]
    for name in node.flags:
        if name not in supported:
            meant = closest_match(name, supported, cutoff=0.87)
            raise InputError(
                f"The {node.role}'s flag {name!r} would have no effect on the embedded driver.",
                f"Did you mean {meant!r}?" if meant else "Take the flag out of the spec.",
            )
    for isolator in node.flags.get("isolation", "").split(","):
        if isolator.startswith(_ISOLATORS_FOR_ROOT):
            raise InputError(
                f"The embedded driver cannot use the isolator {isolator!r}, which needs root.",
                "Take the isolator out of the flag 'isolation'.",
            )
    if node.flags.get("containerizers", "mesos") != "mesos":
        raise InputError(
            "The embedded driver has only the containerizer 'mesos'.",
            "Take the flag 'containerizers' out of the spec.",
        )
