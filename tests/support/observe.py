"""Ways to look at the world that do not go through meslab."""

import socket
import time
from contextlib import suppress
from urllib.parse import urlsplit

import psutil
import urllib3


def eventually(probe, seconds=60):
    deadline = time.monotonic() + seconds
    while not (seen := probe()):
        assert time.monotonic() < deadline, f"still {seen!r} after {seconds} s"
        time.sleep(0.02)
    return seen


def state(url):
    return urllib3.request("GET", f"{url}/state", retries=False).json()


def tasks(url):
    return [task for framework in state(url)["frameworks"] for task in framework["tasks"]]


def listens(url):
    with socket.socket() as probe:
        return probe.connect_ex((urlsplit(url).hostname, urlsplit(url).port)) == 0


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def pid_in(path):
    """The process id that a task writes to this file."""
    return int(eventually(lambda: path.exists() and path.read_text().strip()))


def processes_mentioning(text):
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if text in " ".join(each.info["cmdline"] or [])]
