"""The spec: every key of meslab.yaml."""

import re
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from meslab.spec import fields
from meslab.spec.mounts import Mount
from meslab.spec.names import DEFAULT_NAME, check_image, check_name
from meslab.spec.resource import Resource, amount
from meslab.spec.resources import parse_resources
from meslab.spec.values import Warn

VERSION = 1
MAX_AGENTS = 200
MAX_GPUS = 1024


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a whole number")
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}\.000", value):
        raise ValueError(f"{value} could be read in two ways; write it without the point")
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | dict) else value


def _card_names(value: Any) -> Any:
    """Indices and UUIDs, as a list or as NVIDIA's tools take them: 2,3."""
    names = value.split(",") if isinstance(value, str) else _as_list(value)
    if not isinstance(names, list | tuple):
        return names
    for name in names:
        if not re.fullmatch(r"\d{1,4}|GPU-[0-9a-f-]+", str(name).strip(), re.A | re.I):
            raise ValueError(f"{name!r} is not a card's index or UUID, as `nvidia-smi -L` shows")
    return [int(name) if name.isdigit() else name for name in (str(each).strip() for each in names)]


def _warn(info: ValidationInfo) -> Warn:
    warn: Warn = info.context or (lambda text: None)
    return warn


Name = Annotated[str, AfterValidator(check_name)]
Whole = Annotated[int, BeforeValidator(_not_a_switch)]
Flags = Annotated[dict[str, str], BeforeValidator(fields.mesos_flags)]
GpuMode = Literal["auto", "nvidia", "virtual", "shared", "counted"]
DriverName = Literal["auto", "docker", "vm", "embedded", "ssh", "ec2"]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_keys_take_their_defaults(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


class AgentGroup(_Section):
    """Agents that are all alike. None stands for a default that depends on the host."""

    name: Name | None = None
    count: Annotated[Whole, Field(ge=0, le=MAX_AGENTS)] | None = None
    gpus: Annotated[Whole, Field(ge=0, le=MAX_GPUS)] | None = None
    gpu_mode: Annotated[GpuMode, BeforeValidator(_lower)] = "auto"
    gpu_devices: Annotated[list[int | str], BeforeValidator(_card_names)] = []
    resources: str = ""
    attributes: str = ""
    flags: Flags = {}

    @field_validator("resources", mode="before")
    @classmethod
    def _resources(cls, given: Any, info: ValidationInfo) -> str:
        text = fields.resources_text(given, _warn(info))
        named = [resource for resource in parse_resources(text) if resource.name == "gpus"]
        gpus, total = info.data.get("gpus"), amount(named, "gpus")
        if named and gpus is not None and gpus != int(total):
            raise ValueError(
                f"they give gpus:{total:g}, but --gpus (the key gpus) asks for {gpus}. "
                "Give the number once"
            )
        if total > MAX_GPUS:
            raise ValueError(f"gpus:{total:g} is past the limit of {MAX_GPUS} for an agent")
        return text

    @field_validator("attributes", mode="before")
    @classmethod
    def _attributes(cls, given: Any, info: ValidationInfo) -> str:
        return fields.attributes_text(given, _warn(info))

    def given(self, name: str) -> list[Resource]:
        """The entries of `resources` that have this name."""
        return [resource for resource in parse_resources(self.resources) if resource.name == name]


class Images(_Section):
    base: Annotated[str, AfterValidator(check_image)] | None = None
    marathon: Annotated[str, AfterValidator(check_image)] | None = None


class Spec(_Section):
    version: Whole = VERSION
    name: Name = DEFAULT_NAME
    driver: Annotated[DriverName, BeforeValidator(_lower)] = "auto"
    masters: Annotated[Whole, Field(ge=1, le=7)] = 1
    marathon: bool | None = None
    agents: list[AgentGroup] = Field(default_factory=lambda: [AgentGroup()])
    master_flags: Flags = {}
    marathon_flags: Flags = {}
    images: Images = Images()
    mounts: Annotated[list[Mount], BeforeValidator(_as_list)] = []

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(f"this meslab reads version {VERSION}, not {version}. Upgrade meslab")
        return version

    @field_validator("agents")
    @classmethod
    def _groups_fit_together(cls, groups: list[AgentGroup]) -> list[AgentGroup]:
        names = [group.name for group in groups if group.name]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two groups are named {twice!r}")
        total = sum(1 if group.count is None else group.count for group in groups)
        if total > MAX_AGENTS:
            raise ValueError(f"{total} agents are past the limit of {MAX_AGENTS}")
        return groups

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(), sort_keys=False, allow_unicode=True, width=1000)
