"""Connects to the hosts' Docker engines through the tunnels."""

from collections.abc import Iterator
from contextlib import contextmanager

from docker.errors import APIError

from meslab.base.errors import DriverDownError
from meslab.drivers.engine.connection import Engine
from meslab.drivers.engine.ssh import reuse_connections
from meslab.drivers.hosts.tunnel_process import TunnelProcess


class Engines:
    def __init__(self, tunnels: TunnelProcess) -> None:
        self._tunnels = tunnels
        self._open: dict[str, Engine] = {}

    @contextmanager
    def of(self, host: str) -> Iterator[Engine]:
        """Yields the host's engine. Raises DriverDownError if the host or the engine is down."""
        address = f"unix://{self._tunnels.ensure()}/{self._tunnels.index_of(host)}"
        try:
            if address not in self._open:
                self._open[address] = Engine({"DOCKER_HOST": address})
                reuse_connections(self._open[address].api)
            with self._open[address].translating_errors():
                yield self._open[address]
        except Exception as error:
            if tunnel_error := _tunnel_error(error):
                raise tunnel_error from error
            if isinstance(error, DriverDownError) and address in error.cause:
                lost = f"The connection to {host} was lost."
                raise DriverDownError(lost, "Try again, or see `meslab status`.") from error
            raise


def _tunnel_error(error: BaseException | None) -> DriverDownError | None:
    """Returns the error that the tunnel process sent in place of the engine's reply, if any."""
    while error:
        if isinstance(error, APIError) and error.status_code == 502:
            return DriverDownError(*str(error.explanation).split("\n", 1))
        error = error.__cause__ or error.__context__
    return None
