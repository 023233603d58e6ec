"""The tests' own dealings with the Docker engine."""

import io
import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import docker
import pytest

from meslab.drivers.engine.node_image import default_base, node_image_name
from tests.support.observe import eventually, listens

CHECKOUT = Path(__file__).parent.parent.parent
NO_CARDS = {"embedded": "counted", "docker": "virtual", "ssh": "virtual"}
"""The GPU mode that gives the same cluster on a host with cards as on one without."""
TRUSTED_PORT = 5000
"""The port on loopback at which the lab's Podman takes a registry without TLS."""


def unavailable(reason):
    """Only outside CI may a tier be skipped."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def client():
    return docker.from_env()


def made_for(cluster):
    """The names of all that carries the cluster's label."""
    engine, marked = client(), {"label": f"meslab.cluster={cluster}"}
    containers = engine.containers.list(all=True, filters=marked, ignore_removed=True)
    things = (
        *containers,
        *engine.networks.list(filters=marked),
        *engine.volumes.list(filters=marked),
    )
    return sorted(thing.name for thing in things)


def container(cluster, node):
    marked = {"label": [f"meslab.cluster={cluster}", f"meslab.node={node}"]}
    [found] = client().containers.list(all=True, filters=marked)
    return found


def build(tag, dockerfile):
    client().images.build(fileobj=io.BytesIO(dockerfile.encode()), tag=tag, rm=True, forcerm=True)
    return tag


def small_image(tag, *steps):
    """A shell and a few tools, and nothing of NVIDIA's or Mesos's."""
    tools = " ".join(f"/bin/{name}" for name in ["sh", "cat", "ls", "rm", "mkdir", "id", "sleep"])
    copy = f"for f in {tools} $(ldd {tools} | grep -o '/[^ ]* '); do install -D $f /out$f; done"
    lines = f"FROM {node_image_name(default_base())}", f"RUN {copy}", "FROM scratch"
    return build(tag, "\n".join([*lines, "COPY --from=0 /out /", *steps]))


def python_dockerfile(first_stage, more_files=""):
    """Copies Debian's Python with ctypes, and a shell. That loads far faster than the base."""
    programs = "/bin/sh /bin/sleep /usr/bin/python3 $(ls /usr/lib/python3*/lib-dynload/_ctypes.*)"
    programs += f" {more_files}"
    files = f"{programs} $(ldd {programs} | grep -o '/[^ ]* ')"
    copy = f"for f in {files}; do install -D $f /out$f; done; cp -r /usr/lib/python3.* /out/usr/lib"
    return "\n".join([first_stage, f"RUN {copy}", "FROM scratch", "COPY --from=0 /out /"])


def python_image(tag):
    return build(tag, python_dockerfile(f"FROM {default_base()}"))


@contextmanager
def registry(ip, port=0):
    """Yields the address of a real one."""
    if not shutil.which("docker-registry"):
        unavailable("docker-registry is not installed")
    with socket.create_server((ip, port)) as probe:
        address = f"{ip}:{probe.getsockname()[1]}"
    storage = {"filesystem": {"rootdirectory": "registry"}}
    Path("config").write_text(
        json.dumps({"version": 0.1, "storage": storage, "http": {"addr": address}})
    )
    with subprocess.Popen(["docker-registry", "serve", "config"]) as process:
        try:
            eventually(lambda: listens(f"http://{address}"))
            yield address
        finally:
            process.terminate()


def restart_engine(*options, path=None):
    """Only the lab's own."""
    script = CHECKOUT / "tests/lab/engine"
    env = os.environ | ({"PATH": f"{path}:{os.environ['PATH']}"} if path else {})
    subprocess.run([script, "stop"], check=True)
    subprocess.run([script, "start", *options], check=True, env=env)


@contextmanager
def engine_stopped():
    subprocess.run([CHECKOUT / "tests/lab/engine", "stop"], check=True)
    try:
        yield
    finally:
        subprocess.run([CHECKOUT / "tests/lab/engine", "start"], check=True)
