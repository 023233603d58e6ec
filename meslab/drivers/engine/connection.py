"""Connects to a Docker engine, and finds out what kind of engine it is."""

import os
import platform
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import docker
import requests
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.context import ContextAPI
from docker.context.config import get_current_context_name
from docker.errors import APIError, DockerException

from meslab.base.errors import DriverDownError, MeslabError
from meslab.base.recordio import Json
from meslab.drivers.engine import products, ssh
from meslab.drivers.engine.products import Product

_HOST_VARIABLES = ("DOCKER_HOST", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH")
_CONNECT_TIMEOUT, _REQUEST_TIMEOUT = 10, 300
_POOL_SIZE = 32
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def chosen_engine() -> dict[str, str]:
    """Returns the DOCKER_* variables for the engine that the `docker` command would use now.

    If no variable is set and the current context is dead, a running product such as Colima is used.
    """
    if os.environ.get("DOCKER_HOST"):
        return {name: os.environ[name] for name in _HOST_VARIABLES if name in os.environ}
    if name := os.environ.get("DOCKER_CONTEXT"):
        return {"DOCKER_CONTEXT": name}
    name = get_current_context_name()
    if not _may_answer(name):
        for path in filter(_listens, products.existing_sockets()):
            return {"DOCKER_HOST": f"unix://{path}"}
    return {"DOCKER_CONTEXT": name}


def is_local_podman(variables: Mapping[str, str]) -> bool:
    """Returns whether Podman answers at a socket on this machine.

    Unlike `Engine.is_podman`, this sends only a ping, which Podman answers at once.
    """
    address = _engine_address(variables)
    if "unix:" not in address:
        return False
    # Without a version, docker-py would ask the engine for one, which is slow on Podman.
    with docker.APIClient(address, version=MINIMUM_DOCKER_API_VERSION) as api:
        reply = api.get(f"{api.base_url}/_ping", timeout=_CONNECT_TIMEOUT)
    return "Libpod-Api-Version" in reply.headers


class Engine:
    def __init__(self, variables: Mapping[str, str], product: Product | None = None) -> None:
        """Connects to the engine. Raises DriverDownError if it does not answer."""
        self.variables, self._product = dict(variables), product
        self.address = _engine_address(variables)
        over_ssh = self.address.startswith("ssh://")
        environment = {"DOCKER_HOST": ssh.local_socket(self.address)} if over_ssh else variables
        try:
            client = docker.from_env(
                environment=environment, timeout=_CONNECT_TIMEOUT, max_pool_size=_POOL_SIZE
            )
        except DockerException as error:
            raise self._unreachable_error(error) from error
        self.api: Any = client.api
        self.api.timeout = _REQUEST_TIMEOUT
        # For a build, docker-py asks every credential helper, and fails if any is broken. meslab's
        # builds need no login, since it pulls their images first.
        self.api._set_auth_headers = lambda headers: None  # type: ignore[attr-defined]
        if over_ssh:
            ssh.reuse_connections(self.api)

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turns docker-py's errors into meslab's."""
        try:
            yield
        except APIError as error:
            raise MeslabError(f"The Docker engine refused: {error.explanation}") from error
        except (DockerException, requests.RequestException) as error:
            raise self._unreachable_error(error) from error

    @cached_property
    def info(self) -> Json:
        info: Json = self.api.info()
        return info

    @property
    def is_podman(self) -> bool:
        return "BuildahVersion" in self.info

    @cached_property
    def podman_host(self) -> Json:
        """What Podman's own API says of its host."""
        reply = self.api.get(f"{self.api.base_url}/v5.0.0/libpod/info", timeout=self.api.timeout)
        reply.raise_for_status()
        host: Json = reply.json()["host"]
        return host

    @property
    def is_snap(self) -> bool:
        return str(self.info.get("DockerRootDir")).startswith("/var/snap/")

    @property
    def architecture(self) -> str:
        """The engine's processor, by the name that images give it."""
        machine = self.info["Architecture"]
        return str(_ARCHITECTURES.get(machine, machine))

    @property
    def is_remote(self) -> bool:
        """Whether the engine is on another machine. A local virtual machine does not count."""
        url = urlsplit(self.address if "unix:" not in self.address else "")
        return url.scheme == "ssh" or url.hostname not in (None, "localhost", "127.0.0.1", "::1")

    @property
    def is_on_this_mac(self) -> bool:
        return sys.platform == "darwin" and not self.is_remote

    @property
    def shares_our_kernel(self) -> bool:
        return not self.is_remote and self.info["KernelVersion"] == platform.release()

    @property
    def product(self) -> Product | None:
        """The product, such as Colima, that runs the engine in a local virtual machine, if any."""
        if self._product or self.is_remote or self.shares_our_kernel:
            return self._product
        return products.from_info(self.info)

    @property
    def forwards_ports(self) -> bool:
        """Whether the product forwards published ports to our loopback, which takes seconds."""
        if self.product and self.product is not products.UNKNOWN:
            return self.product.forwards_ports
        return self.is_on_this_mac

    @property
    def is_wsl(self) -> bool:
        return "microsoft" in self.info["KernelVersion"].lower()

    @property
    def is_rootless(self) -> bool:
        return self._has_security_option("rootless")

    @property
    def remaps_users(self) -> bool:
        return self._has_security_option("userns")

    def _has_security_option(self, name: str) -> bool:
        options = self.info.get("SecurityOptions") or []
        return any(option.split(",")[0] == f"name={name}" for option in options)

    def _unreachable_error(self, error: BaseException) -> DriverDownError:
        root = error
        while cause := root.__cause__ or root.__context__:
            root = cause
        where = f"the Docker engine at {self.address}"
        if isinstance(root, PermissionError):
            return DriverDownError(
                f"You may not use {where}.",
                "That engine runs as another user. Start an engine of your own."
                if sys.platform == "darwin"
                else "Run `sudo usermod -aG docker $USER` to join its group, and log in again.",
            )
        if isinstance(root, FileNotFoundError | ConnectionRefusedError):
            product = self._product or products.from_address(self.address)
            return DriverDownError(
                f"There is no answer from {where}.",
                product.start
                if product
                else "Install or start Docker, or point DOCKER_HOST or the context at an engine.",
            )
        return DriverDownError(
            f"There is no answer from {where}: {root}.", "See what `docker info` says."
        )


def _may_answer(context_name: str) -> bool:
    with suppress(DriverDownError):
        scheme, _, path = _address_of(context_name).partition("://")
        return "unix" not in scheme or _listens("/" + path.lstrip("/"))
    return False


def _listens(path: str | os.PathLike[str]) -> bool:
    """Returns whether a socket is in use. "Permission denied" counts, so that it gets reported."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(os.fspath(path))
        except OSError as error:
            return isinstance(error, PermissionError)
    return True


def _engine_address(variables: Mapping[str, str]) -> str:
    return variables.get("DOCKER_HOST") or _address_of(variables["DOCKER_CONTEXT"])


def _address_of(context_name: str) -> str:
    context = ContextAPI.get_context(context_name)
    if context is None or not context.Host:
        raise DriverDownError(
            f"There is no Docker context named {context_name!r}.", "See `docker context ls`."
        )
    return str(context.Host)
