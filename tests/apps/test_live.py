"""What only a real Marathon can show."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3

import meslab
from tests.apps.test_apps import app, states
from tests.support.cli import meslab_cli, meslab_json, spawn
from tests.support.engine import CHECKOUT, client, container, engine_stopped, small_image
from tests.support.observe import eventually

SERVER = """perl -MIO::Socket::INET -e '
    $server = IO::Socket::INET->new(LocalPort => $ENV{PORT0}, Listen => 9);
    while ($client = $server->accept) {
        1 while <$client> =~ /\\S/;
        print $client "HTTP/1.0 200 OK\\r\\n\\r\\n", `nvidia-smi -L`; close $client }'"""


def test_the_commands_cover_marathon(live):
    name = "--name", live.name
    assert f"Marathon: {live.marathon_url}\n" in meslab_cli("status", *name).stdout
    assert meslab_json("env", *name)["MARATHON_URL"] == live.marathon_url
    assert live.marathon_url in meslab_cli("open", *name, env={"BROWSER": "true"}).stdout
    marathon = meslab_json("verify", *name)["checks"][-1]
    assert (marathon["status"], marathon["detail"]) == ("ok", "Marathon runs an app with a GPU.")
    assert meslab_json("apps", *name) == []


@pytest.mark.parametrize("protocol", ["MESOS_HTTP", "HTTP"])
def test_a_healthy_services_port_is_reached_from_the_host(live, protocol):
    check = {"protocol": protocol, "intervalSeconds": 2, "timeoutSeconds": 1, "delaySeconds": 0}
    Path("app.json").write_text(json.dumps(app("web", SERVER, gpus=1, healthChecks=[check])))
    [url] = meslab_json("deploy", "app.json", "--name", live.name)[0]["urls"]
    assert url in meslab_cli("apps", "--name", live.name).stdout
    assert urllib3.request("GET", url).data.count(b"virtual GPU") == 1


def test_an_apps_image_is_loaded_and_a_rebuilt_one_replaces_its_tasks(live):
    tag = "meslab-test/app"
    definition = app("boxed", "cat /version; nvidia-smi -L; sleep 600", gpus=1)
    for version in "one", "two":
        small_image(tag, f"RUN echo {version} > /version")
        live.deploy(definition | {"container": {"type": "MESOS", "docker": {"image": tag}}})
        assert f"<==\n{version}\nGPU 0".encode() in b"".join(live.logs("boxed"))
    client().images.remove(tag)


def test_logs_follow_an_app_through_a_restart(live):
    live.deploy(app("chatty", "echo first; sleep 600"))
    following = spawn("logs", "chatty", "-f", "--name", live.name)
    assert "first\n" in following.stdout
    live.deploy(app("chatty", "echo second; sleep 600"))
    assert "second\n" in following.stdout
    following.kill()


def test_a_persistent_volume_outlives_its_task_and_goes_with_its_app(live):
    volume = {"containerPath": "data", "mode": "RW", "persistent": {"size": 10}}
    command = "echo line >> data/log; wc -l data/log; sleep 600"
    keeper = app("keeper", command, gpus=2, container={"type": "MESOS", "volumes": [volume]})
    live.deploy(keeper)
    urllib3.request("DELETE", f"{live.marathon_url}/v2/apps/keeper/tasks")
    eventually(lambda: b"2 data/log" in b"".join(live.logs("keeper")), 60)
    live.deploy(keeper | {"env": {"NEW": "version"}})
    assert b"3 data/log" in b"".join(live.logs("keeper"))
    with pytest.raises(meslab.InputError, match="`meslab undeploy` first"):
        live.deploy(keeper | {"mem": 128})
    live.undeploy("keeper")
    results = live.run_many(["sleep", "2"], gpus=2, count=2, timeout=30)
    assert len({result.agent for result in results}) == 2


def test_a_pod_has_a_persistent_volume(live):
    member = {"name": "main", "resources": {"cpus": 0.1, "mem": 32}}
    member["exec"] = {"command": {"shell": "touch data/file && sleep 600"}}
    member["volumeMounts"] = [{"name": "data", "mountPath": "data"}]
    volumes = [{"name": "data", "persistent": {"size": 10}}]
    assert live.deploy({"id": "keeper", "containers": [member], "volumes": volumes})[0].running == 1


def test_the_line_for_a_port_that_no_agent_offers_makes_the_app_run(live, name):
    fixed = app("fixed", SERVER, requirePorts=True, portDefinitions=[{"port": 9961}])
    with pytest.raises(meslab.InputError) as refusal:
        live.deploy(fixed)
    Path("meslab.yaml").write_text(refusal.value.cause.split("`")[1])
    with pytest.warns(meslab.MeslabWarning):  # `live` has the other ports too
        cluster = meslab.up("meslab.yaml", name=name, marathon=True)
    assert cluster.deploy(fixed)[0].urls == ["http://127.0.0.1:9961"]


def test_four_instances_share_a_gpu_and_the_fifth_waits(real_marathon, name):
    example = CHECKOUT / "examples" / "sharing"
    cluster = meslab.up(example / "meslab.yaml", name=name, gpu_mode="virtual", marathon=True)
    cluster.deploy(example / "app.yaml", wait=False)
    assert {task.agent for task in cluster.wait_for_tasks(count=4, timeout=60)} == {"small-1"}
    [small] = meslab.wait_until(cluster.apps, lambda apps: "GPU" in (apps[0].reason or ""))
    assert (small.state, small.running) == ("waiting", 4)


def test_marathon_comes_back_after_losing_zookeeper(live):
    live.deploy(app("steady"))
    keeper = container(live.name, "zookeeper")
    keeper.stop(timeout=0)
    eventually(lambda: container(live.name, "marathon").attrs["RestartCount"], 120)
    assert live.status()["state"] == "degraded"
    keeper.start()
    eventually(lambda: live.status()["state"] == "running", 120)
    assert states(live) == {"/steady": ("running", 1)}


def test_up_restarts_zookeeper_under_a_marathon_that_is_still_failing(real_marathon, name):
    meslab.up(name=name, agents=0)
    container(name, "zookeeper").stop(timeout=0)
    assert meslab.up(name=name, agents=0).status()["state"] == "running"


def test_apps_come_back_after_an_engine_restart(real_marathon, lab, name):
    meslab.up(name=name, agents=1, marathon=True).deploy(app("steady"))
    with engine_stopped():
        pass
    cluster = meslab.up(name=name, agents=1, marathon=True)
    eventually(lambda: cluster.agents[0].used["cpus"] and states(cluster)["/steady"][1])


def test_a_bad_flag_fails_up_with_marathons_words(real_marathon, name):
    Path("meslab.yaml").write_text("agents: 0\nmarathon_flags: {max_apps: many}")
    message = meslab_cli("up", "--name", name, expect=1).stderr
    # The engine may restart Marathon before meslab sees that it has died.
    assert "marathon died as it started" in message or "marathon dies each time" in message
    assert "max_apps" in message


def test_the_fixture_marathon_removes_a_tests_apps(real_marathon):
    Path("test_it.py").write_text(f"""
def test_first(marathon):
    marathon.deploy({app("mine", gpus=1)!r})
    assert marathon.wait_for_app("mine", "running").running == 1

def test_second(marathon, mesos_cluster):
    assert marathon.apps() == []
    assert mesos_cluster.run_many(["true"], gpus=2, count=2, timeout=20)[1].exit_code == 0
""")
    words = "pytest", "--meslab-driver", "docker", "--meslab-strict", "-W", "error::UserWarning"
    done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout
