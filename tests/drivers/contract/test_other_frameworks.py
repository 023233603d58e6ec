"""Frameworks other than `meslab run`."""

import queue
import threading

from mesoshttp.client import MesosClient

import meslab
from tests.support.framework import RESOURCES, Framework
from tests.support.recorded import DATA
from tests.support.server import serving


def test_a_framework_that_knows_nothing_of_gpus_runs_a_task_on_a_gpu_agent(on_driver, name):
    """Its client, mesoshttp, is a third party's."""
    with meslab.up(name=name, agents=1, gpus=1, **on_driver) as cluster:
        client = MesosClient([cluster.master_url], max_reconnect=1)
        calls, states, launched = [], queue.SimpleQueue(), []

        def on_offers(offers):
            for offer in offers[:1] if not launched else []:
                task = {"name": "t", "task_id": {"value": "t"}, "resources": RESOURCES}
                task |= {"agent_id": offer.get_offer()["agent_id"], "command": {"value": "true"}}
                launched.append(offer.accept([task]))

        def on_update(update):
            if update["status"]["task_id"]["value"] == "t":
                states.put(update["status"]["state"])

        client.on(MesosClient.SUBSCRIBED, calls.append)
        client.on(MesosClient.OFFERS, on_offers)
        client.on(MesosClient.UPDATE, on_update)
        threading.Thread(target=client.register, daemon=True).start()
        seen = []
        for _ in range(600):
            try:
                seen.append(states.get(timeout=0.1))
            except queue.Empty:
                # This client sees an event only when the next arrives, so keep them coming.
                for scheduler in calls:
                    scheduler.reconcile([{"task_id": {"value": "nudge"}}])
            if len(seen) == 3:
                break
        client.tearDown()
        assert seen == ["TASK_STARTING", "TASK_RUNNING", "TASK_FINISHED"]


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
    check |= {"delay_seconds": 0, "interval_seconds": 600, "timeout_seconds": 60}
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
