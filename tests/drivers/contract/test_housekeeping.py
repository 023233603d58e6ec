"""`prune`, `image ls`, `image rm` and `ssh`."""

import re

import pytest

import meslab
from tests.support.cli import meslab_cli, meslab_json
from tests.support.engine import build, client
from tests.support.framework import Framework
from tests.support.observe import eventually, state
from tests.support.tasks import in_docker, launched, scalar

MEGABYTE = 1 << 20
ALL_GPUS = {"gpus": 2, "cpus": 0.1, "mem": 128}


@pytest.fixture(scope="module")
def cluster(on_driver):
    group = {"count": 1, "resources": "cpus:4;mem:2048;gpus:2;disk(keep):64;disk:1024"}
    on_one = on_driver | ({"hosts": on_driver["hosts"][:1]} if "hosts" in on_driver else {})
    with meslab.up({"agents": group}, name="housekeeping", **on_one) as up:
        yield up


@pytest.fixture
def name(cluster):
    return "--name", cluster.name


def on_agent(cluster, script):
    """Runs a script in the agent's folder, and returns the words that it prints."""
    done = cluster.exec("agent-1", f"cd /var/lib/meslab/agent-1 2>/dev/null; {script}")
    assert done.exit_code == 0, done.stderr
    return done.stdout.split()


def marks(cluster):
    return sorted(on_agent(cluster, "find work -name 'mark-*' -printf '%f\\n'"))


def await_idle(cluster):
    eventually(lambda: not any(f["executors"] for f in state(cluster.agents[0].url)["frameworks"]))


