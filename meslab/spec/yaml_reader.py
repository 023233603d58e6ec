"""Reads YAML into a Document.

Scalars stay as they were typed, since YAML's own guesses lose things (12.10 becomes 12.1).
The model gives each its type.
"""

from pathlib import Path
from typing import Any

import yaml

from meslab.base.errors import InputError
from meslab.spec.document import MAX_DEPTH, TOO_DEEP, Document, Location, Unquoted

MAX_BYTES = 65_536
MAX_ITEMS = 5_000
MAX_VALUES = 50_000
MAX_CHARACTERS = 1_000_000


def read_document(path: Path) -> Document:
    return parse_document(read_start(path, MAX_BYTES + 1), str(path))


def read_start(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def parse_document(content: bytes, name: str) -> Document:
    if len(content) > MAX_BYTES:
        raise InputError(f"{name} is larger than the limit of {MAX_BYTES // 1024} KB.")
    try:
        reader = _Reader(content, name)
        data = reader.convert(reader.get_single_node(), ())
    except yaml.MarkedYAMLError as error:
        raise _not_yaml(error, name) from None
    except yaml.reader.ReaderError as error:
        raise _not_text(error, content, name) from None
    except (OverflowError, ValueError):  # from an escape such as \UFFFFFFFF
        where = reader.origin(reader.get_mark())
        raise InputError(f"{where}: no character has this number.", "Use single quotes.") from None
    return Document({} if data is None else data, {(): name} | reader.origins)


def _not_yaml(error: yaml.MarkedYAMLError, name: str) -> InputError:
    positions = [position for position in (error.context_mark, error.problem_mark) if position]
    problem = ", ".join(filter(None, [error.context, error.problem]))
    fix = "Indent and separate with spaces, not tabs." if "'\\t'" in problem else ""
    if "\xa0" in (positions[-1].buffer or ""):
        fix = "The file has no-break spaces, as pasted text often does. Replace them with spaces."
    if len({position.line for position in positions}) > 1:
        problem += f" (it starts on line {positions[0].line + 1})"
    return InputError(f"{name}:{positions[-1].line + 1}: not valid YAML: {problem}.", fix)


def _not_text(error: yaml.reader.ReaderError, content: bytes, name: str) -> InputError:
    if error.encoding == "unicode":  # it was decoded, and the position counts characters
        line = content.decode(errors="replace").count("\n", 0, error.position) + 1
        return InputError(
            f"{name}:{line}: this line holds the control character {chr(error.character)!a}.",
            "Remove that character, and save the file as UTF-8.",
        )
    line = content.count(b"\n", 0, error.position) + 1
    return InputError(f"{name}:{line}: not UTF-8 text: {error.reason}.", "Save the file as UTF-8.")


class _Reader(yaml.SafeLoader):
    def __init__(self, content: bytes, name: str) -> None:
        super().__init__(content)
        self.name = name
        self.origins: dict[Location, str] = {}
        self.values = self.characters = self.depth = 0

    def origin(self, position: Any) -> str:
        return f"{self.name}:{position.line + 1}"

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        # Check the limits here, since scanning all of a very deep or long list takes over a second.
        if parent and self.depth > MAX_DEPTH:
            raise InputError(f"{self.origin(parent.start_mark)}: {TOO_DEEP}.")
        if parent and index == MAX_ITEMS:
            where = self.origin(parent.start_mark)
            raise InputError(f"{where}: the list is past the limit of {MAX_ITEMS:,} items.")
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def convert(self, node: yaml.Node | None, at: Location) -> Any:
        if node is None:
            return None
        self._count(node, len(at))
        if node.tag.endswith(":null"):
            return None
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else Unquoted(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self._child(item, item, (*at, index)) for index, item in enumerate(node.value)]
        pairs = self._pairs(node, len(at)).items()
        return {name: self._child(key, value, (*at, name)) for name, (key, value) in pairs}

    def _child(self, label: yaml.Node, node: yaml.Node, at: Location) -> Any:
        self.origins[at] = self.origin(label.start_mark)
        return self.convert(node, at)

    def _pairs(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode):
            raise InputError(f"{self.origin(node.start_mark)}: '<<' can only merge a mapping.")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        direct: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        lines: dict[str, int] = {}
        for key, value in node.value:
            self._count(key, depth)
            where, merges = self.origin(key.start_mark), key.tag.endswith(":merge")
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{where}: a key must be plain text.", "Put the key in quotes.")
            if key.value in lines:
                raise InputError(
                    f"{where}: the key {key.value!r} is already on line {lines[key.value]}.",
                    "To merge several, write <<: [*a, *b]."
                    if merges
                    else "Give the key only once.",
                )
            lines[key.value] = key.start_mark.line + 1
            if not merges:
                direct[key.value] = key, value
                continue
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                self._count(source, depth)
                merged = self._pairs(source, depth + 1) | merged
        return merged | direct

    def _count(self, node: yaml.Node, depth: int) -> None:
        self.values += 1
        self.characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if depth > MAX_DEPTH:
            problem = TOO_DEEP
        elif self.values > MAX_VALUES:
            problem = f"the file expands past the limit of {MAX_VALUES:,} values"
        elif self.characters > MAX_CHARACTERS:
            problem = f"the file expands past the limit of {MAX_CHARACTERS:,} characters"
        else:
            return
        raise InputError(f"{self.origin(node.start_mark)}: {problem}.")
