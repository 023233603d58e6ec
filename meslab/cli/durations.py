"""Times as people type them."""

import re

from meslab.errors import InputError

_DURATION = re.compile(r"(\d+\.?\d*|\.\d+) *(ms|s|secs?|m|mins?|h|hrs?|d|days?|)", re.A | re.I)
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def timeout_seconds(text: str | None) -> float | None:
    if text is None:
        return None
    if not (duration := _DURATION.fullmatch(text.strip())):
        raise InputError(f"--timeout: {text!r} is not a time.", "Write seconds, or as in 5m or 2h.")
    unit = duration[2].lower()
    return float(duration[1]) * _SECONDS[unit if unit == "ms" else unit[:1]]
