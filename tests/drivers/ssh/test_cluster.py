"""One cluster on two hosts, seen from those hosts and from a third."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import urllib3

import meslab
from tests.support.cards import OPENABLE
from tests.support.cli import finish, meslab_cli, spawn
from tests.support.engine import build, client, registry
from tests.support.hosts import HOSTS, OUR_ADDRESS, firewall_finding
from tests.support.observe import eventually, processes_mentioning, state
from tests.support.tasks import launched, on_networks

NAME = "On.Hosts"


@pytest.fixture(scope="module")
def cluster(hosts, no_earlier_queues):
    """Somebody else has a container, a volume and a rule on `one`, and they outlive the cluster."""
    one = hosts["one"]
    one.sh(
        "docker run -d --name theirs -v theirs:/v --network host meslab-lab-base"
        " python3 -m http.server 8000; iptables -A INPUT -p tcp --dport 9999 -j DROP"
    )
    before, rules = one.traces(), one.sh("iptables -S")
    hosts["two"].sh("sed -i '1i echo Welcome' ~ada/.bashrc")
    with meslab.up(name=NAME, driver="ssh", hosts=HOSTS, marathon=False) as up:
        yield up
    assert (one.traces(), one.sh("iptables -S"), hosts["two"].traces()) == (before, rules, [])
    assert one.infra.docker("theirs").is_running
    eventually(lambda: not processes_mentioning(f"hosts.tunnels {NAME}"))
    one.sh("docker rm -f theirs; docker volume rm theirs")
    one.sh("iptables -D INPUT -p tcp --dport 9999 -j DROP")


def answers(url):
    try:
        return urllib3.request("GET", url, retries=False, timeout=30).status == 200
    except urllib3.exceptions.HTTPError:
        return False


def test_each_host_runs_its_nodes_on_its_own_network(cluster, hosts):
    status = cluster.status()
    assert status["hosts"] == [
        {"name": "one", "address": "10.99.0.11", "nodes": ["master", "agent-1"]},
        {"name": "two", "address": "10.99.0.12", "nodes": ["agent-2"]},
    ]
    for host, agent in zip(HOSTS, cluster.agents, strict=True):
        infra = hosts[host].infra
        [container] = infra.docker.get_containers(label=f"meslab.node={agent.name}")
        settings = container.inspect()["HostConfig"]
        assert (settings["NetworkMode"], settings["Privileged"]) == ("host", False)
        assert infra.socket(f"tcp://0.0.0.0:{urlsplit(agent.url).port}").is_listening
        assert state(agent.url)["pid"].partition("@")[2].startswith(hosts[host].address)


def test_only_the_clusters_hosts_reach_its_ports_and_other_ports_are_left_alone(cluster, hosts):
    first = cluster.agents[0]
    task_port = int(first.resources["ports"].strip("[]").partition("-")[0])
    server = f"exec python3 -m http.server --bind :: {task_port}"
    run = spawn("run", "--name", NAME, "--gpus", 2, "--count", 2, "sh", "-c", server)
    eventually(lambda: answers(f"http://127.0.0.1:{task_port}"))
    ports = [urlsplit(cluster.master_url).port, urlsplit(first.url).port, task_port]
    one, two, outsider = hosts.values()
    one.sh("ip address replace fd99::11/64 dev eth0 nodad")
    outsider.sh("ip address replace fd99::13/64 dev eth0 nodad")
    redirect = f"PREROUTING -p tcp --dport 80 -j REDIRECT --to-ports {ports[0]}"
    one.iptables(f"-t nat -I {redirect}")
    with one.accepting_all():
        assert [two.reaches(one.address, port) for port in (*ports, 80)] == [True] * 4
        assert [outsider.reaches(one.address, port) for port in (*ports, 80)] == [False] * 4
        assert [outsider.reaches(one.address, port) for port in (22, 8000)] == [True] * 2
        assert [outsider.reaches("fd99::11", port) for port in (22, task_port)] == [True, False]
    one.iptables(f"-t nat -D {redirect}")
    run.terminate()
    finish(run, 143)


def test_a_port_that_the_kernel_picks_is_closed_for_an_agent_and_open_for_others(cluster, hosts):
    """Unlike Mesos's own executor, the lab's listens on no port, so its task stands in."""
    one, two, outsider = hosts.values()
    serve = "python3 -um http.server --bind :: 0"
    run = spawn("run", "--name", NAME, "--gpus", 2, "--count", 2, *serve.split())
    theirs = one.sh(f"timeout 120 {serve} >/tmp/port 2>&1 & until grep port /tmp/port; do :; done")
    run.stdout.readline(), run.stdout.readline()
    listening = one.sh("ss -Hltn sport ge 32768").splitlines()
    other = int(theirs.split()[5])
    ours = {int(line.split()[3].rpartition(":")[2]) for line in listening} - {other}
    one.sh("ip address replace fd99::11/64 dev eth0 nodad")
    outsider.sh("ip address replace fd99::13/64 dev eth0 nodad")
    with one.accepting_all():
        assert {two.reaches(one.address, port) for port in ours} == {True}
        for address in one.address, "fd99::11":
            assert {outsider.reaches(address, port) for port in ours} == {False}
            assert outsider.reaches(address, other)
    run.terminate()
    finish(run, 143)


def test_a_stranger_is_not_forwarded_to_a_bridged_task_as_for_a_mapped_port(cluster, hosts):
    one, two, outsider = hosts.values()
    serve = "echo address=$(hostname -i); exec python3 -m http.server 7000"
    with launched(cluster, cluster.agents[0], on_networks(serve, "mesos-bridge")) as task:
        mapping = f"PREROUTING -p tcp --dport 81 -j DNAT --to {task.says('address')}:7000"
        one.iptables(f"-t nat -I {mapping}")
        with one.accepting_all():
            eventually(lambda: two.reaches(one.address, 81))
            assert not outsider.reaches(one.address, 81)
        one.iptables(f"-t nat -D {mapping}")


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        ("iptables -t mangle -F; iptables -F INPUT", "the rules were removed or changed"),
        ("iptables -t mangle -I INPUT -j ACCEPT", 'the rule "-A INPUT -j ACCEPT" stands ahead'),
    ],
)
def test_doctor_reports_damaged_rules_and_up_restores_them(cluster, hosts, damage, said):
    two, port = hosts["two"], urlsplit(cluster.agents[1].url).port
    two.sh(damage)
    with two.accepting_all():
        status, detail = firewall_finding(NAME)
        assert (status, f"on two {said}" in detail, "one" in detail) == ("fail", True, False)
        assert hosts["outsider"].reaches(two.address, port)
        assert f"firewall on two, where {said}" in meslab_cli("up", "--name", NAME).stderr
        assert not hosts["outsider"].reaches(two.address, port)
        assert firewall_finding(NAME)[0] == "ok"
    two.sh("iptables -t mangle -D INPUT -j ACCEPT; true")
    assert "firewall" not in meslab_cli("up", "--name", NAME).stderr


def test_tasks_on_both_hosts_each_open_their_own_gpu(cluster):
    run = spawn(
        "run", "--name", NAME, "--gpus", 1, "--count", 4, "sh", "-c", f"{OPENABLE} sleep 600"
    )
    opened = sorted(run.stdout.readline().split() for _ in range(4))
    assert opened == [["/dev/nvidia1000"]] * 2 + [["/dev/nvidia1001"]] * 2
    run.terminate()
    finish(run, 143)


def test_tunnels_come_back_without_a_command(cluster, hosts):
    url = f"{cluster.master_url}/health"
    hosts["one"].sh("pkill -KILL -u ada")
    eventually(lambda: answers(url))
    [tunnels] = [
        each for each in processes_mentioning(f"hosts.tunnels {NAME}") if each.name() != "sh"
    ]
    tunnels.kill()
    eventually(lambda: not tunnels.is_running() and answers(url))


def test_a_job_and_its_results_survive_a_dropped_connection(cluster, hosts):
    script = (
        "echo before; until [ -e /tmp/go-on ]; do sleep 0.1; done; echo after | tee result; exit 4"
    )
    run = spawn("run", "--name", NAME, "--workdir", ".", "sh", "-c", script)
    assert run.stdout.readline() == "before\n"
    assert run.stderr.readline().startswith("Sending ")
    with hosts["one"].refusing(OUR_ADDRESS):
        assert "Tasks run on" in run.stderr.readline()
    eventually(lambda: answers(f"{cluster.master_url}/health"))
    for agent in cluster.agents:
        cluster.exec(agent.name, ["touch", "/tmp/go-on"])
    assert finish(run, 4).stdout == Path("result").read_text() == "after\n"
    eventually(lambda: not state(cluster.master_url)["frameworks"])


def test_jobs_start_on_the_masters_host_while_this_machine_is_away(cluster, hosts):
    in_agent = "docker exec $(docker ps -qf name=agent) "
    first = cluster.submit("until [ -e /tmp/away ]; do sleep 0.1; done", gpus=2, count=2)
    job = cluster.submit("touch /tmp/started result", gpus=2, workdir=".")
    try:
        with hosts["one"].refusing(OUR_ADDRESS):
            hosts["two"].sh(in_agent + "touch /tmp/away")
            eventually(lambda: "started" in hosts["two"].sh(in_agent + "ls /tmp"))
        eventually(Path("result").exists)
    finally:
        cluster.kill_jobs([first.id])
    assert cluster.job(job.id).state == "finished"


def test_a_jobs_results_come_back_while_an_earlier_job_with_a_folder_runs(cluster):
    earlier = cluster.submit("sleep 600", workdir=".")
    try:
        cluster.submit("touch result", workdir=".")
        eventually(Path("result").exists)
    finally:
        cluster.kill_jobs([earlier.id])


def test_a_tunnel_process_of_the_release_before_the_queue_is_replaced(cluster, home):
    def folder():
        return Path(json.loads((home / "hosts" / NAME / "tunnels.json").read_text())["folder"])

    ((old := folder()) / "session-0").unlink()
    assert (cluster.run(["true"]).exit_code, folder() != old) == (0, True)


def test_more_commands_at_once_than_sshd_allows_one_connection(cluster):
    meet = 'touch /tmp/met-$0; until [ "$(ls /tmp/met-* | wc -l)" = 12 ]; do sleep 0.2; done'
    with ThreadPoolExecutor(12) as pool:
        results = pool.map(lambda n: cluster.exec("agent-1", ["sh", "-c", meet, str(n)]), range(12))
        assert [result.exit_code for result in results] == [0] * 12


def test_results_come_back_from_every_host_and_only_what_changed(cluster):
    Path("old").mkdir()
    for name in "kept", "edited", "deleted", "old/inside", "odd \n\udcff":
        Path(name).write_text("mine")
    kept = Path("kept").stat()
    script = (
        "echo $MESLAB_TASK_INDEX >own-$MESLAB_TASK_INDEX; hostname >both; printf + >>edited;"
        "rm deleted; mv old new; ln -s kept link; cat odd* >copy; sleep 1; exit 9"
    )
    with pytest.warns(meslab.MeslabWarning, match="both.from-two"):
        results = cluster.run_many(script, count=2, gpus=2, workdir=".")
    assert [result.exit_code for result in results] == [9, 9]
    assert {
        str(path): path.read_text().strip() for path in Path().rglob("*") if path.is_file()
    } == {
        **dict.fromkeys(["kept", "deleted", "old/inside", "new/inside", "link"], "mine"),
        **{"odd \n\udcff": "mine", "copy": "mine", "edited": "mine+", "own-0": "0", "own-1": "1"},
        **{"both": "agent-1.localhost", "both.from-two": "agent-2.localhost"},
    }
    assert Path("kept").stat().st_ctime_ns == kept.st_ctime_ns
    assert "copy-" not in cluster.exec("agent-2", "ls /var/lib/meslab/shared").stdout


def test_results_come_back_after_ctrl_c(cluster):
    script = "echo so far >result; echo ready; sleep 600"
    run = spawn("run", "--name", NAME, "--workdir", ".", "sh", "-c", script)
    run.stdout.readline()
    run.send_signal(signal.SIGINT)
    finish(run, 130)
    assert Path("result").read_text() == "so far\n"


def test_an_image_that_was_built_here_is_uploaded_and_again_when_it_is_rebuilt(
    cluster, hosts, image
):
    for word in "first", "second":
        name = build("meslab-test/built-here", f"FROM {image}\nRUN echo {word} >/word")
        result = cluster.run("cat /word >result", image=name, workdir=".")
        assert (result.exit_code, Path("result").read_text()) == (0, f"{word}\n")
    assert "built-here" not in hosts["one"].sh("docker images")


def test_an_image_that_the_hosts_can_pull_is_not_uploaded(cluster, hosts, image):
    with registry("0.0.0.0") as address:
        port = address.partition(":")[2]
        here = build(f"127.0.0.1:{port}/app:v1", f"FROM {image}\nRUN echo pulled >/word")
        client().images.push(here)
        name = f"{OUR_ADDRESS}:{port}/app:v1"
        result = meslab_cli("run", "--name", NAME, "--image", name, "cat", "/word")
        assert (result.stdout, "Loading" in result.stderr) == ("pulled\n", False)
        assert [f"{host}: Pulling {name}" in result.stderr for host in HOSTS] == [True, True]
        absent = meslab_cli("image", "load", f"{name}0", "--name", NAME, expect=1).stderr
        assert f"On one: Cannot pull the image {name}0" in absent


def test_nodes_come_back_with_their_engine(cluster, hosts):
    ids = [agent.id for agent in cluster.agents]
    hosts["two"].sh("/etc/init.d/docker stop")
    try:
        result = meslab_cli("status", "--name", NAME, "--json")
        assert [agent["state"] for agent in json.loads(result.stdout)["agents"]] == [
            "running",
            "stopped",
        ]
        assert "The Docker engine on two does not answer" in result.stderr
    finally:
        hosts["two"].sh("/etc/init.d/docker start")
    eventually(lambda: cluster.status()["state"] == "running")
    assert cluster.agents[0].id == ids[0]


def test_changed_resources_need_the_users_word_and_then_take_effect(cluster):
    up = ["up", "--name", NAME, "--resources", "cpus:7", "--json"]
    master = state(cluster.master_url)["id"]
    assert "--yes applies the change" in meslab_cli(*up, expect=1).stderr
    agents = json.loads(meslab_cli(*up, "--yes").stdout)["agents"]
    assert [(agent["state"], agent["resources"]["cpus"]) for agent in agents] == [
        ("running", 7)
    ] * 2
    assert state(cluster.master_url)["id"] == master
    taken = meslab_cli(*up, "--yes", "--agents", 2, "--resources", "ports:[7999-8002]", expect=2)
    assert "[8000-8000], which are in use on one" in taken.stderr
    moved = meslab_cli(*up, "--host", "two", "--host", "one", "--yes", expect=1).stderr
    assert "`meslab down" in moved


def test_a_host_is_dropped_and_added_while_the_other_runs_on(cluster, hosts):
    def address_of_agent_2():
        return cluster.exec("agent-1", "getent ahostsv4 agent-2.localhost").stdout.split()[0]

    # The flag replaces agent-1's container with one that has never heard of agent-2.
    spec = {"agents": {"flags": {"gc_delay": "2days"}}}
    meslab.up(spec, name=NAME, hosts=["one"], agents=1, yes=True)
    assert hosts["two"].traces() == []
    containers = hosts["one"].sh("docker ps -q")
    meslab.up(spec, name=NAME, hosts=HOSTS, yes=True)
    assert (hosts["one"].sh("docker ps -q"), address_of_agent_2()) == (containers, "10.99.0.12")
    assert {each.agent for each in cluster.run_many("true", count=2, gpus=2, gang=True)} == {
        "agent-1",
        "agent-2",
    }
    cluster.node("agent-1").stop()
    cluster.node("agent-1").start()
    assert address_of_agent_2() == "10.99.0.12"
