"""Hides secrets in this process's command line, which every user of the machine can read."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_ARG_START = 45  # the index of arg_start in /proc/PID/stat, counted from the field after the name


def hide_values(assignments: Sequence[str]) -> None:
    """Overwrites the VALUE of each NAME=VALUE with asterisks. Does nothing outside Linux."""
    with_values = [os.fsencode(each) for each in assignments if each.partition("=")[2]]
    if not with_values:
        return
    with suppress(OSError), open("/proc/self/mem", "r+b", buffering=0) as memory:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        line = Path("/proc/self/cmdline").read_bytes()
        for each in sorted(with_values, key=len, reverse=True):  # one may be the end of another
            name, _, value = each.partition(b"=")
            line = line.replace(each + b"\0", name + b"=" + b"*" * len(value) + b"\0")
        memory.seek(int(fields[_ARG_START]))
        memory.write(line)
