"""meslab.yaml in a parent folder."""

from pathlib import Path

import pexpect
import pytest

import meslab
from tests.support.cli import COMMAND, meslab_cli, meslab_json, spawn


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The file, two folders above the current one, with a state folder of the test's own."""
    (tmp_path / "project/src/deep").mkdir(parents=True)
    (tmp_path / "meslab.yaml").write_text("name: farther")
    (file := tmp_path / "project/meslab.yaml").write_text("name: mine\nagents: 1\n")
    monkeypatch.chdir(tmp_path / "project/src/deep")
    monkeypatch.setenv("MESLAB_HOME", str(tmp_path / "home"))
    return file


def answered(answer, *arguments):
    """Returns what the command printed on a terminal, before and after its question."""
    with pexpect.spawn(COMMAND[0], [*COMMAND[1:], *arguments], timeout=120, encoding="utf-8") as on:
        on.expect_exact("[y/N]")
        question = on.before
        on.sendline(answer)
        on.expect(pexpect.EOF)
    assert on.exitstatus == 0, on.before
    return question, on.before


def test_the_nearest_file_names_the_cluster_unless_something_else_does(project):
    assert "no cluster named 'mine'" in meslab_cli("status", expect=1).stderr
    assert "named 'set'" in meslab_cli("status", expect=1, env={"MESLAB_NAME": "set"}).stderr
    Path("meslab.yaml").write_text("agents: 3")
    assert "named 'default'" in meslab_cli("status", expect=1).stderr


def test_a_broken_file_is_named_and_stops_no_script(project):
    project.write_text("name: [")
    assert str(project) in meslab_cli("status", expect=2).stderr
    assert meslab_json("down") == {"removed": []}
    assert len(meslab_json("up", "--dry-run")["nodes"]) == 3


def test_up_uses_the_file_only_if_the_user_says_so(project):
    script = meslab_cli("up", "--dry-run", "--yes").stderr
    assert f"{project} is not used" in script
    assert "would start master, agent-1, agent-2, on" in script
    question, rest = answered("y", "up", "--dry-run")
    assert (str(project) in question, "would start master, agent-1, on" in rest) == (True, True)
    assert "would start master, agent-1, agent-2, on" in answered("n", "up", "--dry-run")[1]


@pytest.mark.slow
def test_a_default_cluster_comes_first_and_down_asks_about_the_files(
    project, embedded, home, monkeypatch
):
    monkeypatch.setenv("MESLAB_HOME", str(home))  # which has Mesos in its cache
    with meslab.up(project, driver="embedded"):
        with meslab.up(driver="embedded", agents=1):
            assert meslab_json("status")["name"] == "default"
            assert meslab_json("down") == {"removed": ["default"]}
        assert meslab_json("status")["name"] == "mine"
        assert "'default'" not in spawn("doctor").communicate()[0]
        assert "`meslab down --name mine` removes it" in meslab_cli("down").stderr
        assert "Removed" not in answered("n", "down")[1]
        assert "Removed the cluster 'mine'" in answered("y", "down")[1]
