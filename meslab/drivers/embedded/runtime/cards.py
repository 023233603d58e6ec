"""Gives each task of a fenced agent cards of its own, and keeps the task from all other cards.

Mesos only counts these GPUs. An executor takes a card by locking that card's file in the node's
folder, so a card is free again as soon as its executor lets go or dies.
"""

import fcntl
import json
import os
from collections.abc import Collection
from contextlib import suppress
from typing import TextIO

from meslab.base.recordio import Json
from meslab.drivers.embedded.runtime import CARDS_FILE, NODE_VARIABLE, TASK_CARDS_FILE

TASK_CARDS = "MESLAB_TASK_CARDS"
"""The variable in which the default executor tells a task's launcher the task's devices."""
RETRY_PAUSE = 0.05
MAX_WAIT = 60.0
"""Mesos offers a removed framework's GPUs again while its tasks are still being killed."""
STILL_HELD = f"Other tasks still held the agent's cards after {MAX_WAIT:g} s"


class TaskCards:
    """The cards of one task."""

    def __init__(self, task: Json, framework_id: str) -> None:
        settings = _agent_settings()
        self.is_fenced = "devices" in settings and not settings["shared"]
        self.devices: list[str] = []
        self._candidates: list[str] = settings.get("devices", [])
        gpus = (each["scalar"]["value"] for each in task["resources"] if each["name"] == "gpus")
        self._wanted = round(sum(gpus)) if self.is_fenced else 0
        self._holder = f"{framework_id} {task['task_id']['value']}"
        self._locks: list[TextIO] = []

    def take(self) -> bool:
        """Takes all the cards that the task needs, or none. Returns whether the task has them."""
        for device in self._candidates:
            if len(self.devices) < self._wanted and (lock := self._lock(device)):
                self.devices.append(device)
                self._locks.append(lock)
        if len(self.devices) < self._wanted:
            self.release()
            return False
        for lock in self._locks:
            with suppress(OSError):  # only `meslab top` reads this, and the disk may be full
                os.ftruncate(lock.fileno(), 0)
                os.write(lock.fileno(), os.fsencode(self._holder))
        return True

    def fence(self) -> None:
        """Keeps this thread, and all that it starts, from other cards. Names the task's cards."""
        if not self.is_fenced:
            return
        _allow_only(self.devices)
        if self.devices:
            with suppress(OSError), open(TASK_CARDS_FILE, "w") as file:
                file.write(" ".join(self.devices))

    def release(self) -> None:
        for lock in self._locks:
            with suppress(OSError):
                os.ftruncate(lock.fileno(), 0)
            lock.close()
        self._locks, self.devices = [], []

    @staticmethod
    def _lock(device: str) -> TextIO | None:
        path = os.path.join(os.environ[NODE_VARIABLE], f"{os.path.basename(device)}.holder")
        file = open(path, "a")  # noqa: SIM115
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file


def confine_container(environment: dict[str, str]) -> None:
    """Keeps a container to its agent's cards, or to those that the default executor gave it."""
    settings = _agent_settings()
    if "devices" in settings:
        given = environment.get(TASK_CARDS)
        _allow_only(settings["devices"] if given is None else given.split())
    elif "visible" in settings:
        environment.setdefault("CUDA_VISIBLE_DEVICES", ",".join(settings["visible"]))


def _agent_settings() -> Json:
    """Returns what the driver has written of the agent's cards. Most agents have no such file."""
    if folder := os.environ.get(NODE_VARIABLE):  # which the base image of the tests lacks
        with suppress(FileNotFoundError), open(os.path.join(folder, CARDS_FILE)) as file:
            return dict(json.load(file))
    return {}


def _allow_only(devices: Collection[str]) -> None:
    from meslab.drivers.embedded.runtime import landlock

    names = (name for name in os.listdir("/dev") if name.removeprefix("nvidia").isdecimal())
    if others := {f"/dev/{name}" for name in names}.difference(devices):
        landlock.forbid(others)
