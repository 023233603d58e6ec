"""Installs idle_watcher.py on a cluster's instances, or removes it."""

import json
import shlex
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from meslab.base.parallel import parallel_map
from meslab.drivers.ec2 import idle_watcher
from meslab.drivers.ec2.user_data import install_service
from meslab.drivers.hosts.hosts_file import KnownHost
from meslab.drivers.hosts.survey import connect
from meslab.plan.model import Plan, PlannedNode

_UNIT = "meslab-idle"
_FOLDER = "/var/lib/meslab-idle"
_PORT = 919  # below 1024, so that only root can give the other instances the word to stop
_PAUSE = 10.0

RESTART_IDLE_TIME = f"[ ! -d {_FOLDER} ] || systemctl try-restart {_UNIT}.service\n"
"""A script for root that makes an instance count its idle time from now."""
_REMOVE = f"""\
set -eu
[ -d {_FOLDER} ] || exit 0
systemctl --quiet disable --now {_UNIT}.service
rm -rf /etc/systemd/system/{_UNIT}.service /usr/local/sbin/{_UNIT} {_FOLDER}
"""


def set_idle_watchers(hosts: Sequence[KnownHost], plan: Plan, idle: float | None) -> None:
    """Makes the hosts stop after so many idle seconds, or never."""

    def on(host: KnownHost) -> None:
        script = _install_script(watcher_settings(plan, host.login.name, idle)) if idle else _REMOVE
        with closing(connect(host.login)) as connection:
            # On stdin, since the script may hold the cluster's secret.
            connection.output_of(["sudo", "-n", "sh"] if host.ids[0] else ["sh"], script)

    parallel_map(hosts, on)


def watcher_settings(plan: Plan, host: str, idle: float) -> idle_watcher.Settings:
    def address(node: PlannedNode) -> tuple[str, int]:
        return plan.addresses[node.name], node.address[1]

    return idle_watcher.Settings(
        name=host,
        idle=idle,
        pause=_PAUSE,
        decider=str(plan.master.host),
        address=address(plan.master)[0],
        port=_PORT,
        masters={str(node.host): address(node) for node in plan.masters},
        agents={str(node.host): address(node) for node in plan.agents},
        login=plan.login.text if plan.login else "",
    )


def _install_script(settings: idle_watcher.Settings) -> str:
    program = f"exec /usr/bin/python3 -I {_FOLDER}/watcher.py {_FOLDER}/settings.json\n"
    return f"""\
set -eu
mkdir -p -m 700 {_FOLDER}
printf %s {shlex.quote(Path(idle_watcher.__file__).read_text())} > {_FOLDER}/watcher.py
printf %s {shlex.quote(json.dumps(settings._asdict()))} > {_FOLDER}/settings.json
{install_service(_UNIT, "Stop this instance when its meslab cluster is idle", program)}\
systemctl restart {_UNIT}.service
"""
