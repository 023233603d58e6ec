"""Lists what a copy of a folder takes, by the rules of the folder's .meslabignore files."""

import codecs
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from meslab.base.errors import InputError

IGNORE_FILE = ".meslabignore"


@dataclass(frozen=True)
class _Rule:
    """One line of an ignore file. It is matched against a path, and not against its parents."""

    folder: Path
    regex: re.Pattern[str]
    ignores: bool
    only_folders: bool

    def matches(self, path: Path, is_folder: bool) -> bool:
        name = f"{path.relative_to(self.folder)}/{_END}"
        return (is_folder or not self.only_folders) and bool(self.regex.search(name))


# pathspec also matches all that is below a matching folder, so `!src` would bring back `src/a.log`.
# Ending both the pattern and the path with a name that no file has makes it match the path alone.
_END = "\0"


@dataclass
class FolderContents:
    paths: list[Path] = field(default_factory=list)
    """The files, links and folders to copy, each folder before what it holds."""
    ignored: list[Path] = field(default_factory=list)
    """What the rules leave out. An ignored folder stands for all that it holds."""


def folder_contents(folder: Path, option: str) -> FolderContents:
    """Walks a folder, and follows no link. Raises InputError if a file to copy is unreadable."""
    contents = FolderContents()
    waiting: list[tuple[Path, Sequence[_Rule]]] = [(folder, ())]
    try:
        while waiting:
            parent, rules = waiting.pop()
            entries = sorted(os.scandir(parent), key=lambda entry: entry.name)
            if any(entry.name == IGNORE_FILE and entry.is_file() for entry in entries):
                rules = [*rules, *_read_rules(parent / IGNORE_FILE)]
            for entry in entries:
                path, is_folder = Path(entry), entry.is_dir(follow_symlinks=False)
                deciding = (rule for rule in reversed(rules) if rule.matches(path, is_folder))
                if next((rule.ignores for rule in deciding), False):
                    contents.ignored.append(path)
                    continue
                if entry.is_file(follow_symlinks=False) and not os.access(path, os.R_OK):
                    raise PermissionError(None, None, path)
                contents.paths.append(path)
                if is_folder:
                    waiting.append((path, rules))
    except OSError as error:
        raise InputError(
            f"{option}: {error.filename} cannot be read, so it cannot be copied.",
            f"Make it readable, or name it in {folder / IGNORE_FILE}.",
        ) from None
    return contents


def _read_rules(file: Path) -> list[_Rule]:
    data = file.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeError:
        text = _END
    if _END in text:
        raise InputError(f"{file} is not UTF-8 text.", "Save the file as UTF-8.")
    rules: list[_Rule] = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            rules += filter(None, [_parse_rule(line, file.parent)])
        except (ValueError, re.error):
            raise InputError(
                f"{file}:{number}: {line!r} is not a pattern.",
                "The file has the rules of .gitignore, in which '/' separates folders.",
            ) from None
    return rules


def _parse_rule(line: str, folder: Path) -> _Rule | None:
    if GitIgnoreSpecPattern(line).include is None:  # a comment, or a pattern that matches nothing
        return None
    line = re.sub(r"(?<!\\)\s+$", "", line)
    pattern = line.removeprefix("!").removesuffix("/")
    if "/" not in pattern:
        pattern = f"**/{pattern}"
    elif pattern.endswith("/**"):  # which is all that the folder holds, and not the folder
        pattern += "/*"
    regex = GitIgnoreSpecPattern(f"{pattern}/{_END}").regex
    assert regex
    return _Rule(folder, regex, not line.startswith("!"), line.endswith("/"))
