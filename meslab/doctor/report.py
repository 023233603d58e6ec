"""Runs every check, and gives each result its id. docs/troubleshooting.md lists the ids."""

from collections.abc import Callable

from meslab.doctor.checks import backends, capacity, cluster, dry_run, firewall, gpus
from meslab.doctor.checks.verdict import Verdict
from meslab.doctor.facts import Facts
from meslab.verify.result import CheckResult

Checks = dict[str, Callable[[Facts], Verdict]]

GPU_CHECKS: Checks = {
    "card": gpus.card,
    "kernel-driver": gpus.kernel_driver,
    "nvml": gpus.nvml,
    "device-nodes": gpus.device_nodes,
    "toolkit": gpus.toolkit,
    "runtime": gpus.runtime,
}
CHECKS: Checks = {
    "driver": dry_run.driver,
    "gpu-mode": dry_run.gpu_mode,
    "spec": dry_run.spec,
    "engine": backends.engine,
    "privileges": backends.privileges,
    "cgroups": backends.cgroups,
    **GPU_CHECKS,
    "memory": capacity.memory,
    "disk": capacity.disk,
    "ports": dry_run.ports,
    "lima": backends.lima,
    "aws": backends.aws,
    "quota": backends.quota,
    "cluster": cluster.cluster,
    "agent-flags": cluster.agent_flags,
    "master-view": cluster.master_view,
    "offers": cluster.offers,
    "held-offers": cluster.held_offers,
    "hostnames": cluster.hostnames,
    "web-pages": cluster.web_pages,
    "firewall": firewall.firewall,
}


def findings(facts: Facts) -> list[CheckResult]:
    return [CheckResult(name, *check(facts)) for name, check in CHECKS.items()]
