"""Executes a command with the user's variables, as env(1) does, but reads none from its arguments.

Each variable arrives as NAME=VALUE in the value of a variable of meslab's. Under its own name, a
shell would drop or change it on the way, and it would affect that shell and this interpreter.
"""

import errno
import os
import signal
import sys

from meslab.drivers.embedded.runtime import WRAPPED_VARIABLE

_CANNOT_RUN, _NOT_FOUND = 126, 127


def main(arguments: list[str]) -> int:
    with open("/proc/self/environ", "rb") as file:  # Python may have added a locale to os.environ
        given = dict(each.partition(b"=")[::2] for each in file.read().split(b"\0") if each)
    wrappers = [name for name in given if name.startswith(WRAPPED_VARIABLE.encode())]
    unwrapped = [given.pop(name).partition(b"=")[::2] for name in wrappers]
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    try:
        _execute(arguments, given | dict(unwrapped))
    except OSError as error:
        print(f"{arguments[0]}: {error.strerror}", file=sys.stderr)
        return _NOT_FOUND if error.errno == errno.ENOENT else _CANNOT_RUN
    return 0


def _execute(words: list[str], environment: dict[bytes, bytes]) -> None:
    try:
        os.execvpe(words[0], words, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        os.execve("/bin/sh", ["/bin/sh", error.filename, *words[1:]], environment)  # it has no #!
