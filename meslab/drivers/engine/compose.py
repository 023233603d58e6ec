"""Renders a plan as a compose file that works without meslab."""

import re
from pathlib import Path
from typing import Any

import yaml

from meslab.base.errors import InputError
from meslab.base.files import write_private
from meslab.base.recordio import Json
from meslab.drivers.engine.containers import NO_LIMIT, command_of, container_of, image_of
from meslab.drivers.engine.node_image import build_files, compose_folder
from meslab.drivers.loopback import LOOPBACK
from meslab.plan.container import LOG_OPTIONS, SECCOMP_FILE, SECCOMP_PROFILE
from meslab.plan.flag_files import FLAGS_FOLDER
from meslab.plan.model import Bind, Container, Plan, PlannedNode
from meslab.plan.ports import task_ports
from meslab.plan.web_guard import GUARD_SOURCE, GUARD_VOLUME

_HEADING = "# Written by `meslab render compose`. Start it with: docker compose up --detach\n"


def compose_file(name: str, plan: Plan, folder: str) -> str:
    """Returns the text of the compose file. `folder` is the node image's build context."""
    services = {node.name: _service_with_network(plan, node, folder) for node in plan.nodes}
    volumes: Json = {name: {} for node in plan.nodes for name in container_of(node).volumes}
    project = "meslab-" + re.sub(r"[^a-z0-9_-]", "-", name.lower())
    document = {"name": project, "services": services, "volumes": volumes}
    if configs := {
        _config_name(node, path): {"content": secret}
        for node in plan.nodes
        for path, secret in (node.secrets or {}).items()
    }:
        document["configs"] = configs
    return _HEADING + yaml.safe_dump(_escape_dollars(document), sort_keys=False, width=1000)


def write_folder(name: str, plan: Plan, folder: Path) -> None:
    """Writes the compose file and the files it refers to. Refuses to replace one that differs."""
    files = build_files() | {
        SECCOMP_FILE: (compose_folder() / SECCOMP_FILE).read_bytes(),
        "compose.yaml": compose_file(name, plan, ".").encode(),
    }
    for path, content in files.items():
        if (folder / path).exists() and (folder / path).read_bytes() != content:
            raise InputError(f"{folder / path} exists.", "Remove that file, or use another folder.")
    if any(node.secrets for node in plan.nodes):
        write_private(folder / "compose.yaml", files.pop("compose.yaml"))
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def service_of(node: PlannedNode, folder: str) -> Json:
    """Returns a node's compose service, without the settings that depend on the network."""
    container, profile = container_of(node), f"seccomp={folder}/{SECCOMP_FILE}"
    volumes = [f"{name}:{path}" for name, path in container.volumes.items()]
    files = [Bind(source=s, target=target, read_only=True) for target, s in container.files.items()]
    service = {
        "image": image_of(node),
        "platform": container.platform,
        "pull_policy": not container.image and "never",
        "command": command_of(node),
        "hostname": node.address[0],
        "volumes": [*volumes, *({"type": "bind", **bind} for bind in (*container.binds, *files))],
        "user": container.user,
        "environment": container.environment,
        "restart": container.restarts and "on-failure",
        "ulimits": container.open_files and {"nofile": container.open_files},
        "init": True,
        "cgroup": "private",
        "cap_add": container.cap_add,
        "cap_drop": container.cap_drop,
        "security_opt": [profile if o == SECCOMP_PROFILE else o for o in container.security_opt],
        "device_cgroup_rules": container.device_cgroup_rules,
        "devices": [f"{device}:{device}:rwm" for device in container.devices],
        **_gpu_settings(container),
        "logging": {"driver": "json-file", "options": LOG_OPTIONS},
        "depends_on": container.image and GUARD_VOLUME in container.volumes and [GUARD_SOURCE],
    }
    return {key: value for key, value in service.items() if value}


def _service_with_network(plan: Plan, node: PlannedNode, folder: str) -> Json:
    container, (hostname, port) = container_of(node), node.address
    first = node is plan.master  # the others use the image that it builds
    spans = [f"{low}-{high}" for low, high in task_ports(Plan((node,))).spans if plan.marathon]
    extra = {
        "build": first and {"context": folder, "args": {"BASE": container.base_image}},
        "configs": [{"source": _config_name(node, p), "target": p} for p in node.secrets or ()],
        # Without this, root cannot read a mounted file that is private to the user.
        "cap_add": container.files and container.cap_drop and ["DAC_OVERRIDE"],
        "depends_on": _dependencies(plan, node),
        "networks": {"default": {"aliases": [hostname]}},
        "pids_limit": node.role == "agent" and NO_LIMIT,
        "ports": [f"{LOOPBACK}:{each}:{each}" for each in (port, *spans)],
    }
    return service_of(node, folder) | {key: value for key, value in extra.items() if value}


def _config_name(node: PlannedNode, path: str) -> str:
    return f"{node.name}-{Path(path).name}"


def _dependencies(plan: Plan, node: PlannedNode) -> list[str]:
    # Mesos resolves a name only once, and the engine's DNS knows only nodes that have started.
    text = " ".join(node.flags.get(name, "") for name in ("master", "zk"))
    for name in "master", "zk":  # where `auth` moves those flags
        text += (node.secrets or {}).get(f"{FLAGS_FOLDER}/{name}", "")
    text += container_of(node).environment.get("MARATHON_ZK", "")
    return [each.name for each in plan.nodes if "{}:{}".format(*each.address) in text]


def _gpu_settings(container: Container) -> Json:
    if container.card_access in (None, "runtime"):
        return {"runtime": container.card_access and "nvidia"}
    if container.card_access == "cdi":
        request = {"driver": "cdi", "capabilities": ["gpu"]}
    else:
        request = {"driver": "nvidia", "capabilities": ["gpu", "compute", "utility"]}
    devices = [request | {"device_ids": container.cards}]
    return {"deploy": {"resources": {"reservations": {"devices": devices}}}}


def _escape_dollars(value: Any) -> Any:
    """Doubles each $ in the values, since compose would read $NAME as a variable."""
    if isinstance(value, dict):
        return {key: _escape_dollars(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_escape_dollars(each) for each in value]
    return value.replace("$", "$$") if isinstance(value, str) else value
