"""Reads YAML into plain data that remembers its lines.

Scalars stay as they were typed, since YAML's own guesses lose things (12.10 becomes 12.1).
The model gives each its type.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from meslab.errors import InputError

MAX_BYTES = 65_536
MAX_DEPTH = 20
MAX_VALUES = 50_000

Location = tuple[str | int, ...]


class Unquoted(str):
    """A scalar that was typed without quotes, so that `yes` may mean true."""


@dataclass
class Document:
    data: Any = field(default_factory=dict)
    origins: dict[Location, str] = field(default_factory=dict)

    def locate(self, location: Location, message: str) -> str:
        """The message, led by the line or the option that the nearest known value came from."""
        for end in range(len(location), -1, -1):
            if origin := self.origins.get(location[:end]):
                return f"{origin}: {message}"
        return message


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 1024} KB.")
    reader = _Reader(path)
    try:
        data = reader.convert(yaml.compose(content, yaml.SafeLoader), ())
    except yaml.MarkedYAMLError as error:
        marks = [mark for mark in (error.context_mark, error.problem_mark) if mark]
        problem = ", ".join(filter(None, [error.context, error.problem]))
        fix = "Indent and separate with spaces, not tabs." if "'\\t'" in problem else ""
        if "\xa0" in (marks[-1].buffer or ""):
            fix = "The file has no-break spaces, as pasted text often does. Make them plain ones."
        if len({mark.line for mark in marks}) > 1:
            problem += f" (it starts on line {marks[0].line + 1})"
        raise InputError(f"{reader.origin(marks[-1])}: not valid YAML: {problem}.", fix) from None
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{path} is not UTF-8 text: {error.reason}, at position {error.position}.",
            "Save it as UTF-8.",
        ) from None
    except RecursionError:
        raise InputError(f"{path} nests deeper than the limit of {MAX_DEPTH} levels.") from None
    return Document({} if data is None else data, {(): str(path)} | reader.origins)


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.origins: dict[Location, str] = {}
        self.values = 0

    def origin(self, mark: Any) -> str:
        return f"{self.path}:{mark.line + 1}"

    def convert(self, node: yaml.Node | None, at: Location) -> Any:
        self._count(len(at))
        if node is None or node.tag.endswith(":null"):
            return None
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else Unquoted(node.value)
        children = enumerate(node.value) if isinstance(node, yaml.SequenceNode) else None
        if children is not None:
            return [self._child(item, item, (*at, index)) for index, item in children]
        pairs = self._pairs(node, len(at)).items()
        return {name: self._child(key, value, (*at, name)) for name, (key, value) in pairs}

    def _child(self, label: yaml.Node, node: yaml.Node, at: Location) -> Any:
        self.origins[at] = self.origin(label.start_mark)
        return self.convert(node, at)

    def _pairs(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode):
            raise InputError(f"{self.origin(node.start_mark)}: '<<' can only merge a mapping.")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._count(depth)
            where = self.origin(key.start_mark)
            if key.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    self._count(depth)
                    merged = self._pairs(source, depth + 1) | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{where}: a key must be plain text.", "Put the value in quotes.")
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise InputError(f"{where}: the key {key.value!r} is already on line {first}.")
            else:
                own[key.value] = key, value
        return merged | own

    def _count(self, depth: int) -> None:
        self.values += 1
        if depth > MAX_DEPTH:
            raise RecursionError
        if self.values > MAX_VALUES:
            raise InputError(f"{self.path} expands past the limit of {MAX_VALUES:,} values.")
