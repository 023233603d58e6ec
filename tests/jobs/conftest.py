import pytest

import meslab
from tests.support.observe import eventually

UNFINISHED = "queued", "waiting", "running"


@pytest.fixture(scope="module")
def shared(embedded, request):
    """One agent with four GPUs and one FPGA."""
    group = {"count": 1, "resources": "cpus:4;mem:2048;gpus:4;fpgas:{f0}"}
    name = request.module.__name__.rpartition("_")[2]
    with meslab.up({"agents": group}, name=name, driver="embedded") as up:
        yield up


@pytest.fixture
def cluster(shared):
    yield shared
    shared.kill_jobs([job.id for job in shared.jobs(all=True, state=UNFINISHED)])
    eventually(lambda: not shared.agents[0].used["cpus"])
