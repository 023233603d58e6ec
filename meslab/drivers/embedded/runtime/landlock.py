"""Forbids a thread, and all that it starts, to open certain files. It needs no privilege.

See the kernel's Documentation/userspace-api/landlock.rst.
"""

import ctypes
import os
import stat
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION = _PATH_BENEATH = 1
_READ_AND_WRITE = 0b110
# Any rule set forbids a rename between folders, unless it grants this right.
_REFER = 1 << 13
_VERSION_WITH_REFER = 2
_PR_SET_NO_NEW_PRIVS = 38


def is_available() -> bool:
    with suppress(OSError):
        return _call(_CREATE_RULESET, None, 0, _GET_VERSION) >= _VERSION_WITH_REFER
    return False


def forbid(paths: Collection[str]) -> None:
    """Makes opening these absolute paths fail with EACCES in this thread and its descendants.

    Landlock has only rules that allow. So everything else in the paths' folders, and in the
    folders above, is allowed one by one. A file that is made in one of these later is not.
    """
    handled = struct.pack("Q", _READ_AND_WRITE | _REFER)
    rules = _call(_CREATE_RULESET, handled, len(handled), 0)
    try:
        for path in _all_except(paths):
            with suppress(FileNotFoundError, PermissionError):
                _allow(rules, path)
        ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        _call(_RESTRICT_SELF, rules, 0)
    finally:
        os.close(rules)


def _all_except(paths: Collection[str]) -> Iterator[str]:
    folders = set()
    for path in paths:
        while path != "/":
            folders.add(path := os.path.dirname(path))
    for folder in folders:
        for entry in os.scandir(folder):
            # The rules apply to a link's target.
            if entry.path not in paths and entry.path not in folders and not entry.is_symlink():
                yield entry.path


def _allow(rules: int, path: str) -> None:
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        rights = _READ_AND_WRITE
        with suppress(OSError):  # as for a mount whose server is gone
            rights |= _REFER if stat.S_ISDIR(os.fstat(descriptor).st_mode) else 0
        _call(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)


def _call(*arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result
