"""The commands that need no cluster."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
import yaml
from typer.testing import CliRunner

import meslab
from meslab.cli.main import app
from meslab.spec.drivers import DRIVERS
from tests.support.cli import meslab_cli, meslab_json, spawn


def test_render_plan_gives_nodes_with_bare_flags_and_starts_nothing(tmp_path):
    env = {"MESLAB_HOME": str(tmp_path / "home")}
    plan = meslab_json("render", "plan", "--agents", 1, "--resources", "cpus:3", env=env)
    assert [sorted(node) for node in plan["nodes"]] == [["flags", "name", "role"]] * 2
    assert plan["nodes"][1]["flags"]["resources"].startswith("cpus:3;")
    assert meslab_json("up", "--dry-run", "--agents", 1, "--resources", "cpus:3", env=env) == plan
    assert list(tmp_path.iterdir()) == []


def test_render_spec_fills_in_defaults_and_is_a_spec_itself():
    text = meslab_cli("render", "spec", "--attributes", "a:b", "--attributes", "c:d").stdout
    group = {"name": "agent", "count": 2, "gpus": 2, "gpu_mode": "counted", "resources": ""}
    extras = {"share": None, "discover": None, "devices": [], "modules": [], "cards": True}
    extras["share_limits"] = False
    assert yaml.safe_load(text) == {
        **{"version": 1, "name": "default", "driver": "embedded", "masters": 1, "marathon": False},
        "agents": [group | {"gpu_devices": [], "attributes": "a:b;c:d", "flags": {}} | extras],
        **{"master_flags": {}, "marathon_flags": {}, "mounts": [], "quick_faults": False},
        "ip_hostnames": False,
        "allowed_hosts": [],
        "auth": False,
        "images": {"base": None, "marathon": None, "spark": None},
    }
    Path("meslab.yaml").write_text(text)
    assert meslab_cli("render", "spec").stdout == text


def test_warnings_leave_stdout_to_json():
    result = meslab_cli("render", "plan", "--json", "--resources", "gpu:4")
    assert json.loads(result.stdout)["nodes"]
    assert result.stderr.count("Warning: 'gpu:4'") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["up", "--resources", "cpus=4"], "'cpus=4'"),
        (["up", "--gpus", 2, "--resources", "gpus:4"], "gpus:4"),
        (["up", "-f", "absent.yaml"], "absent.yaml"),
        (["up", "--driver", "ec2"], "No AWS region"),
        (["up", "--driver", "ssh"], "needs hosts"),
        (["render", "compose", "--driver", "embedded"], "for the docker driver"),
        (["down", "--name", "../.."], "not a valid name"),
        (["down", "--name", "a", "--all"], "contradict"),
        (["prune", "--older-than", "long"], "'long' is not a time"),
        (["run", "--mem", "lots", "true"], "'lots' is not a size"),
        (["run", "--timeout", "soon", "true"], "'soon' is not a time"),
        (["run", "--env", "NOT_SET_ANYWHERE", "true"], "NAME=VALUE"),
    ],
)
def test_bad_input_exits_2_before_anything_starts(arguments, message, tmp_path):
    result = meslab_cli(*arguments, expect=2, env={"MESLAB_HOME": str(tmp_path)})
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir() if path.name != "locks"] == []


def test_users_text_stays_text_in_the_terminal():
    Path("meslab.yaml").write_text('agents: {flags: {frameworks_home: "[red]\\e[2J"}}')
    assert "[red]\\x1b[2J" in meslab_cli("render", "plan").stdout


def test_commands_mean_the_cluster_of_the_file_in_this_folder():
    Path("meslab.yaml").write_text("name: mine")
    assert "no cluster named 'mine'" in meslab_cli("status", expect=1).stderr


def test_debug_gives_the_traceback():
    assert "Traceback" in spawn("status", "--name", "absent", "--debug").communicate()[1]


def test_down_of_nothing_is_no_failure():
    assert meslab_json("down", "--name", "absent") == {"removed": []}


def test_without_an_engine_auto_is_embedded_and_docker_names_the_socket():
    assert meslab_json("render", "spec")["driver"] == "embedded"
    message = meslab_cli("up", "--driver", "docker", expect=1).stderr
    assert "no answer from the Docker engine at unix:///no/engine" in message
    assert meslab_json("ls", "--name", "default") == []
    assert "no cluster named 'typo'" in meslab_cli("ls", "--name", "typo").stderr


def command_paths(command, path=()):
    yield path
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_paths(subcommand, (*path, name))


def help_of(*path):
    result = CliRunner().invoke(app, [*path, "-h"], env={"COLUMNS": "200"})
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("path", list(command_paths(typer.main.get_command(app))), ids=" ".join)
def test_help_shows_no_type_beside_a_switch(path):
    text = help_of(*path)
    assert "Show this message" in text
    assert "bool" not in text.lower()


def test_help_names_every_driver():
    [line] = [line for line in help_of("up").splitlines() if "Where nodes run" in line]
    assert all(name in line for name in DRIVERS)


@pytest.mark.parametrize(
    ("exit_codes", "subjects"),
    [
        ([3], []),
        ([0, 3], ["Task 1"]),
        ([3, 3, 0], ["Tasks 0, 1"]),
        ([3] * 12, ["Tasks 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 and 2 more"]),
    ],
)
def test_run_names_the_tasks_that_failed(exit_codes, subjects, monkeypatch):
    results = [SimpleNamespace(exit_code=code, reason=None) for code in exit_codes]
    cluster = SimpleNamespace(run_many=lambda *arguments, **options: results)
    monkeypatch.setattr("meslab.cli.options.cluster_from", lambda name: cluster)
    result = CliRunner().invoke(app, ["run", "--count", str(len(results)), "false"])
    assert result.exit_code == 3
    assert result.stderr.splitlines() == [
        f"{subject} failed: The command exited with status 3." for subject in subjects
    ]


def test_every_public_name_loads():
    assert [getattr(meslab, name).__name__ for name in meslab.__all__] == meslab.__all__


def test_down_leaves_a_folder_that_is_not_a_cluster(tmp_path):
    Path("clusters/prod").mkdir(parents=True)
    Path("clusters/prod/notes").touch()
    for which in ["--all"], ["--name", "prod"]:
        assert meslab_json("down", *which, env={"MESLAB_HOME": str(tmp_path)}) == {"removed": []}
    assert Path("clusters/prod/notes").exists()


def test_ls_tells_a_newer_format_from_damage(tmp_path):
    newer = json.dumps({"version": 99})
    files = {
        "clusters/a/state.json": newer,
        "clusters/b/state.json": "{",
        "hosts/c/hosts.json": newer,
    }
    for path, text in files.items():
        Path(path).parent.mkdir(parents=True)
        Path(path).write_text(text)
    result = meslab_cli("ls", "--json", env={"MESLAB_HOME": str(tmp_path)})
    states = {row["name"]: row["state"] for row in json.loads(result.stdout)}
    assert states == {"a": "newer", "b": "damaged", "c": "newer"}
    assert "The cluster 'a' was made by a newer meslab. Upgrade meslab." in result.stderr
