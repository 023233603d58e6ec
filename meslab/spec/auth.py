"""The key `auth`: true, false, or a list of further principals."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, TypeAdapter, ValidationError

from meslab.spec.section import Boolean, Section

OWN_PRINCIPAL = "meslab"
_FORM = "give true, false, or a list of {principal: NAME, secret: TEXT}, whose values are strings"


class Principal(Section):
    principal: str
    secret: str


def _parse(value: Any) -> Any:
    """Checks the value here, since pydantic's own messages would quote a secret."""
    if not isinstance(value, list | tuple | dict):
        try:
            return TypeAdapter(Boolean).validate_python(value)
        except ValidationError:
            raise ValueError(_FORM) from None
    entries = [value] if isinstance(value, dict) else list(value)
    names = [_checked_name(entry) for entry in entries]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"the principal {twice!r} is listed twice")
    return entries or True


def _checked_name(entry: Any) -> str:
    match entry:
        case {"principal": str(name), "secret": str(secret), **others} if not others:
            if name == OWN_PRINCIPAL:
                raise ValueError(f"the principal {name!r} is meslab's own. Use another name")
            if not all(re.fullmatch(r"[^:]+", t) and t.isprintable() for t in (name, secret)):
                raise ValueError(
                    "a principal and its secret must be printable, not empty, and without ':', "
                    "at which Mesos splits them"
                )
            return name
    raise ValueError(_FORM)


Auth = Annotated[bool | list[Principal], BeforeValidator(_parse)]
