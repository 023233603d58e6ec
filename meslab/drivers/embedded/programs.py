"""The programs that an agent expects in its launcher folder, and that Apache's file lacks."""

import os
import shlex
import sys
from pathlib import Path

from meslab.drivers.embedded import runtime
from meslab.files import replacing


def command(module: str) -> list[str]:
    """Runs a module of the runtime, whatever the task's environment says about Python."""
    entry = Path(runtime.__file__).with_name("__main__.py")
    return [os.path.realpath(sys.executable), "-I", "-S", "-X", "utf8", str(entry), module]


def install(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for program, module in runtime.PROGRAMS.items():
        with replacing(folder / program) as script:
            script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(command(module))} "$@"\n'))
            script.chmod(0o755)
