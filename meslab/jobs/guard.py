"""Kills the job of a `meslab run` that has died, on a scheduler that runs on another host.

usage: guard CLUSTER TOKEN
"""

import sys
import time
from contextlib import suppress

from meslab.base.errors import InputError, MeslabError
from meslab.drivers.registry import open_driver
from meslab.jobs.connection import SchedulerConnection
from meslab.jobs.scheduler.model import CLIENT_DIED
from meslab.state.store import Store

_PAUSE = 5.0
_ATTEMPTS = 720


def _main(cluster: str, token: str) -> None:
    for _ in range(_ATTEMPTS):
        if not (record := Store(cluster).read()):
            return
        driver = open_driver(record.driver, cluster)
        connection = SchedulerConnection(record.plan, driver, driver.reporter)
        with suppress(MeslabError):
            with suppress(InputError):  # the job was never queued
                if connection.exists():
                    connection.ask("kill", jobs=[token], outcome=CLIENT_DIED)
            return
        time.sleep(_PAUSE)


if __name__ == "__main__":
    _main(*sys.argv[1:])
