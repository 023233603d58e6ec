"""The user's folders in tasks."""

import os
from pathlib import Path

import pexpect
import pytest

import meslab
from tests.support.cards import OPENABLE
from tests.support.cli import COMMAND, finish, meslab_cli, spawn
from tests.support.engine import container, made_for
from tests.support.observe import eventually


@pytest.fixture
def user(monkeypatch):
    """The tests' own user, unless that is root, whose files would prove nothing."""
    if os.getuid() == 0:
        os.chown(".", 1234, 1234)
        monkeypatch.setattr(os, "getuid", lambda: 1234)
    return os.getuid()


@pytest.mark.parametrize("with_image", [False, True])
def test_the_workdir_is_at_its_own_path_and_what_is_written_is_the_users(
    cluster, image, user, with_image
):
    script = 'mkdir out; echo > out/file; echo > "$HOME/file"; echo e >/dev/stderr; pwd -P'
    result = cluster.run(["sh", "-ec", script], workdir=".", image=image if with_image else None)
    assert (result.stdout, result.stderr) == (f"{Path.cwd()}\n", "e\n")
    assert Path("out/file").stat().st_uid == user


def test_no_other_task_sees_it_and_nothing_stays_after_kill_9(cluster):
    run = spawn("run", "--name", cluster.name, "--workdir", ".", "sh", "-c", ": > mine; sleep 600")
    eventually(Path("mine").exists)
    for agent in "agent-1", "agent-2":
        assert cluster.exec(agent, ["ls", Path("mine").resolve()]).exit_code != 0
    assert any("-folder-" in name for name in made_for(cluster.name))
    run.kill()
    finish(run, -9)
    eventually(lambda: not any("-folder-" in name for name in made_for(cluster.name)))


def test_detached_jobs_share_one_helper_which_goes_after_the_last(cluster, image, user):
    def helpers():
        return [name for name in made_for(cluster.name) if "-folder-" in name]

    script = "until [ -e /data/go ]; do sleep 0.05; done; id -u"
    jobs = [cluster.submit(script, mounts=[".:/data:ro"], image=image) for _ in range(2)]
    assert len(helpers()) == 1
    Path("go").touch()
    outputs = [b"".join(cluster.logs(job.id, follow=True)) for job in jobs]
    assert outputs == [b"%d\n" % user] * 2
    eventually(lambda: not helpers())


def test_a_terminal_in_an_image_has_the_workdir_and_one_gpu(cluster, image):
    script = f"[ -t 0 ] && read -r word && echo $word >typed; {OPENABLE}"
    options = "--name", cluster.name, "-it", "--gpus", "1", "--image", image, "--workdir", "."
    words = [*COMMAND[1:], "run", *options, "sh", "-c", f"echo ready; {script}"]
    with pexpect.spawn(COMMAND[0], words, timeout=60) as run:
        run.expect("ready")
        assert run.before == b""
        run.sendline("hello")
        assert run.read().count(b"/dev/nvidia") == 1
    assert Path("typed").read_text() == "hello\n"


def test_a_workdir_that_would_hide_the_node_is_refused(cluster):
    with pytest.raises(meslab.InputError, match="hide"):
        cluster.run(["true"], workdir="/usr")


@pytest.mark.parametrize("with_image", [False, True])
def test_mounts_are_in_every_task_of_run(docker, name, image, user, with_image):
    for folder in "lab/my $data", "lab/out":
        Path(folder).mkdir(parents=True)
        os.chown(folder, user, -1)
    Path("lab/my $data/input").write_text("read\n")
    Path("lab/meslab.yaml").write_text("agents: 1\nmounts: ['my $data:/data:ro', ./out]")
    cluster = meslab.up("lab/meslab.yaml", marathon=False, name=name)
    script = f"cat /data/input > '{Path.cwd()}/lab/out/copy'; echo > /data/input"
    result = cluster.run(script, image=image if with_image else None)
    assert "Read-only" in result.stderr
    assert Path("lab/out/copy").read_text() == "read\n"
    assert Path("lab/out/copy").stat().st_uid == user


def test_a_mount_that_does_not_exist_is_refused_before_anything_starts(docker, name):
    Path("meslab.yaml").write_text("mounts: [absent:/data]")
    assert (
        "absent does not exist"
        in meslab_cli("up", "--no-marathon", "--name", name, expect=2).stderr
    )
    assert made_for(name) == []


def test_a_folder_is_shared_though_the_first_agents_container_is_gone(start):
    cluster = start(agents=2)
    container(cluster.name, "agent-1").remove(force=True)
    Path("note").write_text("here")
    assert cluster.run(["cat", "note"], workdir=".").stdout == "here"
