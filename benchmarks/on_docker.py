"""The comparisons that need an engine, and Compose 2 or later."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import bare
import urllib3
from comparison import MESLAB, Figures, Row, medians, seconds

import meslab
from meslab.base.waiting import poll
from meslab.drivers.engine.node_image import default_base, node_image_name
from meslab.plan import flags

_OPTIONS = "--driver", "docker", "--gpu-mode", "virtual", "--resources", bare.RESOURCES
_COMPOSE = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
_TUNED = {*flags.MASTER_DEFAULTS, *flags.LOCAL_PINGS, "registration_backoff_factor"}
_TUNED_MARATHON = ("min_revive_offers_interval", "decline_offer_duration", "launch_tokens")
_POLL_SECONDS = 0.05
_APP = {"id": "/app", "cmd": "sleep 600", "cpus": 0.1, "mem": 64, "gpus": 1}


def _compose_file(*options: str) -> dict:
    words = [MESLAB, "render", "compose", "--json", *_OPTIONS, *options]
    document = json.loads(subprocess.check_output(words))
    for service in document["services"].values():
        service.pop("build", None)  # it is built already
        service["ports"] = service["ports"][:1]  # the daemon's own, as meslab publishes
    return document


def _port(service: dict) -> int:
    return int(service["ports"][0].rpartition(":")[2])


@contextmanager
def _composed(document: dict) -> Iterator[None]:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        Path(file.name).write_text(json.dumps(document))
        try:
            seconds(*_COMPOSE, "--file", file.name, "up", "--detach")
            yield
        finally:
            seconds(*_COMPOSE, "--file", file.name, "down", "--volumes", "--timeout", 0)


def _up() -> float:
    return seconds(MESLAB, "up", "--no-marathon", *_OPTIONS)


def docker(runs: int) -> Iterator[str]:
    def ours(cold: bool = False) -> Figures:
        if cold:
            seconds("docker", "image", "rm", node_image_name(default_base()))
        try:
            up = _up()
            return up, up + seconds(MESLAB, "run", "--gpus", 1, "true")
        finally:
            seconds(MESLAB, "down")

    def theirs() -> Figures:
        started, port = time.perf_counter(), _port(stock["services"]["master"])
        with _composed(stock):
            bare.await_agents(port, 2)
            bare.run(port, 1, gpus=1)
            return (time.perf_counter() - started,)

    ours()
    stock = _compose_file("--no-marathon")
    for service in stock["services"].values():
        service["command"] = [w for w in service["command"] if w[2:].split("=")[0] not in _TUNED]
    warm, composed = medians(runs, ours, theirs)
    work = "Docker: `meslab up`, then `meslab run --gpus 1`"
    yield Row(work, "`docker compose up` with stock flags", 0.8).line(warm[1], composed[0])
    [cold] = medians(runs, lambda: ours(cold=True))
    work = "Docker: the first `meslab up`, with the base pulled"
    yield Row(work, "a later one").line(cold[0], warm[0])


def marathon(runs: int) -> Iterator[str]:
    """Compares `meslab up` with compose, where Marathon and both JVMs have their stock flags."""

    def first_app(url: str) -> float:
        started = time.perf_counter()
        if urllib3.request("POST", f"{url}/v2/apps", json=_APP).status != 201:
            sys.exit("Marathon refused the app.")
        _await(f"{url}/v2/apps/app", "app", "tasksRunning")
        return time.perf_counter() - started

    def ours() -> Figures:
        try:
            up = seconds(MESLAB, "up", *_OPTIONS)
            return up, first_app(str(meslab.connect().marathon_url))
        finally:
            seconds(MESLAB, "down")

    def theirs() -> Figures:
        url, started = f"http://127.0.0.1:{_port(nodes['marathon'])}", time.perf_counter()
        with _composed(stock):
            _await(f"{url}/v2/info", "frameworkId")
            return time.perf_counter() - started, first_app(url)

    ours()  # which gets the images
    stock = _compose_file()
    nodes = stock["services"]
    for flag in _TUNED_MARATHON:
        at = nodes["marathon"]["command"].index(f"--{flag}")
        del nodes["marathon"]["command"][at : at + 2]
    for name, key in ("marathon", "JAVA_OPTS"), ("zookeeper", "SERVER_JVMFLAGS"):
        variables = nodes[name]["environment"]
        variables[key] = " ".join(w for w in variables[key].split() if w.startswith("-Xmx"))
    tuned, composed = medians(runs, ours, theirs)
    work = "`meslab up`, until Marathon is subscribed"
    yield Row(work, "compose with stock flags", 0.5).line(tuned[0], composed[0])
    yield Row("from there to a first running app", "the same", 0.08).line(tuned[1], composed[1])


def _await(url: str, *keys: str) -> None:
    def look() -> object:
        with suppress(urllib3.exceptions.HTTPError, ValueError, KeyError):
            found = urllib3.request("GET", url, retries=False, timeout=10).json()
            for key in keys:
                found = found[key]
            return found
        return None

    if not poll(look, 300, _POLL_SECONDS):
        sys.exit(f"{url} never had {keys[-1]}.")
