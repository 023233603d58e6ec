"""Reports as people read them."""

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from meslab.cli.console import show, show_json, show_table

if TYPE_CHECKING:
    from meslab.plan.model import Plan

_GPU_MODES = {"counted": "counted (not fenced)"}


def show_status(status: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(status)
        return
    trouble = "" if status["master_state"] == "running" else f" ({status['master_state']})"
    show(f"Cluster {status['name']} is {status['state']}, on the {status['driver']} driver.")
    show(f"Master: {status['master_url']}{trouble}\n")
    show_table(
        ["AGENT", "STATE", "CPUS", "MEMORY (MB)", "GPUS", "GPU MODE"],
        [
            [
                agent["name"],
                agent["state"],
                *(_used_of_total(agent, name) for name in ("cpus", "mem", "gpus")),
                _GPU_MODES.get(agent["gpu_mode"], agent["gpu_mode"]),
            ]
            for agent in status["agents"]
        ],
    )
    if status["state"] != "running":
        show("\n`meslab logs NODE` shows why a node stopped. The same `meslab up` restarts it.")


def _used_of_total(agent: dict[str, Any], name: str) -> str:
    return "/".join(str(agent[part][name]).removesuffix(".0") for part in ("used", "resources"))


def show_plan(plan: "Plan", as_json: bool) -> None:
    if as_json:
        show_json(asdict(plan))
        return
    for node in plan.nodes:
        show(f"{node.name} ({node.role})")
        for name, value in node.flags.items():
            show(f"  --{name}={shlex.quote(value)}")
