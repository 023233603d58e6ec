"""examples/gang, with real PyTorch."""

import os
import re
import sys
from importlib.util import find_spec

import pytest

from tests.support.cli import meslab_cli
from tests.support.engine import CHECKOUT, unavailable

SPEC = {"count": 2, "resources": "cpus:2;mem:2048;gpus:1", "cards": False}


@pytest.fixture
def python():
    """A Python that has PyTorch."""
    if given := os.environ.get("MESLAB_TEST_TORCH_PYTHON"):
        return given
    if not find_spec("torch"):
        unavailable("PyTorch is not installed, and MESLAB_TEST_TORCH_PYTHON names no Python")
    return sys.executable


@pytest.mark.slow
def test_two_ranks_on_two_agents_end_with_equal_weights(python, start):
    cluster = start({"agents": SPEC})
    output = meslab_cli(
        *("run", "--name", cluster.name, "--gang", "--count", 2, "--gpus", 1),
        *("--env", "CUDA_VISIBLE_DEVICES=", "--env", "GLOO_SOCKET_IFNAME=lo"),
        *("--workdir", CHECKOUT / "examples/gang", "--", python, "train.py"),
    ).stdout
    found = re.findall(r"Rank (\d) of 2, gloo on cpu: loss (\S+), weights (\w+)", output)
    ranks, losses, weights = zip(*sorted(found), strict=True)
    assert ranks == ("0", "1")
    assert max(map(float, losses)) < 0.1
    assert losses[0] != losses[1]  # each has its own data
    assert weights[0] == weights[1]
    assert "All 2 ranks ended with equal weights." in output
