"""Installs NVIDIA's real container toolkit over the made-up driver. See README.md."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.cards import TOOLKIT
from tests.support.engine import restart_engine, unavailable

HOOK = "nvidia-container-runtime-hook"


def toolkit_programs():
    """Returns the folder that `install` has filled."""
    if not (folder := os.environ.get("MESLAB_TEST_TOOLKIT")):
        unavailable("MESLAB_TEST_TOOLKIT names no folder from tests/drivers/docker/toolkit/install")
    return Path(folder).resolve()


def configure(folder, driver, mode="auto"):
    """Writes the toolkit's settings, and returns a folder with its programs, which read them."""
    programs = folder / "bin"
    programs.mkdir()
    # A newer engine has its runc beside it, and asks for what Debian's runc cannot do.
    beside_engine = os.path.dirname(os.environ.get("MESLAB_LAB_ENGINE", ""))
    runc = shutil.which("runc", path=beside_engine) or shutil.which("runc")
    (folder / "config.toml").write_text(f"""
        nvidia-container-cli = {{root = "{driver}", path = "{TOOLKIT}/container_cli.py"}}
        nvidia-ctk = {{path = "{programs}/nvidia-ctk"}}
        [nvidia-container-runtime]
        mode = "{mode}"
        runtimes = ["{runc}"]
        modes.cdi.spec-dirs = ["{folder}/cdi"]
    """)
    for real in toolkit_programs().iterdir():
        script = f'#!/bin/sh\nNVIDIA_CTK_CONFIG_FILE_PATH={folder}/config.toml exec {real} "$@"\n'
        (programs / real.name).write_text(script)
        (programs / real.name).chmod(0o755)
    return programs


def generate_cdi_file(folder, driver):
    programs = folder / "bin"
    options = f"--driver-root={driver}", f"--nvidia-cdi-hook-path={programs}/nvidia-cdi-hook"
    command = [programs / "nvidia-ctk", "cdi", "generate", f"--output={folder}/cdi/nvidia.yaml"]
    subprocess.run([*command, *options], check=True)


@contextmanager
def installed(way, driver, folder, mode="auto"):
    """Restarts the lab's engine so that it hands out cards in this one way."""
    programs = configure(folder, driver, mode)
    if way == "runtime":
        restart_engine("--add-runtime", f"nvidia={programs}/nvidia-container-runtime")
    elif way == "request":
        restart_engine(path=programs)
    else:
        generate_cdi_file(folder, driver)
        (folder / "daemon.json").write_text('{"features": {"cdi": true}}')
        restart_engine("--config-file", folder / "daemon.json", "--cdi-spec-dir", folder / "cdi")
    try:
        yield way
    finally:
        restart_engine()
