"""The parts of the spec that name files: mounts, modules, devices and discovery scripts."""

import posixpath
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, field_validator, model_validator

from meslab.base.files import absolute
from meslab.spec.section import Boolean, Section

_MODES = {"ro": True, "rw": False}


def _check_path(path: str) -> str:
    if not path or not path.isprintable():
        raise ValueError(f"{path!r} is not a path")
    return str(path)


def _check_device(path: str) -> str:
    if not re.fullmatch(r"/dev(/[\w+@-][\w.+@-]*)+", path, re.A):
        raise ValueError(f"{path!r} is not the path of one device, such as /dev/fpga0")
    if re.match(r"/dev/nvidia(\d|ctl|-uvm)", path):
        raise ValueError(f"{path} is an NVIDIA device. Give the agents GPUs with the key gpus")
    return str(path)


def _check_module_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.A):
        raise ValueError(f"{name!r} is not a module's name, which is its symbol in the library")
    return str(name)


def _values_as_text(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    plain = (str, int, float)
    return {key: str(value) if isinstance(value, plain) else value for key, value in given.items()}


LocalPath = Annotated[str, AfterValidator(_check_path)]
Device = Annotated[str, AfterValidator(_check_device)]


class Module(Section):
    """A Mesos isolator module."""

    library: LocalPath
    name: Annotated[str, AfterValidator(_check_module_name)]
    parameters: Annotated[dict[str, str], BeforeValidator(_values_as_text)] = {}


class Mount(Section):
    source: str
    target: str | None = None
    read_only: Boolean = False

    @model_validator(mode="before")
    @classmethod
    def _from_dockers_text(cls, given: Any) -> Any:
        if isinstance(given, dict) and len(given) == 1 and not given.keys() & cls.model_fields:
            raise ValueError("write SOURCE:TARGET, with no space after the colon")
        if not isinstance(given, str):
            return given
        parts = [part.strip() for part in given.split(":")]
        read_only = (
            _MODES[parts.pop().lower()] if parts[1:] and parts[-1].lower() in _MODES else False
        )
        if len(parts) > 2:
            raise ValueError(
                f"{given!r} is not SOURCE[:TARGET][:ro]. For a path with a colon, "
                "write {source: ..., target: ...}"
            )
        return dict(zip(("source", "target"), parts, strict=False), read_only=read_only)

    @field_validator("source", "target")
    @classmethod
    def _is_a_path(cls, path: str | None) -> str | None:
        if path is not None and (not path or "\0" in path):
            raise ValueError(f"{path!r} is not a path")
        return path

    @field_validator("target")
    @classmethod
    def _is_absolute(cls, target: str | None) -> str | None:
        if target and not target.startswith("/"):
            raise ValueError(f"the target {target!r} must start with '/'")
        return target and posixpath.normpath("/" + target.lstrip("/"))

    def resolved(self, folder: Path) -> "Mount":
        """Returns a copy with an absolute source, and a target that defaults to the same path."""
        source = absolute(self.source, folder)
        return self.model_copy(update={"source": source, "target": self.target or source})
