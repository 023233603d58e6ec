"""Translates a planned node for the engine's API. compose.py does the same for compose."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

from docker.types import DeviceRequest, Mount, Ulimit

from meslab.base.errors import InputError
from meslab.base.recordio import Json
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.labels import ADDRESS, NODE, Labels
from meslab.drivers.engine.node_image import compose_folder, node_image_name
from meslab.drivers.loopback import LOOPBACK
from meslab.plan.container import LOG_OPTIONS, SECCOMP_FILE, SECCOMP_PROFILE
from meslab.plan.facts import CardAccess
from meslab.plan.model import Container, Plan, PlannedNode
from meslab.plan.ports import task_ports

SETTINGS = "meslab.settings"
"""The label with a digest of a container's settings, which shows whether it can be reused."""
TASK_PORTS = "meslab.task-ports"
NO_LIMIT = -1
"""For `pids_limit`. Podman would allow an agent and all its tasks 2,048 threads together."""


def image_of(node: PlannedNode) -> str:
    container = container_of(node)
    return container.image or node_image_name(str(container.base_image))


def command_of(node: PlannedNode) -> list[str]:
    # The node image's entrypoint takes the role as its first argument.
    return node.arguments if container_of(node).image else [node.role, *node.arguments]


def container_of(node: PlannedNode) -> Container:
    assert node.container
    return node.container


def check_containers(plan: Plan) -> None:
    for source in (each for node in plan.agents for each in container_of(node).files.values()):
        if not os.path.isfile(source):
            raise InputError(f"modules: {source} is not a file.", "Build the library first.")


def check_mounts(plan: Plan) -> None:
    for bind in (each for node in plan.agents for each in container_of(node).binds):
        if not os.path.exists(bind["source"]):
            raise InputError(f"mounts: {bind['source']} does not exist.")


def gpu_options(access: CardAccess | None, cards: list[str]) -> dict[str, Any]:
    if access == "runtime":
        return {"runtime": "nvidia"}
    if access == "request":
        needs = [["gpu", "compute", "utility"]]
        return {"device_requests": [DeviceRequest(device_ids=cards, capabilities=needs)]}
    if access == "cdi":
        return {"device_requests": [DeviceRequest(driver="cdi", device_ids=cards)]}
    return {}


def settings_for(
    engine: Engine, labels: Labels, plan: Plan, node: PlannedNode, ips: Mapping[str, str]
) -> Json:
    """Returns the arguments of docker-py's `create_container` for a node."""
    api, container, (hostname, port) = engine.api, container_of(node), node.address
    profile = "seccomp=" + (compose_folder() / SECCOMP_FILE).read_text()
    volumes = [Mount(path, labels.name(name)) for name, path in container.volumes.items()]
    open_files = container.open_files
    host_config = api.create_host_config(
        init=True,
        cgroupns="private",
        network_mode=labels.network,
        port_bindings={port: (LOOPBACK, port)},
        # Mesos resolves a name only once, and the engine's DNS knows only nodes that have started.
        extra_hosts={
            each.address[0]: ips[each.name]
            for each in plan.nodes
            if each.role != "agent" and each is not node
        },
        restart_policy={"Name": "on-failure"} if container.restarts else None,
        ulimits=[Ulimit(name="nofile", soft=open_files, hard=open_files)] if open_files else None,
        pids_limit=NO_LIMIT if engine.is_podman else None,
        log_config={"type": "json-file", "config": LOG_OPTIONS},
        mounts=volumes + [Mount(type="bind", **bind) for bind in container.binds],
        security_opt=[profile if o == SECCOMP_PROFILE else o for o in container.security_opt],
        cap_add=container.cap_add,
        cap_drop=container.cap_drop,
        devices=[f"{device}:{device}:rwm" for device in container.devices],
        device_cgroup_rules=container.device_cgroup_rules,
        **gpu_options(container.card_access, container.cards),
    )
    endpoint = api.create_endpoint_config(
        aliases=[hostname, node.name], ipv4_address=ips[node.name]
    )
    settings = {
        "name": labels.name(node.name),
        "image": image_of(node),
        "platform": container.platform,
        "command": command_of(node),
        "hostname": hostname,
        "environment": container.environment,
        "ports": [port],
        "detach": True,
        "host_config": host_config,
        "networking_config": api.create_networking_config({labels.network: endpoint}),
    } | ({"user": container.user} if container.user else {})
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
    spans = json.dumps(task_ports(Plan((node,))).spans)
    own = {NODE: node.name, ADDRESS: ips[node.name], SETTINGS: digest, TASK_PORTS: spans}
    return settings | {"labels": labels.labels | own}
