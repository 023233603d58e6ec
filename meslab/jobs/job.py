"""The description of a job, and the result of each of its tasks."""

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from meslab.base.errors import InputError, check_input
from meslab.spec.resource import check_role

MAX_COUNT = 100_000
MIN_CPUS = 0.001
MIN_MEM = 1
DEFAULT_GRACE = 3.0
MAX_PRIORITY = 1_000_000
_LIMITS = {"count": MAX_COUNT, "priority": MAX_PRIORITY, "retries": 1000, "grace": 86_400}
_MAX_LABEL = 200
# These have no encoding. The other surrogates are how Python holds bytes that are not UTF-8.
_LONE_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")


@dataclass(frozen=True)
class RunResult:
    """How one task ended."""

    exit_code: int
    """The code that a shell would give, with 124 for a time-out and 1 for a task that was lost."""
    stdout: str
    stderr: str
    agent: str | None
    """The name of the agent that ran the task, or None if it was never launched."""
    reason: str | None
    """Why the task ended, or None if its command exited by itself."""


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    gpus: int = 0
    cpus: float | None = None
    mem: float | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    count: int = 1
    timeout: float | None = None
    agents: Collection[str] | None = None
    """The names of the agents that the job may run on. None allows all."""
    extras: Mapping[str, float] = field(default_factory=dict)
    """How much of each further resource: an amount, or a number of items or ports."""
    constraints: Mapping[str, str] = field(default_factory=dict)
    role: str | None = None
    gang: bool = False
    label: str | None = None
    priority: int = 0
    retries: int = 0
    after: Sequence[str] = ()
    grace: float = DEFAULT_GRACE
    needs_full_memory: bool = False
    """Whether a task without `mem` waits for the whole default, instead of starting with less."""

    def may_run_on(self, agent: str) -> bool:
        return self.agents is None or agent in self.agents

    def __post_init__(self) -> None:
        if not self.command or not self.command[0]:
            raise InputError("There is no command to run.", "Try `meslab run -- echo hello`.")
        _check_number("gpus", self.gpus, 0, whole=True)
        _check_number("count", self.count, 1, whole=True)
        _check_number("priority", self.priority, -MAX_PRIORITY, whole=True)
        _check_number("retries", self.retries, 0, whole=True)
        _check_number("grace", self.grace, 0)
        for name, limit in _LIMITS.items():
            if (value := getattr(self, name)) > limit:
                raise InputError(f"--{name} {value:.15g} is past the limit of {limit}.")
        if self.label is not None and not _is_label(self.label):
            raise InputError(f"--label must be one line of 1 to {_MAX_LABEL} printable characters.")
        for name, minimum in ("cpus", MIN_CPUS), ("mem", MIN_MEM), ("timeout", 0.001):
            if getattr(self, name) is not None:
                _check_number(name, getattr(self, name), minimum)
        for name, size in self.extras.items():
            _check_number(f"resources {name}", size, MIN_CPUS)
        if self.role is not None:
            check_input(_checked_role, self.role, "--role")
        for name in self.env:
            if not name or "=" in name:
                raise InputError(f"{name!r} cannot be the name of an environment variable.")
        for text in *self.command, *self.env, *self.env.values():
            if "\0" in text:
                raise InputError("A command and its environment cannot hold a NUL character.")
            if found := _LONE_SURROGATE.search(text):
                raise InputError(f"A command and its environment cannot hold {found[0]!a}.")


def _is_label(label: object) -> bool:
    return isinstance(label, str) and label.isprintable() and 0 < len(label) <= _MAX_LABEL


def _checked_role(role: str) -> str:
    check_role(role)
    return role


def as_words(command: str | Sequence[str | os.PathLike[str]]) -> list[str]:
    """Returns the command as a list of arguments. A string is run by the shell."""
    return ["/bin/sh", "-c", command] if isinstance(command, str) else list(map(str, command))


def _check_number(name: str, value: object, minimum: float, whole: bool = False) -> None:
    valid = isinstance(value, int | float) and minimum <= value < 1e12
    if not valid or (whole and math.modf(value)[0]):  # type: ignore[arg-type]
        kind = "whole number" if whole else "number"
        raise InputError(f"--{name} must be a {kind} of at least {minimum:.15g}, not {value!r}.")
