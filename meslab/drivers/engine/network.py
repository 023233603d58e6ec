"""Creates and removes a cluster's network, and finds the address of the user's machine on it."""

import socket
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address, IPv4Network
from itertools import islice

import psutil
from docker.errors import APIError, NotFound
from docker.types import IPAMConfig, IPAMPool

from meslab.base.errors import MeslabError
from meslab.base.recordio import Json
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.labels import ADDRESS, Labels
from meslab.plan.model import Plan

_ATTEMPTS = 5


def ensure_network(
    engine: Engine, labels: Labels, assigned: Mapping[str, str], plan: Plan
) -> dict[str, str]:
    """Creates the network if it is missing, and returns each node's fixed IP address.

    Mesos rejects a node that comes back at another address, so the `assigned` addresses are kept.
    """
    try:
        [pool] = engine.api.inspect_network(labels.network)["IPAM"]["Config"][:1]
    except NotFound:
        pool = _create(engine, labels)
    subnet = IPv4Network(pool["Subnet"])
    if len(plan.nodes) > subnet.num_addresses - 3:
        raise MeslabError(
            f"The engine's networks, such as {subnet}, are too small for {len(plan.nodes)} nodes.",
            "Use fewer agents, or larger default-address-pools.",
        )
    kept = {name: ip for name, ip in assigned.items() if IPv4Address(ip) in subnet}
    free = (ip for ip in map(str, islice(subnet.hosts(), 1, None)) if ip not in kept.values())
    return {node.name: kept.get(node.name) or next(free) for node in plan.nodes}


def addresses_of(containers: Mapping[str, Json], labels: Labels) -> dict[str, str]:
    """Returns the fixed IP address of each node's container, even if it is stopped."""
    found = {}
    for name, container in containers.items():
        # Podman reports no fixed address, and a container of an earlier release has no label.
        endpoint = container["NetworkSettings"]["Networks"].get(labels.network, {})
        fixed = (endpoint.get("IPAMConfig") or {}).get("IPv4Address")
        if address := fixed or container["Labels"].get(ADDRESS):
            found[name] = address
    return found


def _create(engine: Engine, labels: Labels) -> dict[str, str]:
    """Creates the network, and returns its address pool.

    Fixed addresses need an explicit subnet, so a trial network first lets the engine pick one.
    """
    api = engine.api
    create = partial(api.create_network, driver="bridge", labels=labels.labels)
    for attempts_left in reversed(range(_ATTEMPTS)):
        trial = create(labels.name("trial"), internal=True)["Id"]  # with fewer iptables rules
        subnet = IPv4Network(api.inspect_network(trial)["IPAM"]["Config"][0]["Subnet"])
        api.remove_network(trial)
        pool = IPAMPool(subnet=str(subnet), gateway=str(subnet[1]))
        try:
            create(labels.network, ipam=IPAMConfig(pool_configs=[pool]))
            break
        except APIError as error:
            if not attempts_left or "overlap" not in str(error):  # with another `up`
                raise
    return dict(pool)


def remove_networks(engine: Engine, labels: Labels) -> None:
    for network in engine.api.networks(filters=labels.filter):
        with suppress(NotFound):
            # The user's own containers may have joined it. They are left running.
            for container in engine.api.inspect_network(network["Id"])["Containers"]:
                engine.api.disconnect_container_from_network(container, network["Id"], force=True)
            engine.api.remove_network(network["Id"])


def host_address(engine: Engine, labels: Labels) -> str:
    networks = engine.api.networks(filters=labels.filter)
    gateways = [pool.get("Gateway") for each in networks for pool in each["IPAM"]["Config"]]
    local = [
        address.address
        for addresses in psutil.net_if_addrs().values()
        for address in addresses
        if address.family == socket.AF_INET and not IPv4Address(address.address).is_loopback
    ]
    is_native = not engine.is_remote and not engine.product
    if is_native and (gateway := next((g for g in gateways if g in local), None)):
        return str(gateway)
    if local and (engine.is_remote or (engine.is_rootless and is_native)):
        return local[0]
    return "host.docker.internal"  # engines in a virtual machine provide it
