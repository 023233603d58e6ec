"""examples/tensorflow, with real TensorFlow."""

import json
import os
import re
import sys
from importlib.util import find_spec

import pytest

import meslab
from tests.support.engine import CHECKOUT, client, unavailable

EXAMPLE = CHECKOUT / "examples" / "tensorflow"
SPEC = {"count": 2, "resources": "cpus:2;mem:2048;gpus:2", "cards": False}


def check_benchmark(output):
    assert "Running on the CPU" in output
    rate, first, last = re.search(r"(\d+) images/s, loss (\S+) to (\S+)", output).groups()
    assert int(rate) > 0
    assert float(last) < float(first)


def check_training(read_output, steps):
    output = meslab.wait_until(read_output, lambda text: "Done." in text, timeout=240)
    assert float(re.search(rf"took {steps} \+ {steps} steps. Accuracy: (\S+)", output)[1]) > 0.5


@pytest.fixture
def processes(start):
    if not find_spec("tensorflow"):
        unavailable("TensorFlow is not installed: .venv/bin/pip install tensorflow-cpu")
    return start({"agents": SPEC})


@pytest.mark.slow
def test_the_benchmark_runs_and_says_on_what(processes):
    words = [sys.executable, "benchmark.py", "--steps", "30"]
    result = processes.run(words, gpus=1, workdir=EXAMPLE)
    assert result.exit_code == 0, result.stderr
    check_benchmark(result.stdout)


@pytest.mark.slow
def test_a_parameter_server_learns_from_both_workers(processes):
    first = int(processes.agents[0].resources["ports"][1:6])
    ps, *workers = (f"127.0.0.1:{first + offset}" for offset in range(3))
    for job, index in ("ps", 0), ("worker", 0), ("worker", 1):
        config = {"cluster": {"ps": [ps], "worker": workers}, "task": {"type": job, "index": index}}
        words = [sys.executable, "distributed.py", "--steps", "40"]
        processes.submit(words, gpus=1, workdir=EXAMPLE, env={"TF_CONFIG": json.dumps(config)})
    check_training(lambda: b"".join(processes.logs("job-1")).decode(), 40)


def test_both_run_on_marathon(real_marathon, name):
    if not (base := os.environ.get("MESLAB_TEST_TENSORFLOW_IMAGE")):
        pytest.skip("MESLAB_TEST_TENSORFLOW_IMAGE names no image")
    client().images.build(path=str(EXAMPLE), tag="meslab-tensorflow", buildargs={"BASE": base})
    cluster = meslab.up({"agents": SPEC}, name=name, driver="docker", marathon=True)

    def output(app):
        return b"".join(cluster.logs(app)).decode()

    cluster.deploy(EXAMPLE / "app.yaml")
    check_benchmark(
        meslab.wait_until(lambda: output("benchmark"), lambda text: "images/s" in text, timeout=120)
    )
    cluster.deploy(EXAMPLE / "group.yaml")
    check_training(lambda: output("training/ps"), 100)
