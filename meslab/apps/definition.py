"""What a file asks Marathon for: an app, a pod, a group, or a list of them."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meslab.apps.reading import read_definition, typed
from meslab.errors import InputError
from meslab.recordio import Json

Source = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]

_WORD = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
# Marathon's replies have these. Sent back, `version` would roll back instead of deploying.
_FROM_REPLIES = ("version", "versionInfo", "tasks", "deployments", "lastTaskFailure")


@dataclass(frozen=True)
class Definition:
    kind: str
    """`app`, `pod` or `group`."""
    id: str
    """Absolute."""
    body: Json
    members: tuple["Definition", ...] = ()

    def services(self) -> Iterator["Definition"]:
        """The apps and pods in it. Changing their bodies changes this one's."""
        if self.kind != "group":
            yield self
        for member in self.members:
            yield from member.services()

    def part(self, *keys: str) -> Any:
        return part_of(self.body, *keys)

    def images(self) -> list[str]:
        containers = self.body.get("containers") if self.kind == "pod" else None
        named = [part_of(each, "image", "id") for each in as_list(containers)]
        named.append(self.part("container", "docker", "image"))
        return list(dict.fromkeys(filter(None, map(_text, named))))

    def amounts(self) -> dict[str, float]:
        """What one instance takes."""
        parts = [self.body]
        if self.kind == "pod":
            parts = [each["resources"] for each in self.body["containers"]]
            parts.append(self.body.get("executorResources") or {})
        return {
            name: sum(each.get(name) or 0 for each in parts) for name in ("gpus", "cpus", "mem")
        }


def part_of(value: Any, *keys: str) -> Any:
    """None where there is none, whatever the user has put in the way."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def absolute_id(text: str, parent: str = "/") -> str:
    path = "/" + posixpath.normpath(posixpath.join(parent, text)).strip("/")
    # The root holds everything, so an empty variable must not come to mean it.
    if text != "/" and not re.fullmatch(rf"(/{_WORD}(\.{_WORD})*)+", path):
        raise InputError(
            f"{text!r} is not a valid id.",
            "Use lower-case letters, digits, '-' and '.', with '/' between groups.",
        )
    return path


def load_definitions(source: Source) -> list[Definition]:
    is_path = isinstance(source, str | os.PathLike)
    data = read_definition(Path(source).expanduser()) if is_path else typed(source)  # type: ignore[arg-type]
    if isinstance(data, dict) and list(data) in (["app"], ["apps"]):  # as Marathon's replies are
        [data] = data.values()
    items = data if isinstance(data, list) else [data]
    if not data or not all(isinstance(item, dict) for item in items):
        raise InputError(f"{source if is_path else 'It'} holds no app, group, pod or list of them.")
    definitions = [_definition(item, "/", _kind_of(item)) for item in items]
    ids = [service.id for each in definitions for service in each.services()]
    if twice := next((each for each in ids if ids.count(each) > 1), None):
        raise InputError(f"{twice} is defined twice.")
    return definitions


def _kind_of(body: Json) -> str:
    if "containers" in body:
        return "pod"
    return "group" if body.keys() & {"apps", "groups", "pods"} else "app"


def _definition(body: Any, parent: str, kind: str) -> Definition:
    if not _text(part_of(body, "id")):
        where = "" if parent == "/" else f" in {parent}"
        raise InputError(f"One {kind}{where} has no id.", 'Give it one, such as "id": "/train".')
    path = absolute_id(body["id"], parent)
    for key in _FROM_REPLIES:
        body.pop(key, None)
    body["id"] = path
    if kind != "group":
        if path == "/":
            raise InputError(f"Only a group can have the id '/', and this is one {kind}.")
        return Definition(kind, path, body)
    if body.pop("pods", None):
        raise InputError(
            f"Marathon would silently drop the pods of the group {path}.",
            "Put them beside it in a list, with ids that start with the group's.",
        )
    members = []
    for key, member_kind in ("apps", "app"), ("groups", "group"):
        body[key] = body.get(key) or []  # or Marathon would keep what the group has now
        if not isinstance(body[key], list):
            raise InputError(f"{path}: {key!r} must be a list.")
        members += [_definition(each, path, member_kind) for each in body[key]]
    return Definition(kind, path, body, tuple(members))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""
