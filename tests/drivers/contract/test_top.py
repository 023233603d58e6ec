"""`meslab top` names the holders of GPUs, whatever their framework."""

from datetime import datetime

import pytest

import meslab
from tests.support.cards import OPENABLE
from tests.support.cli import meslab_json
from tests.support.framework import TASK_ID, seconds
from tests.support.observe import eventually
from tests.support.tasks import launched, scalar

SCRIPT = {"value": f"echo opens=$({OPENABLE}); sleep 600"}


def test_top_names_each_holder_and_what_waits(on_driver, name):
    if on_driver["driver"] == "ssh":
        pytest.skip("hosts run the same agents as the docker driver")
    with meslab.up(
        {"agents": {"count": 2, "gpus": 3, "cards": False}}, name=name, **on_driver
    ) as cluster:
        agent, other = cluster.agents
        other.kill()
        # This executor never registers, so its task stays queued.
        executor = {"executor_id": TASK_ID, "command": SCRIPT, "resources": [scalar("gpus", 1)]}
        executor["shutdown_grace_period"] = seconds(0.1)
        with (
            launched(cluster, agent, {"executor": executor}) as custom,
            launched(cluster, agent, {"command": SCRIPT}, gpus=1, name="train") as task,
        ):
            opens = {"executor": custom.says("opens"), "task": task.says("opens")}
            first_status = task.framework.status()
            job = cluster.submit(["true"], gpus=2)
            report = meslab_json("top", "--name", name)
            cluster.kill_job(job.id)

        *rows, stopped = report["gpus"]
        assert (stopped["agent"], stopped["state"]) == (other.name, "stopped")
        assert sorted(row["state"] for row in rows) == ["free", "held", "held"]
        assert {(row["utilization"], row["memory_used"]) for row in rows} == {(None, None)}
        held = {row["holder"]["kind"]: row for row in rows if row["holder"]}
        cards = {kind: row["card"] for kind, row in held.items()}
        assert cards == (opens if agent.fenced else {"executor": None, "task": None})
        holder = held["task"]["holder"]
        since = datetime.fromisoformat(holder.pop("since")).timestamp()
        assert since == pytest.approx(first_status["timestamp"], abs=0.01)
        assert holder == {
            **{"framework": "My_Framework", "kind": "task", "id": "probe", "name": "train"},
            **{"job": None, "user": None, "label": None},
        }
        assert [(each["id"], each["gpus"]) for each in report["waiting"]] == [(job.id, 2)]
        eventually(lambda: [row["state"] for row in cluster.top()["gpus"][:3]] == ["free"] * 3)
