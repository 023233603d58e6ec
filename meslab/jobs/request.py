"""Checks the options of `run`, and turns them into a job."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict, cast

from meslab.base.errors import InputError, check_input
from meslab.base.recordio import Json
from meslab.jobs.job import DEFAULT_GRACE, Job, as_words
from meslab.plan.model import Bind
from meslab.spec.names import check_image
from meslab.spec.resource import sharing_hint
from meslab.spec.resources import parse_resources

Command = str | Sequence[str | os.PathLike[str]]

SIZE_OPTIONS = ("gpus", "cpus", "mem")
"""The resources that have an option of their own, and that `resources` may name too."""


class Options(TypedDict, total=False):
    gpus: int
    cpus: float | None
    mem: float | None
    """The task's memory in megabytes."""
    resources: str | Mapping[str, float] | None
    """Further resources, as in `fpgas:1`. For a set, the number counts items."""
    constraints: Mapping[str, object] | None
    """Attributes that the agent must have. A value may have the wildcards * and ?."""
    role: str | None
    env: Mapping[str, object] | None
    workdir: str | os.PathLike[str] | None
    image: str | None
    timeout: float | None
    """The time limit in seconds, which includes any wait for resources."""
    gang: bool
    """Whether all tasks start together, and all end when one fails."""
    label: str | None
    priority: int
    retries: int
    after: str | Sequence[str] | None
    """The ids of the jobs that must have finished with exit code 0 first."""
    grace: float | None
    """The seconds between SIGTERM and SIGKILL when a task is ended."""
    mounts: Sequence[str | os.PathLike[str]] | None
    """Folders for the tasks, each as SOURCE[:TARGET][:ro]."""


@dataclass(frozen=True)
class Request:
    job: Job
    workdir: Path | None = None
    image: str | None = None
    mounts: Sequence[Bind] = ()
    path: str = field(default_factory=lambda: os.environ.get("PATH", os.defpath))
    """The submitter's PATH."""
    indices: list[int] | None = None
    """The indices of the tasks, if they are not 0 to count - 1."""

    def to_json(self) -> Json:
        return vars(self) | {"job": vars(self.job), "workdir": self.workdir and str(self.workdir)}

    @classmethod
    def from_json(cls, data: Json) -> "Request":
        parsed: Json = {"job": Job(**data["job"])}
        parsed["workdir"] = data["workdir"] and Path(data["workdir"])
        return cls(**data | parsed)

    def options(self) -> Options:
        """Returns the options that make this request, except for its mounts and --after."""
        names = Options.__annotations__.keys() & vars(self.job).keys() - {"after"}
        same = {name: getattr(self.job, name) for name in names}
        others = {"resources": self.job.extras, "workdir": self.workdir, "image": self.image}
        return cast("Options", same | others)


def request_for(command: Command, count: int, options: Options) -> Request:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    extras = resource_amounts(options.get("resources"))
    sizes: dict[str, Any] = {}
    for name, given in [(n, options.get(n)) for n in SIZE_OPTIONS]:
        if given and extras.get(name, given) != given:
            raise InputError(f"--{name} and --resources give two amounts of {name}.", "Give one.")
        sizes[name] = extras.pop(name, given)
    gpus, constraints = sizes["gpus"] or 0, options.get("constraints") or {}
    if hint := sharing_hint(gpus):
        raise InputError(f"--gpus must be a whole number, not {gpus}.", hint)
    grace = options.get("grace")
    job = Job(
        as_words(command),
        _as_int_if_whole(gpus),
        sizes["cpus"],
        sizes["mem"],
        {name: str(value) for name, value in (options.get("env") or {}).items()},
        _as_int_if_whole(count),
        options.get("timeout"),
        extras={name: size for name, size in extras.items() if size},
        constraints={key: _text(value) for key, value in constraints.items()},
        role=options.get("role"),
        gang=bool(options.get("gang")),
        label=options.get("label"),
        priority=_as_int_if_whole(options.get("priority", 0)),
        retries=_as_int_if_whole(options.get("retries", 0)),
        after=[str(each) for each in _listed(options.get("after"))],
        grace=DEFAULT_GRACE if grace is None else grace,
    )
    workdir, image = options.get("workdir"), options.get("image")
    folder = None if workdir is None else Path(workdir).expanduser().resolve()
    if folder and not folder.is_dir():
        raise InputError(f"--workdir: {workdir} is not a folder.")
    image = None if image is None else check_input(check_image, image)
    return Request(job, folder, image, _mounts(options.get("mounts"), folder))


def _as_int_if_whole(number: Any) -> Any:
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _listed(given: object) -> list[object]:
    return list(given) if isinstance(given, list | tuple) else [given] * (given is not None)


def _mounts(given: object, workdir: Path | None) -> list[Bind]:
    binds: dict[str, Bind] = {}
    for each in _listed(given):
        bind = _mount(each)
        if bind["target"] in (*binds, str(workdir)):
            raise InputError(
                f"--mount: two folders would be at {bind['target']}.", "Give each its own target."
            )
        binds[bind["target"]] = bind
    return [binds[target] for target in sorted(binds)]


def _mount(given: object) -> Bind:
    from pydantic import ValidationError  # imported late, because few jobs have mounts

    from meslab.spec.paths import Mount

    data = {"source": os.fspath(given)} if isinstance(given, os.PathLike) else given
    try:
        mount = Mount.model_validate(data).resolved(Path.cwd())
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"--mount: {problem.partition('. For a path')[0]}.") from None
    if not os.path.isdir(mount.source):
        raise InputError(f"--mount: {mount.source} is not a folder.")
    return Bind(source=mount.source, target=str(mount.target), read_only=mount.read_only)


def resource_amounts(given: str | Mapping[str, float] | None) -> dict[str, float]:
    if not given:
        return {}
    from meslab.spec.fields import resources_text  # imported late, because it loads YAML

    amounts: dict[str, float] = {}
    data = given if isinstance(given, str) else dict(given)
    text = check_input(lambda _: resources_text(data, lambda about_agents: None), "", "--resources")
    for resource in parse_resources(text):
        if not isinstance(resource.value, float) or resource.role:
            raise InputError(
                f"--resources: give {resource.name} as a number, such as {resource.name}:1.",
                "For a set or for ports, the number counts items. Give a role with --role.",
            )
        amounts[resource.name] = amounts.get(resource.name, 0) + resource.value
    return amounts


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
