"""Tasks that have images."""

import shutil
from pathlib import Path

import pytest

import meslab
from tests.support.cli import finish, meslab_cli, meslab_json, spawn
from tests.support.engine import TRUSTED_PORT, build, client, registry, small_image
from tests.support.framework import Framework
from tests.support.recorded import DATA


@pytest.fixture
def tag(docker):
    yield "meslab-test/changing"
    client().images.remove("meslab-test/changing", force=True)


@pytest.mark.every_engine
def test_a_plain_image_gets_its_gpu_and_is_loaded_once(cluster, image):
    run = "run", "--name", cluster.name, "--image", image, "--gpus", 1, "sh", "-c"
    first = meslab_cli(*run, "nvidia-smi -L; [ ! -e /etc/passwd ]")
    assert first.stdout.count("virtual GPU") == 1
    assert f"Loading {image}" in first.stderr
    second = meslab_cli(*run, "echo out; echo err >/dev/stderr; exit 3", expect=3)
    assert (second.stdout, second.stderr) == ("out\n", "err\n")


def test_its_settings_and_deletions_hold_but_not_its_entrypoint(cluster, tag):
    small_image(
        tag,
        "RUN mkdir /app /app/old && echo > /app/gone && echo > /app/old/gone",
        "RUN rm -r /app/gone /app/old && mkdir /app/old && echo > /app/old/new",
        'ENV A=image B=image NVIDIA_VISIBLE_DEVICES=void\nWORKDIR /app\nENTRYPOINT ["/absent"]',
    )
    result = cluster.run("echo $A $B * old/*; nvidia-smi -L", image=tag, gpus=1, env={"B": "mine"})
    assert result.stdout.startswith("image mine old old/new\nGPU 0")


def test_a_rebuilt_tag_runs_new_code_on_every_agent(cluster, tag):
    for version in "1", "2", "1":
        small_image(tag, f"RUN echo {version} > /version")
        results = cluster.run_many("cat /version; sleep 1", image=tag, gpus=2, count=2)
        assert {(each.agent, each.stdout) for each in results} == {
            ("agent-1", f"{version}\n"),
            ("agent-2", f"{version}\n"),
        }


def test_another_framework_runs_a_loaded_image_under_either_spelling(cluster, tag):
    for code in 11, 12:
        small_image(tag, f'CMD ["/bin/sh", "-c", "exit {code}"]')
        assert meslab_json("image", "load", tag, "--name", cluster.name) == {"images": [tag]}
        for name in tag, f"{tag}:latest":
            framework = Framework(cluster)
            image = {"type": "DOCKER", "docker": {"name": name}}
            container = {"type": "MESOS", "mesos": {"image": image}}
            status = framework.run({"shell": False}, container=container)
            framework.scheduler.teardown()
            assert status["message"] == f"Command exited with status {code}"


@pytest.mark.parametrize("store", ["overlay2", "containerd"])
def test_the_oci_archives_of_a_newer_docker(cluster, store):
    archive = DATA / f"images/docker-26-{store}.tar.gz"
    name = f"example/saved:{store}"
    assert meslab_json("image", "load", archive, "--name", cluster.name) == {"images": [name]}
    # The image has no program, so it borrows the node's shell.
    cluster.run("cp /bin/sh $(ldd /bin/sh | grep -o '/[^ ]* ') .", workdir=".")
    shell = f"./{next(Path().glob('ld-*'))}", "--library-path", ".", "./sh", "-c"
    script = "read a < /data/kept; read b < /data/replaced; echo $a $b $GREETING"
    result = cluster.run([*shell, script], image=name, workdir=".")
    assert result.stdout == "lower upper hello\n", result


def test_a_file_that_is_no_archive_is_refused(cluster):
    Path("notes.tar").write_text("notes")
    shutil.make_archive("other", "tar", base_dir="notes.tar")
    for file, message in ("notes.tar", "Cannot load"), ("other.tar", "`docker save`"):
        with pytest.raises(meslab.MeslabError, match=message):
            cluster.load_image(Path(file))


def test_two_runs_may_load_one_image_at_once(cluster, tag):
    small_image(tag, "RUN echo both > /word")
    runs = [spawn("run", "--name", cluster.name, "--image", tag, "cat", "/word") for _ in "12"]
    assert [finish(run).stdout for run in runs] == ["both\n"] * 2


def test_a_missing_image_is_pulled(lab, cluster, image):
    with registry("127.0.0.1", TRUSTED_PORT) as address:
        name = build(f"{address}/team/app:v1", f"FROM {image}\nRUN echo pulled > /word")
        client().images.push(name)
        client().images.remove(name)
        result = meslab_cli("run", "--name", cluster.name, "--image", name, "cat", "/word")
        assert (result.stdout, f"Pulling {name}" in result.stderr) == ("pulled\n", True)
        absent = meslab_cli("image", "load", f"{name}0", "--name", cluster.name, expect=1)
        assert f"Cannot pull the image {name}0" in absent.stderr
