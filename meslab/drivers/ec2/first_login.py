"""Logs in to instances that have just started."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from meslab.base.errors import DriverDownError, MeslabError
from meslab.base.files import replacing
from meslab.drivers.ec2.idle import RESTART_IDLE_TIME
from meslab.drivers.ec2.model import Instance
from meslab.drivers.ec2.user_data import renewal_script
from meslab.drivers.hosts.installing import Sudo
from meslab.drivers.hosts.login import Login, LoginError
from meslab.drivers.hosts.pacing import Backoff
from meslab.drivers.hosts.survey import HostSurvey, connect, survey, survey_host

_MAX_WAIT = 300.0
_BOOTING = 60.0
"""The seconds for which a booting instance's sshd may answer and yet refuse every key."""


def write_known_hosts(
    file: Path, instances: Sequence[Instance], fetch: Callable[[str], list[str]]
) -> None:
    """Lists each instance's host keys under its name, since its address changes at every start."""
    known = file.read_text().splitlines() if file.exists() else []
    lines = []
    for instance in instances:
        stored = [line for line in known if line.endswith(f" {instance.id}")]
        lines += stored or [f"{instance.name} {key} {instance.id}" for key in fetch(instance.id)]
    with replacing(file) as partial:
        partial.write_text("".join(f"{line}\n" for line in lines))


def first_login(login: Login, instance: Instance, deadline: float | None) -> HostSurvey:
    """Waits for sshd, sets the instance's shutdown time, and returns what the instance has."""
    give_up, refused_until = time.monotonic() + _MAX_WAIT, 0.0
    backoff, script = Backoff(), renewal_script(deadline) + RESTART_IDLE_TIME
    while True:
        backoff.note_attempt()
        try:
            with closing(connect(login)) as connection:
                host = _by_index(survey(connection, instance.private_address))
                Sudo().run(connection, host, ["sh", "-c", script])
                return host
        except LoginError:
            if time.monotonic() > (refused_until := refused_until or time.monotonic() + _BOOTING):
                raise
        except DriverDownError as error:
            if time.monotonic() > give_up:
                raise DriverDownError(
                    error.cause,
                    "SSH is open only to your public address, as a web service sees it. Behind a "
                    "proxy or a VPN, or in a private subnet, set 'ssh_from' under 'ec2' instead.",
                ) from error
        time.sleep(backoff.remaining())


def survey_if_reachable(login: Login, instance: Instance) -> HostSurvey | None:
    """Returns what a running instance has, or None if it does not answer. It changes nothing."""
    with suppress(MeslabError):
        return _by_index(survey_host(login, instance.private_address))
    return None


def _by_index(host: HostSurvey) -> HostSurvey:
    """Names each GPU by its index, since a restarted instance gets other GPUs, with other UUIDs."""
    if not (nvidia := host.facts.nvidia):
        return host
    cards = tuple(replace(card, handle=str(n)) for n, card in enumerate(nvidia.cards))
    return replace(host, facts=replace(host.facts, nvidia=replace(nvidia, cards=cards)))
