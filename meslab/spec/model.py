"""The spec: every key of meslab.yaml."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from meslab.base.files import absolute
from meslab.spec import fields
from meslab.spec.auth import Auth
from meslab.spec.drivers import DRIVERS, REMOTE_DRIVERS
from meslab.spec.ec2 import Ec2, InstanceType
from meslab.spec.flag_values import with_absolute_paths
from meslab.spec.hosts import MAX_HOSTS, Host, split_list
from meslab.spec.names import DEFAULT_NAME, check_allowed_host, check_image, check_name
from meslab.spec.paths import Device, LocalPath, Module, Mount
from meslab.spec.resource import MAX_SLOTS, Resource, amount, sharing_hint
from meslab.spec.resources import parse_resources
from meslab.spec.section import Boolean, Integer, Section, as_list, lower, warner
from meslab.spec.vm import Vm

VERSION = 1
MAX_AGENTS = 200
MAX_GPUS = 1024

# Keys that only one driver reads. The others ignore them, so that one file can serve all drivers.
_DRIVER_KEYS = {"hosts": "ssh", "ec2": "ec2", "vm": "vm"}
_GROUP_DRIVER_KEYS = {"hosts": "ssh", "instance_type": "ec2"}


def _gpu_ids(value: Any) -> Any:
    """Parses GPU indices and UUIDs, given as a list or as NVIDIA's tools take them: 2,3."""
    names = split_list(value) if isinstance(value, str) and value else as_list(value)
    if not isinstance(names, list | tuple):
        return names
    for name in names:
        if not re.fullmatch(r"\d{1,4}|GPU-[0-9a-f-]+", str(name).strip(), re.A | re.I):
            raise ValueError(f"{name!r} is not a GPU's index or UUID, as `nvidia-smi -L` shows")
    return [int(name) if name.isdigit() else name for name in (str(each).strip() for each in names)]


def _refuse_count(value: Any) -> Any:
    if re.fullmatch(r"[1-9]\d*", str(value)):
        raise ValueError("give true or false. The key gpus says how many")
    return value


def _refuse_fraction(value: Any) -> Any:
    if hint := sharing_hint(value):
        raise ValueError(f"give a whole number, not {value}. {hint.removesuffix('.')}")
    return value


GpuCount = Annotated[Integer, Field(ge=0, le=MAX_GPUS), BeforeValidator(_refuse_fraction)]
Name = Annotated[str, AfterValidator(check_name)]
ImageName = Annotated[str, AfterValidator(check_image)]
AllowedHost = Annotated[str, AfterValidator(check_allowed_host)]
Flags = Annotated[dict[str, str], BeforeValidator(fields.mesos_flags)]
GpuMode = Literal["auto", "nvidia", "virtual", "shared", "counted"]
if TYPE_CHECKING:
    DriverName = str
else:
    DriverName = Literal[("auto", *DRIVERS)]


class AgentGroup(Section):
    """A group of identical agents. None stands for a default that depends on the host."""

    name: Name | None = None
    count: Annotated[Integer, Field(ge=0, le=MAX_AGENTS)] | None = None
    gpus: GpuCount | None = None
    share: Annotated[Integer, Field(ge=2, le=MAX_SLOTS)] | None = None
    """How many tasks may share each GPU (its slots). `gpus` in `resources` then counts slots."""
    share_limits: Boolean = False
    """Whether each slot is limited to its part of the GPU's memory and compute."""
    gpu_mode: Annotated[GpuMode, BeforeValidator(lower)] = "auto"
    cards: Annotated[Boolean, BeforeValidator(_refuse_count)] = True
    """Whether the group may use the host's physical GPUs."""
    gpu_devices: Annotated[list[int | str], BeforeValidator(_gpu_ids)] = []
    resources: str = ""
    attributes: str = ""
    flags: Flags = {}
    discover: LocalPath | None = None
    devices: Annotated[list[Device], BeforeValidator(split_list)] = []
    modules: Annotated[list[Module], BeforeValidator(as_list)] = []
    hosts: Annotated[list[str], BeforeValidator(split_list)] = []
    """The hosts that the group's agents take in turn, on the ssh driver."""
    instance_type: InstanceType | None = None

    @field_validator("resources", mode="before")
    @classmethod
    def _resources(cls, given: Any, info: ValidationInfo) -> str:
        text = fields.resources_text(given, warner(info, given))
        named = [resource for resource in parse_resources(text) if resource.name == "gpus"]
        gpus, total = info.data.get("gpus"), amount(named, "gpus")
        if (slots := info.data.get("share")) and (total > slots or total % 1):
            raise ValueError(
                f"gpus:{total:g} must be a whole number up to {slots}, the number of slots "
                "that 'share' divides the agent's GPU into"
            )
        if named and not slots and gpus is not None and gpus != int(total):
            raise ValueError(
                f"the resources have gpus:{total:g}, but --gpus (the key gpus) asks for {gpus}. "
                "Give the number once"
            )
        if total > MAX_GPUS:
            raise ValueError(f"gpus:{total:g} is past the limit of {MAX_GPUS} for an agent")
        return text

    @field_validator("attributes", mode="before")
    @classmethod
    def _attributes(cls, given: Any, info: ValidationInfo) -> str:
        return fields.attributes_text(given, warner(info, given))

    def resolved(self, folder: Path, hosts: list[Host]) -> "AgentGroup":
        """Returns a copy with absolute paths, and with host names spelt as in `hosts`."""
        labels = {host.label.lower(): host.label for host in hosts}
        names = [labels.get(name.lower(), name) for name in self.hosts]
        modules = [
            m.model_copy(update={"library": absolute(m.library, folder)}) for m in self.modules
        ]
        discover = self.discover and absolute(self.discover, folder)
        paths = {"discover": discover, "flags": with_absolute_paths(self.flags, folder)}
        return self.model_copy(update=paths | {"modules": modules, "hosts": names})

    def given(self, name: str) -> list[Resource]:
        """Returns the entries of `resources` that have this name."""
        return [resource for resource in parse_resources(self.resources) if resource.name == name]


