"""Prints statuses, plans, apps and checks, as text or as JSON."""

import json
import shlex
import time
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any

from meslab.base.errors import RESTART_HINT, RESUME_HINT
from meslab.cli.console import say, show, show_json, show_table

if TYPE_CHECKING:
    from meslab.apps.overview import App
    from meslab.plan.model import Plan


def show_status(status: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(status)
        return
    state = "" if status["master_state"] == "running" else f" ({status['master_state']})"
    show(f"Cluster {status['name']} is {status['state']}, on the {status['driver']} driver.")
    show(f"Master: {status['master_url']}{state}")
    if status["masters"][1:]:
        show("  " + ", ".join(f"{each['name']} {each['state']}" for each in status["masters"]))
    if status["marathon_url"]:
        state = "" if status["marathon_state"] == "running" else f" ({status['marathon_state']})"
        show(f"Marathon: {status['marathon_url']}{state}")
    for node, fault in status["faults"].items():
        show(f"{node} is {'cut off' if fault == 'cut' else fault} by an injected fault.")
    for host in status["hosts"]:
        show(f"Host {host['name']}: {', '.join(host['nodes'])}")
    if status["driver"] == "ec2":
        show(status["why_stopped"] or _expiry(status["expires"]))
    show("")
    rows = []
    for agent in status["agents"]:
        usage = [_used_of_total(agent, name) for name in ("cpus", "mem", "gpus")]
        rows.append([agent["name"], agent["state"], *usage, _gpu_mode(agent)])
    show_table(["AGENT", "STATE", "CPUS", "MEMORY (MB)", "GPUS", "GPU MODE"], rows)
    if any(agent["fenced_by"] == "meslab" for agent in status["agents"]):
        show("\nA framework's own executor can open every card of its agent.")
    if status["faults"]:
        show("\n`meslab node resume NODE` ends a pause or a cut.")
    elif status["state"] == "stopped":
        show(f"\nThe cluster is stopped. {RESUME_HINT}")
    elif status["state"] != "running":
        show(f"\n`meslab logs NODE` shows a node's log. {RESTART_HINT}")


def _expiry(expires: str | None) -> str:
    if not expires:
        return "The instances never stop themselves. `meslab stop` stops them."
    moment = datetime.fromisoformat(expires).astimezone()
    minutes = round((moment.timestamp() - time.time()) / 60)
    if minutes <= 0:
        return f"The instances' ttl expired at {moment:%a %H:%M}. `meslab up` starts them again."
    when = f"in {minutes // 60} h {minutes % 60} min, at {moment:%a %H:%M}"
    return f"The instances stop themselves {when}. `meslab up` renews the ttl."


def _gpu_mode(agent: dict[str, Any]) -> str:
    if not agent["resources"]["gpus"]:
        return "-"
    kind = "card" if agent["cards"] else "GPU"
    slots = f"{_amount(agent['resources']['gpus'])} slots of 1 {kind}"
    applies = {
        slots: agent["shared"],
        "no card": agent["gpu_mode"] != "counted" and not agent["cards"],
        "not fenced": not agent["fenced"],
        "fenced by meslab, not by Mesos": agent["fenced_by"] == "meslab",
    }
    remarks = [remark for remark, is_true in applies.items() if is_true]
    return str(agent["gpu_mode"]) + (f" ({', '.join(remarks)})" if remarks else "")


def _used_of_total(agent: dict[str, Any], name: str) -> str:
    return "/".join(_amount(agent[part][name]) for part in ("used", "resources"))


def _amount(value: float | str) -> str:
    """Returns a resource's value as text. Even `gpus` may be a set or ranges."""
    return str(value).removesuffix(".0")


def show_plan(plan: "Plan", as_json: bool) -> None:
    from meslab.plan.auth import without_secrets

    plan = without_secrets(plan)
    if as_json:
        show_json(plan.to_json())
        return
    for node in plan.nodes:
        show(f"{node.name} ({node.role})")
        for name, value in node.flags.items():
            show(f"  {'' if node.role == 'zookeeper' else '--'}{name}={shlex.quote(value)}")
        for name, setting in vars(node.container).items() if node.container else ():
            if setting:
                show(f"  {name}: {json.dumps(setting, ensure_ascii=False)}")


def show_apps(apps: "list[App]", as_json: bool) -> None:
    if as_json:
        show_json([asdict(app) for app in apps])
        return
    if not apps:
        say("Nothing is deployed. `meslab deploy FILE` runs an app.")
        return
    rows = [
        [app.id, app.state, f"{app.running}/{app.instances}", str(app.gpus), " ".join(app.urls)]
        for app in apps
    ]
    show_table(["APP", "STATE", "RUNNING", "GPUS EACH", "URLS"], rows)
    for app in filter(lambda app: app.reason, apps):
        show(f"{app.id}{' ' if app.state == 'waiting' else ': '}{str(app.reason).rstrip('.')}.")


def show_checks(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(report)
        return
    rows = []
    for check in report["checks"]:
        rows.append([check["id"], check["status"], check["detail"]])
        if check["fix"]:
            rows.append(["", "", check["fix"]])
    show_table(["CHECK", "STATUS", "DETAIL"], rows)
