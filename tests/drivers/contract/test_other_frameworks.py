"""Frameworks other than `meslab run`."""

import meslab
from tests.support.framework import RESOURCES, Framework
from tests.support.recorded import DATA
from tests.support.server import serving


def test_a_scheduler_on_the_host_serves_its_own_executor(on_driver, name):
    with meslab.up(name=name, agents=1, **on_driver) as cluster:
        address = cluster.env()["MESLAB_HOST_ADDRESS"]
        with serving(DATA, address) as server:
            uri = {"value": f"{server.url}/executor", "executable": True}
            command = {"value": "./executor", "uris": [uri]}
            executor = {"executor_id": {"value": "own"}, "command": command}
            status = Framework(cluster).run(executor=executor | {"resources": RESOURCES})
        assert (status["state"], status["message"]) == ("TASK_FINISHED", "from the host")


def test_the_tasks_of_a_group_share_a_volume_and_a_fate(on_driver, name):
    source = {"type": "SANDBOX_PATH", "sandbox_path": {"type": "PARENT", "path": "shared"}}
    volume = {"mode": "RW", "container_path": "both", "source": source}
    container = {"type": "MESOS", "volumes": [volume]}
    check = {"type": "COMMAND", "command": {"value": "echo 7 > new; mv new both/code"}}
    # The first run may come before the volume is mounted.
    check |= {"delay_seconds": 0, "interval_seconds": 0.2, "grace_period_seconds": 600}
    reader = "until [ -s both/code ]; do sleep 0.1; done; exit $(cat both/code)"
    with meslab.up(name=name, agents=1, **on_driver) as cluster:
        framework = Framework(cluster)
        framework.launch_group(
            writer={
                "command": {"value": "sleep 600"},
                "container": container,
                "health_check": check,
            },
            reader={"command": {"value": reader}, "container": container},
        )
        endings = framework.endings(2)
    assert endings["reader"]["message"] == "Command exited with status 7"
    assert endings["writer"]["state"] == "TASK_KILLED"
