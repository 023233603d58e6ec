"""Makes Apache's library refuse the requests of foreign web pages.

The guard comes before ProcessManager::handle, which gets every request. libprocess's own firewall
rules come too late: they never see a request with the header Libprocess-From, which can launch a
task, and which a page that has rebound its name can send.
"""

import _thread
import ctypes
import os
from collections.abc import Callable
from contextlib import suppress

from meslab.drivers.embedded.runtime import abi
from meslab.drivers.embedded.runtime.web_rule import WebRule

_HANDLE = (
    "_ZN7process14ProcessManager6handleERKNS_7network8internal6SocketINS1_4inet7AddressEEE"
    "PNS_4http7RequestE"
)
_HANDLE_CALL = 0x38B8763  # its only call, in the loop of process::internal::receive
_QUERY, _HEADERS = 0xB0, 0x110  # offsets in http::Request
_DESCRIPTOR = 24  # the offset in SocketImpl
_JUDGED = frozenset(("host", "origin", "referer"))
_MSG_DONTWAIT, _MSG_NOSIGNAL, _SHUT_WR = 0x40, 0x4000, 1

_Handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_libc = ctypes.CDLL(None)


def install(mesos: abi.Library) -> None:
    """Guards the port of this process, and of each that it forks. Call it before Mesos starts."""
    names, nodes = (os.environ.pop(f"MESLAB_GUARD_{each}", "") for each in ("NAMES", "NODES"))
    rule = WebRule(names, nodes)
    handle: Callable[[int, int, int], None] = _Handler(mesos.address_of(_HANDLE))
    known_threads = set()

    def guarded_handle(manager: int, socket: int, request: int) -> None:
        if (thread := _thread.get_ident()) not in known_threads:
            # Never released, or Python would build and free the thread's state at each request.
            ctypes.pythonapi.PyGILState_Ensure()
            known_threads.add(thread)
        headers = abi.string_map(request + _HEADERS, _JUDGED, fold_case=True)
        is_jsonp = bool(abi.string_map(request + _QUERY, ("jsonp",)))
        if (reason := rule.refusal(headers, is_jsonp)) is None:
            handle(manager, socket, request)
            return
        _refuse(ctypes.c_int.from_address(abi.pointer_at(socket) + _DESCRIPTOR).value, reason)
        mesos.call("_ZN7process4http7RequestD1Ev", request)
        mesos.call("_ZdlPv", request)

    mesos.redirect_call(_HANDLE_CALL, _Handler(guarded_handle))


def _refuse(descriptor: int, reason: str) -> None:
    body = reason.encode("latin-1", "replace")
    reply = (
        b"HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\n"
        b"X-Content-Type-Options: nosniff\r\nConnection: close\r\n"
        b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    )
    _libc.send(descriptor, reply, ctypes.c_size_t(len(reply)), _MSG_DONTWAIT | _MSG_NOSIGNAL)
    _libc.shutdown(descriptor, _SHUT_WR)
    with suppress(OSError):  # as on a full disk
        os.write(2, body)
