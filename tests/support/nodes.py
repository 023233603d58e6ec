"""Faults for the nodes of a test's own embedded cluster."""

import psutil

from meslab.base import home
from meslab.drivers.embedded.processes import daemon_of
from tests.support.observe import eventually, listens


def folder_of(cluster, node):
    return home.clusters_folder() / cluster.name / "nodes" / node


def daemon(cluster, node):
    return daemon_of(folder_of(cluster, node))


def kill_node(cluster, node):
    url = {agent.name: agent.url for agent in cluster.agents}.get(node, cluster.master_url)
    daemon(cluster, node).kill()
    eventually(lambda: not daemon(cluster, node) and not listens(url))


def scheduler(cluster):
    """The process of a scheduler that runs on this machine."""
    return psutil.Process(int((home.queue_folder(cluster.name) / "lock").read_text()))
