"""Starts one of meslab's modules as a process that outlives its caller."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import IO

from meslab.base import home

Stream = int | IO[bytes]
COMMAND_VARIABLE = "MESLAB_WITH"
"""Marks the processes that end with a `meslab with`. Background processes must outlive it."""


def start_in_background(
    module: str,
    *arguments: str,
    script: str = 'exec "$@"',
    stdin: Stream = subprocess.DEVNULL,
    stdout: Stream = subprocess.DEVNULL,
    stderr: Stream = subprocess.DEVNULL,
    pass_fds: Sequence[int] = (),
) -> "subprocess.Popen[bytes]":
    """Runs `python -m MODULE ARGUMENTS` in a new session, and returns an object with its pipes.

    `script` is shell code that runs that command as "$@". It runs in the background of a shell that
    exits at once, so the caller has no child to reap.
    """
    line = f"{{ {script}; }} &"
    if stdin != subprocess.DEVNULL:  # a shell gives its background jobs /dev/null as stdin
        line = f"exec 3<&0; {{ {script}; }} <&3 3<&- &"
    shell = subprocess.Popen(
        ["/bin/sh", "-c", line, "sh", sys.executable, "-m", module, *arguments],
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=pass_fds,
        bufsize=0,
        cwd="/",
        env=os.environ | {"MESLAB_HOME": str(home.state_folder()), COMMAND_VARIABLE: ""},
        start_new_session=True,
    )
    shell.wait()
    return shell
