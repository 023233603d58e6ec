"""Installs the programs that an agent expects in its launcher_dir. Apache's archive has none."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from meslab.drivers.embedded import runtime


def command(module: str) -> list[str]:
    """Returns the command that runs a runtime module, ignoring the task's PYTHON* variables."""
    entry = Path(runtime.__file__).with_name("__main__.py")
    return [os.path.realpath(sys.executable), "-I", "-S", "-X", "utf8", str(entry), module]


def install(folder: Path) -> dict[str, str]:
    """Writes the programs to the folder. Returns the environment variables that an agent needs.

    Each program is replaced atomically, and only if it differs, so agents may be running.
    """
    folder.mkdir(parents=True, exist_ok=True)
    fetcher, bash = folder / "mesos-fetcher", shutil.which("bash")
    # Mesos hands the fetcher's real path to a shell unquoted. If the path needs quoting, the
    # fetcher is a link to bash, which runs the script from BASH_ENV.
    shell = bash if shlex.quote(str(fetcher)) != str(fetcher) else None
    script = fetcher.with_suffix(".sh") if shell else fetcher
    for program, module in runtime.PROGRAMS.items():
        _write_script(script if program == fetcher.name else folder / program, module)
    if not shell:
        return {}
    if not fetcher.exists() or not fetcher.is_symlink():
        link = _temporary_name(fetcher)
        link.symlink_to(shell)
        link.replace(fetcher)
    return {"BASH_ENV": "$MESLAB_FETCHER", "MESLAB_FETCHER": str(script)}


def _write_script(path: Path, module: str) -> None:
    text = os.fsencode(f'#!/bin/sh\nexec {shlex.join(command(module))} "$@"\n')
    if os.access(path, os.X_OK) and path.read_bytes() == text:
        return
    partial = _temporary_name(path)
    try:
        partial.write_bytes(text)
        partial.chmod(0o755)
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)  # a failed write names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def _temporary_name(path: Path) -> Path:
    """Returns a name that no other caller uses, since callers need not hold the cluster's lock."""
    return path.with_name(f"{path.name}.{os.urandom(4).hex()}")
