"""Puts lists of names, counts and sizes into messages."""

from collections.abc import Collection

_MAX_NAMES = 10


def listed(names: Collection[str], limit: int = _MAX_NAMES) -> str:
    """Returns the names with commas between them, or the first of them and how many more."""
    first, more = list(names)[:limit], len(names) - limit
    return ", ".join(first) + (f" and {more} more" if more > 0 else "")


def named(noun: str, names: Collection[str]) -> str:
    """Returns a phrase such as `the job job-1` or `the jobs job-1, job-2`."""
    return f"{noun}{'s' * (len(names) > 1)} {listed(names)}"


def size_text(size: int) -> str:
    """Returns a number of bytes as in `3.4 MB`, in the decimal units of Docker's commands."""
    from rich.filesize import decimal

    return decimal(size)


def counted(number: int, noun: str) -> str:
    """Returns a number with its noun, as in `1 file` or `2,048 files`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
