"""Keeps typer from importing pydantic for values that need no validation.

Recent versions of typer validate every option with pydantic, even one that was not given. That
import would take a third of the time of `meslab status` or `meslab run`.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

_TEXT = (str, str | None)
_TEXTS = (list[str], list[str] | None)
_WHOLE_NUMBER = (int, int | None)


def skip_needless_validation(command: Any, context: Any) -> None:
    """Gives each parameter of a typer command a validator that loads pydantic only if it must."""
    annotations = get_type_hints(command.callback) if command.callback else {}
    for parameter in command.get_params(context):
        if hasattr(parameter, "get_runtime_param"):
            annotation, original = annotations.get(parameter.name), parameter.get_runtime_param
            parameter.get_runtime_param = partial(_Validator, annotation, original)


class _Validator:
    """Converts text and whole numbers itself, and leaves all else to typer's validator."""

    def __init__(self, annotation: object, typer_validator: Callable[[], Any]) -> None:
        self._annotation, self._typer_validator = annotation, typer_validator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._typer_validator(), name)

    def coerce(self, value: Any, *arguments: Any, **options: Any) -> Any:
        if value is None or self._annotation in _TEXT:
            return value
        if self._annotation in _TEXTS:
            return list(value)
        if self._annotation in _WHOLE_NUMBER and re.fullmatch("[0-9]{1,9}", str(value)):
            return int(value)
        return self._typer_validator().coerce(value, *arguments, **options)