def test_prune_shows_sizes_asks_and_keeps_what_unfinished_jobs_need(cluster, name):
    fill = f"mkdir ro; head -c {MEGABYTE} /dev/urandom | tee ro/mark-old; chmod 500 ro"
    named = cluster.wait(cluster.submit("echo kept").id)
    running = cluster.submit("touch mark-running; echo so far; sleep 600", **ALL_GPUS)
    waiting = cluster.submit("echo late", gpus=2, after=named.id)
    old = cluster.submit(fill, priority=1)
    assert cluster.wait(old.id).exit_code == 0
    eventually(lambda: "mark-running" in marks(cluster))
    eventually(lambda: cluster.prune(dry_run=True)["sandboxes"]["size"] > MEGABYTE)
    assert cluster.prune(older_than=3600)["size"] == 0

    refused = meslab_cli("prune", *name, expect=1)
    assert re.search(r"ended jobs, with their output +1 +1\.\d MB", refused.stdout)
    assert ("--yes frees" in refused.stderr, marks(cluster)) == (True, ["mark-old", "mark-running"])

    report = meslab_json("prune", *name, "--yes")
    assert (report["jobs"]["count"], report["size"] // MEGABYTE) == (1, 3)  # file, stdout, copy
    assert marks(cluster) == ["mark-running"]
    assert [job.id for job in cluster.jobs()] == [named.id, running.id, waiting.id]
    assert b"".join(cluster.logs(running.id)) == b"so far\n"
    assert b"".join(cluster.logs(named.id)) == b"kept\n"
    cluster.kill_job(running.id)
    assert cluster.wait(waiting.id).exit_code == 0
    assert cluster.wait(cluster.submit("true").id).id == "job-5"


@pytest.mark.not_on_hosts
def test_a_persistent_volume_outlasts_its_sandbox_and_the_agent_recovers(cluster):
    framework = Framework(cluster, "GPU_RESOURCES", role="keep")
    volume = scalar("disk", 32) | {"role": "keep"}
    mount = {"container_path": "data", "mode": "RW"}
    volume["disk"] = {"persistence": {"id": "kept"}, "volume": mount}

    def launch(task):
        task["resources"] = [*task["resources"], volume]
        task["command"] = {"value": "touch mark-sandbox data/mark-volume"}
        return {"type": "LAUNCH", "launch": {"task_infos": [task]}}

    framework.accept(launch, before=[{"type": "CREATE", "create": {"volumes": [volume]}}])
    assert framework.ending()["state"] == "TASK_FINISHED"
    framework.scheduler.teardown()
    await_idle(cluster)
    assert "mark-sandbox" in marks(cluster)
    cluster.prune()
    assert (marks(cluster), cluster.prune()["sandboxes"]["count"]) == (["mark-volume"], 0)
    cluster.node("agent-1").restart()
    assert cluster.run(["true"]).exit_code == 0


def test_images_are_listed_and_only_unneeded_ones_are_removed(cluster, name, driver, request):
    if driver == "embedded":
        assert cluster.images() == []
        assert "has no image 'app'" in meslab_cli("image", "rm", "app", *name, expect=2).stderr
        return
    base = request.getfixturevalue("image")
    for word in "first", "second":
        app = build("meslab-test/rebuilt", f"FROM {base}\nRUN echo {word} >/word")
        assert cluster.run(["cat", "/word"], image=app).stdout == f"{word}\n"
    blocker = cluster.submit("sleep 600", **ALL_GPUS)
    waiting = cluster.submit("echo ran", gpus=2, image=base)
    listed = meslab_json("image", "ls", *name)
    assert {each["name"]: each["used_by"] for each in listed} == {
        f"{app}:latest": [],
        base: [waiting.id],
    }
    assert all(each["size"] > MEGABYTE for each in listed)
    assert f"needed by {waiting.id}" in meslab_cli("image", "rm", app, base, *name, expect=1).stderr

    def unpacked_words():
        return sorted(on_agent(cluster, "find images/layers -name word -exec cat {} +"))

    assert unpacked_words() == ["first", "second"]
    eventually(lambda: cluster.prune(dry_run=True)["layers"]["count"] == 2)
    assert cluster.prune()["images"]["names"] == []
    assert (unpacked_words(), len(cluster.images())) == (["second"], 2)
    assert cluster.prune(all=True)["images"]["names"] == [f"{app}:latest"]
    assert (unpacked_words(), [each["name"] for each in cluster.images()]) == ([], [base])
    assert on_agent(cluster, "find ../shared/images -name 'rebuilt*'") == []
    cluster.kill_job(blocker.id)
    assert cluster.wait(waiting.id).exit_code == 0
    assert cluster.run(["cat", "/word"], image=app).stdout == "second\n"  # from the user's engine


def engine_tags():
    tags = (tag for each in client().images.list() for tag in each.tags)
    return {tag.removeprefix("docker.io/library/") for tag in tags}  # which Podman adds


@pytest.mark.docker
@pytest.mark.every_engine
def test_image_rm_respects_a_docker_task_and_clears_the_agents_engine(docker, image):
    with meslab.up(name="image-rm", driver="docker", agents=1, marathon=False) as cluster:
        cluster.load_image(image)
        with launched(cluster, cluster.agents[0], in_docker(image, "echo up=1; sleep 600")) as task:
            task.says("up")
            with pytest.raises(meslab.MeslabError, match="needed by probe"):
                cluster.remove_images(image)
        eventually(lambda: cluster.images()[0]["used_by"] == [])
        assert cluster.remove_images(image) == [image]
        assert on_agent(cluster, "docker images --quiet") == cluster.images() == []

        old = build("meslab-node:" + "0" * 16, f"FROM {image}\nRUN echo old >/old")
        used = build("meslab-node:" + "1" * 16, f"FROM {image}\nRUN echo used >/used")
        user = client().containers.create(used, "ls")
        try:
            names = cluster.prune(dry_run=True)["node_images"]["names"]
            assert (old in names, used in names) == (True, False)
            before = engine_tags()
            freed = cluster.prune()["node_images"]["names"]
            assert engine_tags() >= before - {*freed}
            assert old in before - engine_tags()
        finally:
            user.remove()
            client().images.remove(used)


def test_ssh_reaches_the_nodes_host(cluster, name, driver):
    if driver != "ssh":
        assert "`meslab exec agent-1" in meslab_cli("ssh", "agent-1", *name, expect=2).stderr
        return
    done = meslab_cli("ssh", "agent-1", *name, "--", "printf", "%s|", "a $b", "-c")
    assert done.stdout == "a $b|-c|"
    assert meslab_cli("ssh", "one", *name, "--", "whoami; exit 7", expect=7).stdout == "ada\n"
    assert "10.99.0.11 22" in cluster.ssh("master", "echo $SSH_CONNECTION").stdout
