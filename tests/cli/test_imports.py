"""The commands that people type most often load no large library that they do not use."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("words", "unused"),
    [(["run", "true"], {"docker", "pydantic", "urllib3"}), (["status"], {"docker", "pydantic"})],
)
def test_a_command_on_the_embedded_driver_leaves_libraries_unloaded(start, words, unused):
    command = [sys.executable, "-X", "importtime", "-m", "meslab", words[0]]
    command += "--name", start(agents=1).name, *words[1:]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "typer" in loaded
    assert not loaded & unused
