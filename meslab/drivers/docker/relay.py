"""Brings a cluster's ports to this machine, when the engine publishes them on another loopback.

That is so for an engine on another machine, and for meslab in a container beside its engine. A
process in the background listens here, and passes each connection through the engine's API. It
drops a port when that node stops, and ends with the last.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress

from meslab.drivers.docker.engine import Engine
from meslab.drivers.docker.streams import STDOUT, start_command
from meslab.drivers.loopback import LOOPBACK

_CONNECT = """
exec 3<>"/dev/tcp/127.0.0.1/$0" 4<&0 || exit
cat <&4 >&3 & cat <&3 & wait -n; kill $(jobs -p)
"""


def relay_free_ports(engine: Engine, containers: Mapping[int, str]) -> None:
    """Leaves alone each port that the engine, or an earlier relay, holds."""
    with ExitStack() as bound:
        listeners = {}
        for port, container in containers.items():
            with suppress(OSError):
                listener = bound.enter_context(socket.create_server((LOOPBACK, port)))
                listeners[listener.fileno()] = container
        if listeners:
            subprocess.run(
                [sys.executable, "-m", __name__, json.dumps([engine.variables, listeners])],
                pass_fds=list(listeners),
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )


def _serve(engine: Engine, listener: socket.socket, container: str) -> None:
    threading.Thread(target=_accept, args=(engine, listener, container), daemon=True).start()
    try:
        engine.api.wait(container)
    finally:
        listener.shutdown(socket.SHUT_RDWR)
        listener.close()


def _accept(engine: Engine, listener: socket.socket, container: str) -> None:
    while True:
        client = listener.accept()[0]
        threading.Thread(target=_pass_on, args=(engine, client, container), daemon=True).start()


def _pass_on(engine: Engine, client: socket.socket, container: str) -> None:
    words = ["bash", "-c", _CONNECT, str(client.getsockname()[1])]
    with client, closing(start_command(engine, container, words, stdin=True)[1]) as attachment:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        attachment.feed(client.recv)
        for stream, data in attachment.frames():
            if stream == STDOUT:
                client.sendall(data)
        client.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__" and not os.fork():  # so that the caller has no child left to reap
    variables, wanted = json.loads(sys.argv[1])
    connection = Engine(variables)
    for descriptor, name in wanted.items():
        arguments = connection, socket.socket(fileno=int(descriptor)), name
        threading.Thread(target=_serve, args=arguments).start()
