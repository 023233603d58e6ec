"""Serves clients on a Unix socket. A request is one line of JSON, and so is each reply.

Replies are {"reply": ...} any number of times, and then {"done": true} or {"error": ...}.
"""

import json
import socket
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress

from meslab.base.errors import InputError, MeslabError
from meslab.base.recordio import Json

Handler = Callable[[Json, socket.socket], Iterator[Json]]

MAX_REQUEST = 8 << 20
_PAUSE = 0.1


class Server:
    def __init__(self, listener: socket.socket, handler: Handler) -> None:
        self._listener, self._handler = listener, handler
        self.clients: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            try:
                self.clients.add(client := self._listener.accept()[0])
                threading.Thread(target=self._serve, args=[client], daemon=True).start()
            except OSError:  # out of file descriptors
                time.sleep(_PAUSE)
            except RuntimeError:  # out of threads
                self.clients.remove(client)
                client.close()

    def _serve(self, client: socket.socket) -> None:
        try:
            with suppress(OSError), client, client.makefile("rb") as reader:
                if line := reader.readline(MAX_REQUEST):
                    with closing(self._replies(line, client)) as replies:
                        for reply in replies:
                            client.sendall(json.dumps(reply).encode() + b"\n")
                client.shutdown(socket.SHUT_RDWR)  # which ends the thread of `on_hangup`
        finally:
            self.clients.remove(client)

    def _replies(self, line: bytes, client: socket.socket) -> Generator[Json, None, None]:
        try:
            if len(line) == MAX_REQUEST:
                raise InputError(f"The job is larger than the limit of {MAX_REQUEST >> 20} MB.")
            if line.endswith(b"\n"):  # or else the client died as it wrote
                for reply in self._handler(json.loads(line), client):
                    yield {"reply": reply}
                yield {"done": True}
        except MeslabError as error:
            yield {"error": [error.cause, error.fix], "is_input": isinstance(error, InputError)}
        except OSError as error:
            yield {"error": [str(error), ""], "is_input": False}


def on_hangup(client: socket.socket, callback: Callable[[], None]) -> None:
    """Calls the callback from a thread when the client's side of the connection closes."""

    def watch() -> None:
        with suppress(OSError):
            client.recv(1)
        callback()

    threading.Thread(target=watch, daemon=True).start()
