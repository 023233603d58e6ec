"""Plans the ZooKeeper and Marathon nodes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from meslab.plan import flags
from meslab.plan.container import NO_CARDS, NODES_FOLDER, plain_container
from meslab.plan.model import Container, PlannedNode, hostname

if TYPE_CHECKING:
    from meslab.spec.model import Spec

PUBLISHED_BASE = "avhost/mesos-mini:v1.11.0-0.8.0"
PUBLISHED_MARATHON = "mesosphere/marathon:v1.11.24"
CALLBACK_PORT = "LIBPROCESS_PORT"

# These JVMs are small and should start quickly. Marathon's JVM does not see a cgroup's limits.
_JVM = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1"
# Marathon spends most of its start loading classes. These options skip bytecode verification, and
# the full garbage collections that a growing metaspace would cause.
_MARATHON_JVM = f"{_JVM} -Xverify:none -XX:MetaspaceSize=128m"
# Java 8 sizes a table by this limit, which some engines leave near 2^30. Any engine allows 4096.
_OPEN_FILES = 4096

# Marathon reserves a persistent volume only under a role other than '*', and with a principal.
RESERVATION_FLAGS = {"mesos_role": "marathon", "mesos_authentication_principal": "marathon"}
MARATHON_DEFAULTS = {
    "gpu_scheduling_behavior": "unrestricted",  # or an app without GPUs avoids GPU agents
    "mesos_user": "root",
    "min_revive_offers_interval": "100",
    "decline_offer_duration": "3000",
    "launch_tokens": "1000",
    "zk_connection_timeout": "60000",  # Marathon and ZooKeeper start at the same time
    "default_network_name": "meslab",  # or it refuses a container network without a name
    **RESERVATION_FLAGS,
}


def needs_zookeeper(spec: Spec) -> bool:
    return bool(spec.marathon) or spec.masters > 1


def zookeeper(spec: Spec, port: int) -> PlannedNode:
    settings = {
        "clientPort": str(port),
        "dataDir": f"{NODES_FOLDER}/zookeeper",
        "tickTime": "2000",
        "maxClientCnxns": "0",
        "admin.enableServer": "false",
    }
    # ZooKeeper's start script would open a port of its own choice for JMX.
    variables = {"SERVER_JVMFLAGS": f"-Xmx256m {_JVM}", "JMXDISABLE": "true"}
    container = plain_container(spec, "zookeeper", variables)
    return PlannedNode("zookeeper", "zookeeper", settings, container)


def zookeeper_url(node: PlannedNode, path: str) -> str:
    return "zk://{}:{}/{}".format(*node.address, path)


def marathon(
    spec: Spec, port: int, callback: int | None, master: str, zookeeper: PlannedNode
) -> PlannedNode:
    """Plans Marathon. `callback` fixes the port that the master calls, for a firewall's sake."""
    user_flags = dict(spec.marathon_flags)
    features = dict.fromkeys(["gpu_resources", *user_flags.pop("enable_features", "").split(",")])
    fixed = {
        "hostname": hostname("marathon"),
        "http_port": str(port),
        "master": master,
        "zk": zookeeper_url(zookeeper, "marathon"),
        "enable_features": ",".join(filter(None, features)),
    }
    container = Container(
        base_image=None,
        image=spec.images.marathon,
        platform=platform_of(spec.images.marathon),
        volumes={},
        environment=NO_CARDS
        | {"JAVA_OPTS": f"-Xmx768m {_MARATHON_JVM}"}
        | ({CALLBACK_PORT: str(callback)} if callback else {}),
        cap_drop=["ALL"],
        open_files=_OPEN_FILES,
        restarts=True,
    )
    chosen = flags.combine("marathon", fixed, _marathon_defaults(spec), user_flags)
    return PlannedNode("marathon", "marathon", chosen, container)


def _marathon_defaults(spec: Spec) -> dict[str, str]:
    """Returns the default flags, less the role and principal if the master could refuse them."""
    if spec.master_flags.keys() & {"roles", "acls"}:
        return {k: v for k, v in MARATHON_DEFAULTS.items() if k not in RESERVATION_FLAGS}
    return MARATHON_DEFAULTS


def platform_of(image: str | None) -> str | None:
    return "linux/amd64" if image == PUBLISHED_MARATHON else None
