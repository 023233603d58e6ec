"""Puts lists of names into messages."""

from collections.abc import Collection

_MAX_NAMES = 10


def listed(names: Collection[str]) -> str:
    """Returns the names with commas between them, or the first of them and how many more."""
    first, more = list(names)[:_MAX_NAMES], len(names) - _MAX_NAMES
    return ", ".join(first) + (f" and {more} more" if more > 0 else "")


def named(noun: str, names: Collection[str]) -> str:
    """Returns a phrase such as `the job job-1` or `the jobs job-1, job-2`."""
    return f"{noun}{'s' * (len(names) > 1)} {listed(names)}"
