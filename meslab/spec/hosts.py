"""The spec's section `hosts`: the user's machines, for the ssh driver."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from meslab.base.files import absolute
from meslab.spec.section import Integer, Section
from meslab.spec.values import without_comments

MAX_HOSTS = 100
_LONGEST_TEXT = 600

# Neither a host nor a user may start with '-', which `ssh` would take for an option.
_HOST = re.compile(r"[A-Za-z0-9_][\w.-]*|[0-9A-Fa-f:]*:[0-9A-Fa-f:.]*:[0-9A-Fa-f.]*", re.A)
_USER = re.compile(r"[\w][\w.@-]*", re.A)
_TEXT = re.compile(
    r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<v6>.+)\]|(?P<host>[^:]+))(?::(?P<port>\d+))?/?",
    re.A | re.I,
)


class Host(Section):
    """A host to log in to. Settings that are None come from ~/.ssh/config."""

    host: str
    user: str | None = None
    port: Annotated[Integer, Field(ge=1, le=65_535)] | None = None
    key: str | None = None
    address: str | None = None  # at which the other hosts reach this host
    name: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = {"host": given}
        text = given.get("host") if isinstance(given, dict) else None
        if not isinstance(text, str) or len(text) > _LONGEST_TEXT:
            return given
        if not (parts := _TEXT.fullmatch(text.strip())):
            return given
        found = {key: parts[key] for key in ("user", "port") if parts[key]}
        for key, value in found.items():
            if given.get(key) is not None and str(given[key]) != value:
                raise ValueError(f"{text!r} has the {key} {value}, but '{key}' is {given[key]}")
        return given | found | {"host": parts["v6"] or parts["host"]}

    @field_validator("host", "name")
    @classmethod
    def _is_a_host(cls, host: str | None) -> str | None:
        if host is not None and (len(host) > 253 or not _HOST.fullmatch(host)):
            raise ValueError(f"{host!r} is not a host, such as gpu-box or ada@10.0.0.5:22")
        return host and str(host)

    @field_validator("user")
    @classmethod
    def _is_a_user(cls, user: str | None) -> str | None:
        if user is not None and not _USER.fullmatch(user):
            raise ValueError(f"{user!r} is not the name of a user")
        return user and str(user)

    @field_validator("key")
    @classmethod
    def _is_a_path(cls, key: str | None) -> str | None:
        if key is not None and (not key or not key.isprintable()):
            raise ValueError("give the path of the key's file")
        return key

    @field_validator("address")
    @classmethod
    def _is_ipv4(cls, address: str | None) -> str | None:
        from ipaddress import IPv4Address

        try:
            return address and str(IPv4Address(address.strip()))
        except ValueError:
            raise ValueError(f"{address!r} is not an IPv4 address, which Mesos needs") from None

    @property
    def label(self) -> str:
        """Returns the host's name in groups, messages and Ansible's inventory."""
        plain = re.sub(r"[^\w.-]", "-", self.host)
        return self.name or (plain if self.port in (None, 22) else f"{plain}-{self.port}")

    def resolved(self, folder: Path) -> "Host":
        return self.model_copy(update={"key": self.key and absolute(self.key, folder)})


def split_list(given: Any) -> Any:
    """Splits a text at commas and spaces, wraps a mapping in a list, and returns the rest as is."""
    if isinstance(given, str):
        return [word for word in re.split(r"[,\s\ufeff]+", without_comments(given)) if word]
    return [given] if isinstance(given, dict) else given
