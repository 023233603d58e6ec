"""The key `auth`, up to the plan."""

import ast
import json
from pathlib import Path

import pytest
import yaml

import meslab
from meslab import InputError
from meslab.drivers.engine.compose import compose_file
from meslab.lifecycle import auth
from meslab.lifecycle.compose_plan import plan_for_any_host
from meslab.plan.auth import without_secrets
from meslab.plan.model import Plan
from meslab.spec.difference import differences
from meslab.spec.load import load_spec

MINE = {"principal": "mine", "secret": "hush"}


def spec_of(data, **options):
    return load_spec(data, options, pytest.fail)


def plan_of(data):
    return plan_for_any_host(spec_of(data), pytest.fail)


def test_no_command_line_and_no_shown_plan_has_a_secret():
    plan = plan_of({"auth": [MINE], "masters": 3})
    secret, shown = plan.login.secret, json.dumps(without_secrets(plan).to_json())
    for text in shown, str([node.arguments for node in plan.nodes]), repr(plan.login):
        assert secret not in text
        assert "hush" not in text
    assert Plan.from_json(plan.to_json()) == plan
    assert plan_of({"auth": True}).login.secret != secret


def test_every_node_that_could_make_a_znode_logs_in_to_zookeeper():
    plan = plan_of({"auth": True, "masters": 3})
    address = "{}:{}".format(*next(n for n in plan.nodes if n.role == "zookeeper").address)
    url, marathon = f"zk://meslab:{plan.login.secret}@{address}", plan.marathon.container
    for node, flag in (plan.master, "zk"), (plan.agents[0], "master"):
        assert node.secrets[node.flags[flag].removeprefix("file://")] == f"{url}/mesos"
    assert marathon.environment["MARATHON_MASTER"] == f"{url}/mesos"
    assert (marathon.environment["MARATHON_ZK"], marathon.user) == (f"{url}/marathon", "0")
    assert plan.leader_address == f"zk://{address}/mesos"
    services = yaml.safe_load(compose_file("lab", plan, "."))["services"]
    assert all("zookeeper" in services[name]["depends_on"] for name in ("agent-1", "marathon"))


@pytest.mark.parametrize("principal", ["marathon", "other", "mine"])
def test_the_master_knows_marathons_login(principal):
    plan = plan_of(
        {"auth": [MINE], "marathon_flags": {"mesos_authentication_principal": principal}}
    )
    secret = plan.marathon.secrets[plan.marathon.flags["mesos_authentication_secret_file"]]
    known = json.loads(plan.master.secrets[plan.master.flags["credentials"]])["credentials"]
    assert {"principal": principal, "secret": secret} in known
    assert MINE in known


def test_the_option_keeps_the_files_principals_and_a_change_shows_no_secret():
    listed = spec_of({"auth": [MINE]}, auth=True)
    assert listed.to_dict()["auth"] == [MINE]
    other = spec_of({"auth": [MINE | {"secret": "new"}]})
    assert differences(listed, other) == ["auth[0].secret differs"]
    assert [spec_of({"auth": each}).auth for each in ([], "Yes", "off")] == [True, True, False]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"auth": "hush"}, "give true, false, or a list"),
        ({"auth": [{"principal": "a", "password": "hush"}]}, "give true, false, or a list"),
        ({"auth": [MINE | {"secret": "hush:"}]}, "without ':'"),
        ({"auth": [MINE | {"principal": "meslab"}]}, "is meslab's own"),
        ({"auth": [MINE, MINE]}, "listed twice"),
        ({"auth": True, "master_flags": {"credentials": [MINE]}}, "under `auth` instead"),
        ({"auth": True, "master_flags": {"authenticate_agents": False}}, "conflicts with `auth`"),
        ({"master_flags": {"authenticate_http_frameworks": True}}, "lock meslab out.*`auth`"),
        ({"master_flags": {"authenticate_http": True}}, "lock meslab out.*`auth`"),
        ({"marathon_flags": {"http_credentials": "a:b"}}, "lock meslab out.*`auth`"),
        ({"agents": {"flags": {"authenticate_http_readonly": 1}}}, "lock meslab out.*`auth`"),
        ({"master_flags": {"authenticate_agents": True}}, "lock out agent-1.*`auth`"),
        ({"master_flags": {"authenticate_frameworks": True}}, "lock out marathon.*`auth`"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(InputError, match=f"(?s){message}") as caught:
        plan_of(data)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ann:x:4321:4321::/home/ann:/bin/bash", True),
        ("app:x:4321:4321::/srv:/usr/sbin/nologin", False),
        ("postgres:x:105:105::/var/lib/postgresql:/bin/bash", False),
    ],
)
def test_other_login_users(line, expected, monkeypatch):
    Path("passwd").write_text(f"root:x:0:0::/root:/bin/sh\n{line}\n")
    monkeypatch.setattr(auth, "_PASSWD", Path("passwd"))
    monkeypatch.setattr(auth, "_SESSIONS", Path("none"))
    assert auth.has_other_login_users() is expected


def test_every_client_is_told_which_login_to_use():
    calls = [
        (path.name, call)
        for path in Path(meslab.__file__).parent.rglob("*.py")
        for call in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") in ("Endpoint", "Marathon")
    ]
    assert calls
    assert [name for name, call in calls if "login" not in {k.arg for k in call.keywords}] == []


def test_a_changed_credential_is_not_shown():
    old, new = (
        spec_of({"master_flags": {"credentials": [MINE | {"secret": each}]}})
        for each in ("old-secret", "new-secret")
    )
    assert differences(old, new) == ["master_flags.credentials differs"]


def test_a_switch_that_is_also_given_by_hand_stays_as_the_daemon_expects():
    plan = plan_of({"auth": True, "agents": {"flags": {"authenticate_http_readwrite": 1}}})
    assert plan.agents[0].flags["authenticate_http_readwrite"] == "true"
