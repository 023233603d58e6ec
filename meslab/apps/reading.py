"""Reads a definition from JSON or YAML, and gives each value the type that Marathon expects."""

import json
import re
from pathlib import Path
from typing import Any

from meslab.errors import InputError
from meslab.spec.document import MAX_DEPTH, Unquoted, read_document

MAX_JSON_BYTES = 1 << 20  # what Marathon can store in ZooKeeper

_TOO_DEEP = f"it nests deeper than the limit of {MAX_DEPTH} levels"
_NUMBER = re.compile(r"-?((0|[1-9]\d{0,17})(\.\d+)?|\.\d+)([eE][-+]?\d{1,2})?", re.A)
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
# Below these keys, Marathon takes only text, so 12.10 and true stay as they were typed.
_TEXT = {"id", "name", "cmd", "args", "argv", "shell", "value", "user", "image"}
_TEXT |= {"env", "environment", "labels", "constraints"}
_AMOUNTS = {"cpus", "mem", "disk", "gpus", "instances"}


def read_definition(path: Path) -> Any:
    if path.suffix.lower() != ".json":
        return typed(read_document(path).data)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_JSON_BYTES + 1)
        if len(content) > MAX_JSON_BYTES:
            raise InputError(f"{path} is larger than the limit of 1 MB.")
        scalars: Any = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), Unquoted)
        return typed(json.loads(content, object_pairs_hook=_once_each, **scalars))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        found = error.doc[error.pos :][:20]
        raise InputError(
            f"{path}:{error.lineno}: not valid JSON: {error.msg}, at {found!r}.",
            "JSON takes no comments, no comma after a last item, and only straight double quotes.",
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    except (RecursionError, ValueError) as error:
        problem = _TOO_DEEP if isinstance(error, RecursionError) else error
        raise InputError(f"{path}: {problem}.") from None


def typed(value: Any, key: str = "", as_text: bool = False, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return {k: typed(v, k, as_text or k in _TEXT, depth + 1) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [typed(each, key, as_text, depth + 1) for each in value]
    if as_text and isinstance(value, bool | int | float):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    if not as_text and (isinstance(value, Unquoted) or key in _AMOUNTS):
        if _NUMBER.fullmatch(value):
            return int(value) if value.lstrip("-").isdigit() else float(value)
        return _TRUTHS.get(value.lower(), str(value))
    return str(value)


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found
