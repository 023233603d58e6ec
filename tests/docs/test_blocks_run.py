"""Runs each block that the manual marks, as a reader who pastes it would."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from meslab.base.reporter import Reporter
from meslab.lifecycle.down import remove_cluster
from tests.support.engine import CHECKOUT, unavailable
from tests.support.manual import runs

# The reader's own programs. The last job of the queue is still there to be killed.
PROGRAM = "import sys, time; time.sleep(600 * ('0.001' in sys.argv))"
READERS_FILES = "train.py", "small.py", "big.py"


@pytest.fixture
def folder():
    Path("examples").symlink_to(CHECKOUT / "examples")
    for file in READERS_FILES:
        Path(file).write_text(PROGRAM)
    yield
    remove_cluster("default", Reporter())


def command_for(block):
    if block.language != "python":
        # On a busy machine, doctor's default limit of 1 s would count a slow answer as a failure.
        script = block.script().replace("meslab doctor", "meslab doctor --timeout 60")
        return ["bash", "-e", "-o", "pipefail", "-c", script]
    Path("test_page.py").write_text(block.text)
    runner = ["pytest", "--meslab-strict"] if "def test_" in block.text else ["python"]
    return [*runner, "test_page.py"]


def provide(needs, programs, request):
    """Skips the test without what the block needs. PyTorch may be in another Python."""
    if needs == "Marathon":
        request.getfixturevalue("real_marathon")
    elif needs == "torch" and (python := os.environ.get("MESLAB_TEST_TORCH_PYTHON")):
        (programs / "python").symlink_to(python)
    elif needs and not find_spec(needs):
        unavailable(f"The block needs the Python module {needs}, which is not installed.")


@pytest.mark.parametrize(
    ("block", "driver"),
    [
        pytest.param(
            block,
            block.driver,
            id=block.place,
            marks=[pytest.mark.docker] if block.driver == "docker" else [],
        )
        for block in runs()
    ],
    indirect=["driver"],
)
@pytest.mark.slow
def test_a_block_runs_and_prints_what_it_shows(block, driver, folder, request):
    (files := Path("page").resolve()).mkdir()
    for name, text in block.files:
        (files / name).write_text(text)
    provide(block.needs, files, request)
    path = f"{files}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PAGE_FILES": str(files)}
    done = subprocess.run(command_for(block), env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    printed = iter(done.stdout.splitlines())
    assert [line for line in block.shown_output() if line not in printed] == [], done.stdout