class Images(Section):
    base: ImageName | None = None
    marathon: ImageName | None = None
    spark: ImageName | None = None
    """The image of Spark's driver. None stands for Marathon's image, which has a JNI libmesos."""


class Spec(Section):
    version: Integer = VERSION
    name: Name = DEFAULT_NAME
    driver: Annotated[DriverName, BeforeValidator(lower)] = "auto"
    masters: Annotated[Integer, Field(ge=1, le=7)] = 1
    marathon: Boolean | None = None
    agents: list[AgentGroup] = Field(default_factory=lambda: [AgentGroup()])
    quick_faults: Boolean = False
    ip_hostnames: Boolean = False
    allowed_hosts: Annotated[list[AllowedHost], BeforeValidator(split_list)] = []
    auth: Auth = False
    master_flags: Flags = {}
    marathon_flags: Flags = {}
    images: Images = Images()
    mounts: Annotated[list[Mount], BeforeValidator(as_list)] = []
    hosts: Annotated[list[Host], BeforeValidator(split_list)] = []
    ec2: Ec2 = Ec2()
    vm: Vm = Vm()

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(f"this meslab reads version {VERSION}, not {version}. Upgrade meslab")
        return version

    @field_validator("agents", mode="before")
    @classmethod
    def _few_enough_groups(cls, groups: Any) -> Any:
        if isinstance(groups, list) and len(groups) > MAX_AGENTS:
            raise ValueError(f"{len(groups)} groups are past the limit of {MAX_AGENTS}")
        return groups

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

    @field_validator("hosts")
    @classmethod
    def _hosts_differ(cls, hosts: list[Host], info: ValidationInfo) -> list[Host]:
        if len(hosts) > MAX_HOSTS:
            raise ValueError(f"{len(hosts)} hosts are past the limit of {MAX_HOSTS}")
        labels = [host.label for host in hosts]
        if taken := {"all", "ungrouped", "meslab"}.intersection(labels):
            raise ValueError(f"Ansible has a group {min(taken)!r}. Give that host another 'name'")
        if info.context is not None:  # a cluster's stored spec may have both box and Box
            labels = [label.lower() for label in labels]
        if twice := next((label for label in labels if labels.count(label) > 1), None):
            raise ValueError(f"{twice} is listed twice")
        return hosts

    @property
    def has_remote_hosts(self) -> bool:
        return self.driver in REMOTE_DRIVERS

    def with_unset_keys_from(self, started: "Spec") -> "Spec":
        """Returns a copy in which the keys below come from `started` if they are unset."""
        is_unset = {
            "hosts": not self.hosts,
            "quick_faults": "quick_faults" not in self.model_fields_set,
            "ip_hostnames": "ip_hostnames" not in self.model_fields_set,
            "auth": "auth" not in self.model_fields_set,
            "marathon": self.marathon is None,
        }
        kept = {key: getattr(started, key) for key in is_unset if is_unset[key]}
        return self.model_copy(update=kept)

    def to_dict(self, other_drivers: bool = True) -> dict[str, Any]:
        """Returns the spec as plain data. Other drivers' keys appear if set and `other_drivers`."""

        def unused(section: Section, driver_keys: dict[str, str]) -> dict[str, Any]:
            defaults = type(section).model_fields
            return {
                key: True
                for key, driver in driver_keys.items()
                if driver != self.driver
                and (not other_drivers or getattr(section, key) == defaults[key].default)
            }

        groups = {
            index: unused(group, _GROUP_DRIVER_KEYS) for index, group in enumerate(self.agents)
        }
        return self.model_dump(exclude=unused(self, _DRIVER_KEYS) | {"agents": groups})

    def to_yaml(self) -> str:
        import yaml

        return yaml.safe_dump(self.to_dict(), sort_keys=False, allow_unicode=True, width=1000)
