"""Writes sizes and counts for messages and tables."""


def size_text(size: int) -> str:
    """Returns a number of bytes as in `3.4 MB`, in the decimal units of Docker's commands."""
    from rich.filesize import decimal

    return decimal(size)


def counted(number: int, noun: str) -> str:
    """Returns a number with its noun, as in `1 file` or `2,048 files`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
