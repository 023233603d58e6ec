"""Asks Linux which user is at the other end of a TCP connection on this machine."""

import os
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress

REFUSAL = b"meslab: refused a connection of another user, since the cluster has `auth`.\n"

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST = 4, 20, 1
_ALL_STATES = _NO_COOKIE = 0xFFFFFFFF
_LISTENING = 10
# After the header comes an inet_diag_msg, of which this takes the state, the uid and the inode.
_REPLY = struct.Struct("=4xH10x xB62xII")


def is_from_own_user(connection: socket.socket) -> bool:
    """Returns whether this process's user, or root, holds the client's end of an IPv4 connection.

    Linux forgets who owned a socket that has been closed, so such a client counts as a stranger.
    """
    try:
        kind, state, uid, inode = _REPLY.unpack_from(_describe_peer(connection))
    except (OSError, struct.error):
        return False
    is_open = kind == _SOCK_DIAG_BY_FAMILY and state != _LISTENING and inode != 0
    return is_open and uid in (0, os.geteuid())


def refuse(connection: socket.socket) -> None:
    """Tells an HTTP client why its connection is about to be closed."""
    head = b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
    with suppress(OSError):
        connection.send(head % len(REFUSAL) + REFUSAL, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)


def for_own_user(serve: Callable[[socket.socket], None]) -> Callable[[socket.socket], None]:
    """Returns a handler of connections that refuses other users. Only Linux can name them."""

    def guarded(connection: socket.socket) -> None:
        if sys.platform != "linux" or is_from_own_user(connection):
            serve(connection)
            return
        with connection:
            refuse(connection)

    return guarded


def _describe_peer(connection: socket.socket) -> bytes:
    (peer, peer_port), (own, own_port) = connection.getpeername(), connection.getsockname()
    addresses = socket.inet_aton(peer), socket.inet_aton(own)
    request = (
        struct.pack("=BB2xI", socket.AF_INET, socket.IPPROTO_TCP, _ALL_STATES)
        + struct.pack("!HH16s16s", peer_port, own_port, *addresses)
        + struct.pack("=4xII", _NO_COOKIE, _NO_COOKIE)
    )
    header = struct.pack("=IHH8x", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + request)
        return kernel.recv(4096)
