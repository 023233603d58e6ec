"""One resource of an agent, and Mesos's rules for it (src/common/resources.cpp, roles.cpp)."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from meslab.spec.values import Items, Quantity, Ranges, format_value

# Mesos adds scalars as 64-bit thousandths, and the master adds up every agent.
MAX_SCALAR = 1e12
MAX_SLOTS = 128


@dataclass(frozen=True)
class Resource:
    name: str
    value: Quantity
    role: str | None = None
    """The role that it is reserved for. "*" is unreserved, and None the agent's default role."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """The fields that only the JSON form has, such as a disk's source."""

    def check(self) -> None:
        """Raises ValueError if an agent would refuse this resource."""
        if not self.name:
            raise ValueError("the name is missing")
        if self.role is not None:
            check_role(self.role)
        if isinstance(self.value, float):
            if 0 < self.value < 0.0005:
                raise ValueError("Mesos counts in thousandths, and this rounds to 0")
            if self.value > MAX_SCALAR:
                raise ValueError(f"the limit for an amount is {MAX_SCALAR:g}")
        if isinstance(self.value, Items):
            for item, times in Counter(self.value.names).items():
                if times > 1:
                    raise ValueError(f"the set holds {item!r} twice")


def check_role(role: str) -> None:
    parts = [] if role == "*" else role.split("/")
    if any(part in ("", ".", "..", "*") or re.search(r"^-|[\t-\r \x7f]", part) for part in parts):
        raise ValueError(
            f"{role!r} is not a role. A role is names joined by '/', each without spaces, "
            "not starting with '-', and none of them '.', '..' or '*'"
        )


def totals(resources: Iterable[Resource]) -> dict[str, Quantity]:
    """Returns each name's sum over all roles. Raises ValueError if a name has two types."""
    sums: dict[str, Quantity] = {}
    for resource in resources:
        before, value = sums.get(resource.name), resource.value
        if not before:
            sums[resource.name] = value
        elif isinstance(before, float) and isinstance(value, float):
            sums[resource.name] = (_thousandths(before) + _thousandths(value)) / 1000
        elif isinstance(before, Ranges) and isinstance(value, Ranges):
            sums[resource.name] = Ranges.merged(before.spans + value.spans)
        elif isinstance(before, Items) and isinstance(value, Items):
            sums[resource.name] = Items(tuple(dict.fromkeys(before.names + value.names)))
        elif value:
            raise ValueError(
                f"{resource.name!r} is given with two different types; "
                "a name is a number, ranges or a set throughout"
            )
    return sums


def first_difference(planned: Iterable[Resource], actual: Iterable[Resource]) -> str | None:
    """Returns a text such as `gpus:0, where gpus:2 was planned`. Ignores unplanned resources."""
    found = totals(actual)
    for name, wanted in totals(planned).items():
        if _comparable(wanted) != _comparable(has := found.get(name, 0.0)):
            return f"{name}:{format_value(has)}, where {name}:{format_value(wanted)} was planned"
    return None


def _thousandths(number: float) -> int:
    """Rounds to thousandths, as Mesos does before it adds."""
    return int(number * 1000 + 0.5)


def _comparable(quantity: Quantity) -> object:
    if isinstance(quantity, float):
        return _thousandths(quantity) or None
    return (sorted(quantity.names) if isinstance(quantity, Items) else quantity) or None


def amount(resources: Iterable[Resource], name: str) -> float:
    """Returns the sum of a scalar resource."""
    values = (resource.value for resource in resources if resource.name == name)
    return round(sum((value for value in values if isinstance(value, float)), 0.0), 3)


def sharing_hint(gpus: object) -> str:
    """Returns how to get a part of a GPU if `gpus` is between 0 and 1, and otherwise nothing."""
    if not re.fullmatch(r"0?\.0{0,2}[1-9]\d*", text := str(gpus), re.A):
        return ""
    slots = min(max(2, int(1.01 / float(text))), MAX_SLOTS)  # 0.334 is a third
    return (
        f"For 1/{slots} of a GPU, give the agents `share: {slots}` in the spec, with "
        "`share_limits: true` to guarantee that part, and run each task with --gpus 1."
    )
