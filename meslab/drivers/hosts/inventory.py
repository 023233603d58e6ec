"""Turns a plan into an inventory for ansible/. The roles' argument_specs describe its variables."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from meslab.base.recordio import Json
from meslab.drivers.engine.compose import service_of
from meslab.drivers.engine.containers import container_of
from meslab.drivers.engine.labels import Labels
from meslab.drivers.engine.node_image import node_image_name
from meslab.drivers.hosts.firewall import agent_group
from meslab.drivers.hosts.login import Login
from meslab.drivers.hosts.survey import HOST_FOLDER
from meslab.plan.model import Plan, PlannedNode
from meslab.plan.ports import all_ports
from meslab.plan.task_network import agent_addresses, task_gateways

_HEADING = """\
# Written by `meslab render inventory`, for site.yml in meslab's folder ansible.
# An agent's resources, attributes, isolation and nvidia_gpu_devices are under its `flags`.
"""
_FIRST_FLAGS = ("resources", "attributes", "isolation", "nvidia_gpu_devices")


def inventory_of(
    plan: Plan,
    labels: Labels,
    logins: Sequence[Login],
    extras: Mapping[str, Json],
    images: Mapping[str, str] | None = None,
    without_group: Collection[str] = (),
) -> Json:
    """Returns the inventory, which leaves out hosts without nodes.

    `extras` has further variables by host. `images` has the images that running nodes keep, and
    `without_group` the running agents that are not in the agents' group.
    """
    container = container_of(plan.master)
    shared = {
        "ansible_python_interpreter": "/usr/bin/python3",
        "meslab_project": labels.network,
        "meslab_labels": labels.labels,
        "meslab_base_image": container.base_image,
        "meslab_node_image": node_image_name(str(container.base_image)),
        "meslab_addresses": plan.addresses,
    }
    hosts = {
        login.name: _connection(login)
        | extras.get(login.name, {})
        | _host(nodes, labels.network, images or {}, without_group)
        | _task_network(plan, nodes)
        for login in logins
        if (nodes := plan.on(login.name))
    }
    return {"meslab": {"hosts": hosts, "vars": shared}}


def inventory_text(inventory: Json) -> str:
    text = yaml.dump(
        inventory, Dumper=_InventoryDumper, sort_keys=False, allow_unicode=True, width=1000
    )
    return _HEADING + text


def _connection(login: Login) -> Json:
    variables = {
        "ansible_host": login.host,
        "ansible_user": login.user,
        "ansible_port": login.port,
        "ansible_ssh_common_args": shlex.join(login.options),
    }
    return {name: value for name, value in variables.items() if value}


def _host(
    nodes: Sequence[PlannedNode],
    project: str,
    images: Mapping[str, str],
    without_group: Collection[str],
) -> Json:
    containers = [container_of(node) for node in nodes]
    described = {node.name: _node(node, project, images.get(node.name)) for node in nodes}
    agents, group = [node.name for node in nodes if node.role == "agent"], agent_group(project)
    for name in set(agents).difference(without_group):
        described[name]["service"]["group_add"] = [str(group)]
    return {
        **({"meslab_agent_group": group} if agents else {}),
        "meslab_ports": [str(a) if a == b else f"{a}-{b}" for a, b in all_ports(nodes).spans],
        "meslab_cards": list(dict.fromkeys(card for each in containers for card in each.cards)),
        "meslab_files": {
            _copies(node, project)[path]: source
            for node in nodes
            for path, source in container_of(node).files.items()
        },
        "meslab_secrets": {
            _copies(node, project)[path]: secret
            for node in nodes
            for path, secret in (node.secrets or {}).items()
        },
        "meslab_nodes": described,
    }


def _task_network(plan: Plan, nodes: Sequence[PlannedNode]) -> Json:
    """Returns a host's part of the network that bridged tasks share.

    Marathon's host joins it too, since Marathon checks the health of such tasks at their addresses.
    """
    all_gateways, gateways = task_gateways(plan.nodes), task_gateways(nodes)
    if not all_gateways or not (gateways or plan.marathon in nodes):
        return {}
    subnet = all_gateways[0].network
    network = {
        "subnet": str(subnet),
        "gateway": str(gateways[0].ip if gateways else subnet[1]),
        "agent_addresses": agent_addresses(nodes),
        "host_address": plan.addresses[nodes[0].name],
        "port": plan.master.address[1],  # which no other cluster on these hosts has
    }
    return {"meslab_task_network": network}


def _copies(node: PlannedNode, project: str) -> dict[str, str]:
    """Returns the path on the host of each of the node's files, by its path in the node."""
    folder, paths = (
        f"{HOST_FOLDER}/{project}/files",
        container_of(node).files | (node.secrets or {}),
    )
    return {path: f"{folder}/{node.name}-{Path(path).name}" for path in paths}


def _node(node: PlannedNode, project: str, image: str | None) -> Json:
    described: Json = {"role": node.role, "port": node.address[1]}
    on_host = replace(container_of(node), files=_copies(node, project))
    service = service_of(replace(node, container=on_host), ".") | (
        {"image": image} if image else {}
    )
    if node.role in ("master", "agent"):
        first = {name: node.flags[name] for name in _FIRST_FLAGS if name in node.flags}
        described["flags"] = first | node.flags
        service["command"] = [node.role, *filter(None, [node.hold])]
    if node.role == "agent":
        described["gpus_granted"] = len(
            re.findall(r"\d+", node.flags.get("nvidia_gpu_devices", ""))
        )
    return described | {"service": service}


class _InventoryDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Marks a string as !unsafe if Ansible would otherwise take it for a Jinja template."""
        if re.search(r"\{[{%#]|^#jinja2:", text):
            return self.represent_scalar("!unsafe", text, style="'")
        return self.represent_str(str(text))


_InventoryDumper.add_multi_representer(str, _InventoryDumper.represent_text)
_InventoryDumper.add_representer(str, _InventoryDumper.represent_text)
