"""Starts clusters on this machine's cards, and runs this folder's programs on them."""

import json
import os
import shlex
import subprocess
import sys
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

import meslab
from meslab.drivers import nvidia_smi
from tests.support.engine import client

DEFAULT_IMAGE = "pytorch/pytorch:latest"


@cache
def local_cards():
    output = subprocess.run(nvidia_smi.QUERY, shell=True, capture_output=True, errors="replace")
    return nvidia_smi.read_cards(output.stdout, "request", ())


@dataclass(frozen=True)
class Host:
    """This machine, on one driver."""

    driver: str

    def up(self, name="gpu-checks", **group):
        """Starts a cluster. It skips the test if meslab refuses, and the row gives the reason."""
        try:
            return self.up_or_raise(name, **group)
        except meslab.InputError as error:
            return pytest.skip(error.cause)

    def up_or_raise(self, name, **group):
        spec = {"agents": {"count": 1, "gpu_mode": "nvidia"} | group}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", meslab.MeslabWarning)
            return meslab.up(spec, name=name, driver=self.driver, marathon=False)

    def image(self):
        """Returns the image of tasks, if they need one. Only one that the user names is pulled."""
        if self.driver == "embedded":
            return None
        named = os.environ.get("MESLAB_TEST_GPU_IMAGE")
        if not named and not client().images.list(DEFAULT_IMAGE):
            pytest.skip(f"Run `docker pull {DEFAULT_IMAGE}`, or set MESLAB_TEST_GPU_IMAGE.")
        return named or DEFAULT_IMAGE

    def python(self):
        local = os.environ.get("MESLAB_TEST_TORCH_PYTHON", sys.executable)
        return local if self.driver == "embedded" else "python3"

    def command(self, program, *arguments):
        source = Path(__file__).with_name(program).read_text()
        return shlex.join([self.python(), "-c", source, *map(str, arguments)])

    def reports(self, cluster, command, count=1, gpus=1, **options):
        """Runs tasks that hold their GPUs at the same time, and returns what each has printed."""
        options |= {"gpus": gpus, "image": self.image(), "gang": count > 1, "timeout": 900}
        results = cluster.run_many(command, count=count, **options)
        assert [each.exit_code for each in results] == [0] * count, [r.stderr for r in results]
        return [json.loads(each.stdout.splitlines()[-1]) for each in results]

    def require_pytorch(self, cluster):
        script = "import torch; assert torch.version.cuda"
        if cluster.run([self.python(), "-c", script], image=self.image(), mem=2048).exit_code:
            where = self.image() or f"{self.python()} (MESLAB_TEST_TORCH_PYTHON)"
            pytest.skip(f"{where} has no PyTorch for CUDA.")
