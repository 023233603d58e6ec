"""Writes a node down in the terms of the engine's API. compose.py does the same for compose."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from docker.types import DeviceRequest, Mount

from meslab.drivers.docker import marks
from meslab.drivers.docker.engine import Engine
from meslab.drivers.docker.node_image import compose_folder
from meslab.drivers.loopback import LOOPBACK
from meslab.plan.container import LOG_OPTIONS, SECCOMP_PROFILE
from meslab.plan.facts import CardAccess
from meslab.plan.model import Container, Node, Plan
from meslab.recordio import Json

SETTINGS = "meslab.settings"
"""A label with a digest of the rest, which tells whether a stopped container is still right."""


def container_of(node: Node) -> Container:
    assert node.container
    return node.container


def card_options(access: CardAccess | None, cards: list[str]) -> dict[str, Any]:
    if access == "runtime":
        return {"runtime": "nvidia"}
    if access == "request":
        needs = [["gpu", "compute", "utility"]]
        return {"device_requests": [DeviceRequest(device_ids=cards, capabilities=needs)]}
    if access == "cdi":
        return {"device_requests": [DeviceRequest(driver="cdi", device_ids=cards)]}
    return {}


def settings_for(
    engine: Engine, own: marks.Marks, plan: Plan, node: Node, image: str, ips: Mapping[str, str]
) -> Json:
    """The arguments of create_container."""
    api, container, (hostname, port) = engine.api, container_of(node), node.address
    profile = "seccomp=" + (compose_folder() / SECCOMP_PROFILE.partition("=")[2]).read_text()
    volumes = [Mount(path, own.name(name)) for name, path in container.volumes.items()]
    host_config = api.create_host_config(
        init=True,
        cgroupns="private",
        network_mode=own.network,
        port_bindings={port: (LOOPBACK, port)},
        # An agent looks its master up once, and the engine's DNS has no node that is not yet up.
        extra_hosts={plan.master.address[0]: ips[plan.master.name]},
        log_config={"type": "json-file", "config": LOG_OPTIONS},
        mounts=volumes + [Mount(type="bind", **bind) for bind in container.binds],
        security_opt=[profile if o == SECCOMP_PROFILE else o for o in container.security_opt],
        cap_add=container.cap_add,
        cap_drop=container.cap_drop,
        devices=[f"{device}:{device}:rwm" for device in container.devices],
        device_cgroup_rules=container.device_cgroup_rules,
        **card_options(container.card_access, container.cards),
    )
    endpoint = api.create_endpoint_config(aliases=[hostname], ipv4_address=ips[node.name])
    settings = {
        "name": own.name(node.name),
        "image": image,
        "command": [node.role, *node.arguments],
        "hostname": hostname,
        "environment": container.environment,
        "ports": [port],
        "detach": True,
        "host_config": host_config,
        "networking_config": api.create_networking_config({own.network: endpoint}),
    }
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
    return settings | {"labels": own.labels | {marks.NODE: node.name, SETTINGS: digest}}
