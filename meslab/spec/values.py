"""Parses the values of resources and attributes as Mesos does (src/common/values.cpp)."""

import math
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

Warn = Callable[[str], None]

TRUE_VALUES = ("true", "1")
"""The values that turn one of Mesos's boolean flags on."""
MEGABYTE = 1024 * 1024
MAX_TEXT_LENGTH = 65_536
_MAX_INTEGER = 2**64 - 1
_DECIMAL = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.A | re.I)


@dataclass(frozen=True)
class Ranges:
    """A set of integers, stored as inclusive spans."""

    spans: tuple[tuple[int, int], ...] = ()

    @classmethod
    def merged(cls, spans: Iterable[tuple[int, int]]) -> "Ranges":
        result: list[tuple[int, int]] = []
        for first, last in sorted(spans):
            if result and first <= result[-1][1] + 1:
                result[-1] = result[-1][0], max(last, result[-1][1])
            else:
                result.append((first, last))
        return cls(tuple(result))

    @classmethod
    def checked(cls, spans: list[tuple[int, int]]) -> "Ranges":
        """Returns the spans merged. Raises ValueError if a span runs backwards."""
        for first, last in spans:
            if first > last:
                raise ValueError(f"the range {first}-{last} runs backwards; write {last}-{first}")
        return cls.merged(spans)

    @property
    def size(self) -> int:
        return sum(last - first + 1 for first, last in self.spans)

    def slice(self, start: int, stop: int) -> "Ranges":
        """Returns the numbers at the positions from `start` up to `stop`, as a list slice would."""
        spans, passed = [], 0
        for first, last in self.spans:
            spans.append((first + max(start - passed, 0), min(last, first + stop - passed - 1)))
            passed += last - first + 1
        return Ranges.merged((a, b) for a, b in spans if a <= b)

    def part(self, index: int, count: int) -> "Ranges":
        return self.slice(self.size * index // count, self.size * (index + 1) // count)

    def __bool__(self) -> bool:
        return bool(self.spans)

    def __contains__(self, number: int) -> bool:
        return any(first <= number <= last for first, last in self.spans)

    def __and__(self, other: "Ranges") -> "Ranges":
        pairs = ((max(a, c), min(b, d)) for a, b in self.spans for c, d in other.spans)
        return Ranges.merged((first, last) for first, last in pairs if first <= last)

    def __str__(self) -> str:
        return "[" + ",".join(f"{first}-{last}" for first, last in self.spans) + "]"


@dataclass(frozen=True)
class Items:
    """A Mesos SET value."""

    names: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.names)

    def __str__(self) -> str:
        return "{" + ",".join(self.names) + "}"


Quantity = float | Ranges | Items
Value = Quantity | str


def parse_value(text: str) -> Value:
    """Returns the scalar, ranges, set or text in a value. Raises ValueError if Mesos would."""
    text = text.replace(" ", "")
    if not text:
        raise ValueError("the value is missing")
    for pair in "{}", "[]", "()":
        if not _balanced(text, *pair):
            raise ValueError(f"the {pair} brackets do not match")
    if text.startswith("["):
        return _parse_ranges(text)
    if text.startswith("{") and "[" not in text:
        return Items(tuple(re.findall(r"[^{},\n]+", text)))
    if "[" in text or "{" in text:
        raise ValueError("a bracket can only open the whole value, as in [1-9] or {a,b}")
    if _DECIMAL.fullmatch(text):
        return check_scalar(float(text))
    return text


def check_scalar(number: float) -> float:
    if not math.isfinite(number):
        raise ValueError("Mesos reads this as a number, and takes only finite numbers")
    if number < 0:
        raise ValueError("Mesos takes no negative numbers")
    if 0 < number < sys.float_info.min:
        raise ValueError("the number is too small for Mesos")
    return abs(number)


def parse_integer(text: str) -> int:
    if re.fullmatch(r"\+?[0-9]{1,20}|0[xX][0-9a-fA-F]{1,16}", text):
        number = int(text, 16 if "x" in text.lower() else 10)
        if number <= _MAX_INTEGER:
            return number
    raise ValueError(f"a range is made of whole numbers, and {text!r} is not a whole number")


def format_value(value: Value) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def as_in_state(value: Value) -> float | str:
    """Returns the value as Mesos's /state page shows it."""
    if isinstance(value, Ranges | Items):
        return str(value).replace(",", ", ")
    return value


def flag_text(text: str) -> str:
    """Returns a flag's text without comments. As in Mesos, file://PATH stands for its content."""
    if text.startswith("file://"):
        try:
            with Path(text.removeprefix("file://")).open(encoding="utf-8-sig") as file:
                text = file.read(MAX_TEXT_LENGTH + 1)
        except OSError as error:
            raise ValueError(f"cannot read {text}: {error.strerror}") from None
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"the text is longer than the limit of {MAX_TEXT_LENGTH} characters")
    text = text.replace("\r\n", "\n")
    if not text.lstrip().startswith("["):
        text = without_comments(text)
    if odd := re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\xa0\u200b\u2018-\u201f\ufeff]", text):
        raise ValueError(
            f"{text.strip()!r} holds {odd[0]!a}, a typographic quote or an invisible character "
            "that Mesos would keep as part of a name or value. Type the text again without it"
        )
    return text


def without_comments(text: str) -> str:
    """Strips # comments from a multi-line text, since YAML keeps them in a block scalar."""
    return re.sub(r"(?<![^\s\ufeff])#.*", "", text) if "\n" in text else text


def _balanced(text: str, opening: str, closing: str) -> bool:
    depth = 0
    for character in text:
        depth += (character == opening) - (character == closing)
        if depth < 0:
            return False
    return depth == 0


def _parse_ranges(text: str) -> Ranges:
    numbers = [parse_integer(token) for token in re.findall(r"[^][,\n-]+", text)]
    if len(numbers) % 2:
        raise ValueError("each range needs both its ends, as in [8080-8080,9000-9100]")
    return Ranges.checked(list(zip(numbers[::2], numbers[1::2], strict=True)))
