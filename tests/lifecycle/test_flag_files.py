"""The files that flags name, and the mappings that become JSON, up to the plan."""

import json
from pathlib import Path

import pytest
import yaml

from meslab import InputError
from meslab.drivers.engine.compose import compose_file, write_folder
from meslab.lifecycle.compose_plan import plan_for_any_host
from meslab.plan.model import Plan
from meslab.spec.load import load_spec

CREDENTIALS = {"credentials": [{"principal": "no", "secret": "007"}]}


@pytest.fixture(autouse=True)
def _published_images(monkeypatch):
    monkeypatch.delenv("MESLAB_BASE_IMAGE", raising=False)
    monkeypatch.delenv("MESLAB_MARATHON_IMAGE", raising=False)


def plan_of(text, warn=pytest.fail):
    Path("meslab.yaml").write_text(text)
    return plan_for_any_host(load_spec("meslab.yaml", {}, warn), warn)


@pytest.mark.parametrize(
    "typed",
    [
        "[{principal: no, secret: 007}]",
        "{credentials: [{principal: no, secret: 007}]}",
        f"'{json.dumps(CREDENTIALS)}'",
    ],
)
def test_credentials_become_a_file(typed):
    plan = plan_of(f"master_flags:\n  credentials: {typed}")
    assert json.loads(plan.master.secrets[plan.master.flags["credentials"]]) == CREDENTIALS
    assert Plan.from_json(plan.to_json()) == plan


def test_no_secret_is_on_a_command_line_or_in_a_file_that_others_can_read():
    plan = plan_of("""
        marathon_flags: {mesos_authentication_secret: hush}
        agents:
          flags:
            credential: {principal: a, secret: hush}
            http_credentials: [{principal: a, secret: hush}]
            docker_config: {auths: {registry: {auth: hush}}}
            executor_environment_variables: {TOKEN: hush}
    """)
    services = yaml.safe_load(compose_file("lab", plan, "."))["services"]
    assert "hush" not in json.dumps(services)
    assert [len(node.secrets or ()) for node in plan.nodes] == [0, 4, 4, 0, 1]
    assert plan.marathon.secrets == {
        plan.marathon.flags["mesos_authentication_secret_file"]: "hush"
    }
    write_folder("lab", plan, Path("out"))
    assert Path("out/compose.yaml").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("flag", "value", "scheme"),
    [
        ("acls", "{folder}/a b", "file://"),
        ("acls", "a b", "file://"),
        ("cluster", "file://{folder}/a b", "file://"),
        ("credentials", "file://./a b", ""),
        ("whitelist", "{folder}/a b", ""),
    ],
)
def test_a_named_file_is_copied(flag, value, scheme, tmp_path):
    Path("a b").write_text("{}")
    master = plan_of(f"master_flags: {{{flag}: '{value.format(folder=tmp_path)}'}}").master
    [(target, source)] = master.container.files.items()
    assert (master.flags[flag], source) == (scheme + target, str(tmp_path / "a b"))


def test_a_path_object_is_a_path(tmp_path):
    spec = load_spec({"master_flags": {"acls": tmp_path / "acls"}}, {}, pytest.fail)
    assert spec.master_flags == {"acls": str(tmp_path / "acls")}


def test_a_file_in_a_mount_or_in_the_users_own_image_stays_there():
    warnings = []
    plan = plan_of(
        """
        images: {base: mine}
        mounts: .:/conf
        master_flags: {credentials: /baked/in}
        agents: {flags: {credential: /conf/mine}}
        """,
        warnings.append,
    )
    assert (plan.master.flags["credentials"], plan.master.container.files) == ("/baked/in", {})
    assert (plan.agents[0].flags["credential"], plan.agents[0].container.files) == (
        "/conf/mine",
        {},
    )
    assert ["/baked/in, which is not on this machine" in each for each in warnings] == [True]


def test_yamls_booleans_are_respelt_only_where_mesos_wants_one():
    acls = "{permissive: No, register_agents: [{principals: {values: [no]}, agents: {type: ANY}}]}"
    assert json.loads(plan_of(f"master_flags: {{acls: {acls}}}").master.flags["acls"]) == {
        "permissive": "false",
        "register_agents": [{"principals": {"values": ["no"]}, "agents": {"type": "ANY"}}],
    }


def test_what_mesos_would_ignore_in_acls_gets_a_warning():
    warnings = []
    plan_of("master_flags: {acls: {run_task: [{principals: {type: any}}]}}", warnings.append)
    assert "'run_task', which Mesos ignores. Did you mean 'run_tasks'?" in warnings[0]
    assert "the type 'any'" in warnings[1]


@pytest.mark.parametrize(
    ("flags", "content", "message"),
    [
        ("credentials: {alice: pw}", b"", "yaml:1: .*takes a list of {principal: NAME, secret"),
        ("credentials: [{principal: a, secrte: b}]", b"", "takes a list of"),
        ("acls: [a]", b"", "takes a mapping or a file, not a list"),
        ("acls: {permissive: false}", b"", "no rule in its register_agents"),
        (
            "acls: {permissive: no, register_agents: [{principals: {}, agents: {type: ANY}}]}",
            b"",
            "no rule in its register_agents",
        ),
        ("credentials: file", b"", "file is not valid JSON"),
        ("acls: gone", b"", "gone, which does not exist"),
        ("acls: .", b"", "is not a regular file"),
        ("acls: file", b"\xef\xbb\xbf{}", "byte order mark"),
        ("acls: file", b'{\n"a": 1,\n}', r"file is not valid JSON: .* line \d"),
        ("credentials: file", b"[]", "is not a JSON object"),
    ],
)
def test_what_mesos_could_not_use_is_refused(flags, content, message):
    Path("file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        plan_of(f"master_flags: {{{flags}}}")
