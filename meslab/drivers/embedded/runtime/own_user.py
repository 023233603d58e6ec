"""Makes a daemon of a cluster with `auth` take connections only from its own user and root.

Mesos's authentication does not cover libprocess messages, and an agent runs any task that a message
in its master's name brings. On loopback no address tells the master from another user's program.
"""

import ctypes
import errno
import os
import socket
from contextlib import suppress

from meslab.base.peer_user import REFUSAL, is_from_own_user, refuse
from meslab.drivers.embedded.runtime.abi import Library

_ACCEPT_SLOT = 0x4CE0240

_Accept = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, use_errno=True
)
_libc_accept = _Accept(("accept", ctypes.CDLL(None)))


def refuse_other_users(mesos: Library) -> None:
    mesos.replace_import(_ACCEPT_SLOT, ctypes.cast(_CALLBACK, ctypes.c_void_p).value or 0)


def _accept(listener: int, address: int, length: int) -> int:
    descriptor: int = _libc_accept(listener, address, length)
    if descriptor < 0:
        return descriptor
    with suppress(OSError), socket.socket(fileno=descriptor) as connection:
        if is_from_own_user(connection):
            return connection.detach()
        refuse(connection)
        os.write(2, REFUSAL)
    ctypes.set_errno(errno.ECONNABORTED)
    return -1


_CALLBACK = _Accept(_accept)  # which must live as long as the daemon
