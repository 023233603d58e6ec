"""examples/go-framework, as its README runs it."""

import os
import shutil
import subprocess

import pytest

from tests.support.cli import meslab_cli
from tests.support.engine import CHECKOUT

OFFLINE = {"GOPROXY": "off", "GOTOOLCHAIN": "local"}


@pytest.mark.parametrize("where", ["embedded", pytest.param("docker", marks=pytest.mark.docker)])
@pytest.mark.slow
def test_go_test_passes_with_a_private_cluster(where, request, monkeypatch):
    monkeypatch.chdir(CHECKOUT / "examples/go-framework")
    if not shutil.which("go"):
        pytest.skip("Go is not installed")
    if subprocess.call(["go", "mod", "download"], env=os.environ | OFFLINE):
        pytest.skip("run `go mod download` in examples/go-framework first")
    subprocess.run(["go", "build", "./..."], env=os.environ | OFFLINE, check=True)
    command = "go", "test", "-count=1", "-v", "./..."
    driver = request.getfixturevalue(where)
    said = meslab_cli("with", "--driver", driver, "--", *command, env=OFFLINE).stdout
    assert said.count("--- PASS") == 2
    assert said.count("Tore down the framework 'runner'") == 4
