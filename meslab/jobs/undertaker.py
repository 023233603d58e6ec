"""Tears down the framework of a killed `meslab run` of the release before the queue.

That release starts this module by name, as `undertaker FRAMEWORK_ID MASTER_URL...`.
"""

import sys
import time
from contextlib import closing, suppress

from meslab.clients.endpoint import Endpoint, RefusedError, UnreachableError

_PAUSE = 5.0
_ATTEMPTS = 720


def _main(framework_id: str, *master_urls: str) -> None:
    for _ in range(_ATTEMPTS):
        for url in master_urls:
            with suppress(UnreachableError), closing(Endpoint("master", url, login=None)) as master:
                with suppress(RefusedError):  # the master has no such framework
                    master.operator("TEARDOWN", {"framework_id": {"value": framework_id}})
                return
        time.sleep(_PAUSE)


if __name__ == "__main__":
    _main(*sys.argv[1:])
