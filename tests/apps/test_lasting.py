"""Apps and their volumes through `stop` and changes of the spec, on a real Marathon."""

import pytest

import meslab
from meslab.clients.marathon import Marathon
from meslab.lifecycle.draining import forget_tasks_on
from tests.support.observe import eventually, state

VOLUME = {"containerPath": "data", "mode": "RW", "persistent": {"size": 10}}
STORE = {
    "id": "/store",
    "cmd": "trap 'echo saved >>data/log; exit' TERM; echo start >>data/log;"
    "echo log: $(cat data/log).; while :; do sleep 0.1; done",
    "constraints": [["group", "IS", "a"]],
    "container": {"type": "MESOS", "volumes": [VOLUME]},
}
MAIN = {"name": "main", "resources": {"cpus": 0.1, "mem": 32}}
POD = {"id": "/team/pod", "containers": [MAIN | {"exec": {"command": {"shell": "sleep 600"}}}]}


def test_apps_and_volumes_outlast_a_stop_and_each_change(real_marathon, name, recwarn):
    def up(group="a", mem=1024, **keys):
        agent = {"gpus": 0, "resources": f"cpus:2;mem:{mem}", "attributes": "group:a"}
        spec = {"agents": [agent | {"name": group}], "marathon": True} | keys
        return meslab.up(spec, name=name, driver="docker", yes=True)

    def runs_with(log):
        eventually(lambda: [app.state for app in cluster.apps()] == ["running"] * 2, 180)
        eventually(lambda: f"log: {log}.".encode() in b"".join(cluster.logs("store")))

    cluster = up(marathon=False)
    up()
    cluster.deploy([STORE, POD])
    cluster.stop()
    up()
    runs_with("start saved start")
    up(mem=2048)
    runs_with("start saved " * 2 + "start")
    cluster.stop()
    up()
    runs_with("start saved " * 3 + "start")
    tasks = {task.id for task in cluster.tasks("TASK_RUNNING")}
    up(marathon_flags={"task_launch_timeout": "400000"})
    assert {task.id for task in cluster.tasks("TASK_RUNNING")} == tasks
    with pytest.raises(meslab.MeslabError, match="have reserved mem:128 on a-1"):
        up(mem=100)
    up(group="b")
    runs_with("start")
    up(group="b", marathon=False)
    assert (cluster.marathon_url, state(cluster.master_url)["frameworks"]) == (None, [])
    assert cluster.agents[0].reserved == {}
    assert [str(each.message) for each in recwarn if each.category is meslab.MeslabWarning] == []


def test_pods_whose_launch_never_reached_the_agent_are_forgotten_too(real_marathon, name):
    cluster = meslab.up(name=name, driver="docker", agents=1, gpus=0, marathon=True)
    marathon, [agent] = Marathon(cluster.marathon_url), cluster.agents

    def instances():
        found = (each for pod in marathon.pods() for each in pod.get("instances", []))
        return {each["id"]: (each["status"], each["agentId"]) for each in found}

    cluster.node(agent.name).pause()
    for pod_id in "/first", "/second":
        marathon.send("POST", "/v2/pods", POD | {"id": pod_id})
    eventually(lambda: list(instances().values()) == [("PENDING", agent.id)] * 2)
    launched = set(instances())

    forget_tasks_on(marathon, {agent.id})
    assert not launched & set(instances())
