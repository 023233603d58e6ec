"""The GPU mode nvidia on the embedded driver, as ordinary users, over real device nodes."""

import json
from types import SimpleNamespace

import pytest

from meslab.drivers.embedded.runtime import landlock
from tests.support.cards import CARDS
from tests.support.cli import finish
from tests.support.engine import unavailable
from tests.support.framework import RESOURCES, Framework, seconds
from tests.support.observe import eventually
from tests.support.tasks import scalar
from tests.support.workstation import workstation

DEVICES = [f"/dev/nvidia{card['minor']}" for card in CARDS]
# A device without a driver fails with another error, once the fence has let the task through.
OPENS = """
for device in /dev/nvidia[0-9]*; do
  case $( (: < $device) 2>&1) in *"Permission denied"*) ;; *) printf '%s ' $device ;; esac
done; echo
"""


@pytest.fixture(scope="module")
def users(embedded):
    if not landlock.is_available():
        unavailable("this kernel lacks Landlock")
    with workstation() as made:
        yield made


@pytest.fixture(scope="module")
def user(users):
    """The owner of a cluster whose one agent has the first three cards."""
    output = users[0].meslab("up", "--gpu-mode", "nvidia", "--gpus", 3).stderr
    assert "meslab fences the cards itself, with Landlock" in output
    return users[0]


@pytest.fixture
def framework(user):
    url = user.json("status")["master_url"]
    plain = SimpleNamespace(plan=SimpleNamespace(login=None))
    framework = Framework(SimpleNamespace(master_url=url, _record=plain), "GPU_RESOURCES")
    yield framework
    framework.scheduler.teardown()


def with_gpus(count, script, **fields):
    resources = [*RESOURCES, *[scalar("gpus", count)] * bool(count)]
    return {"command": {"value": script}, "resources": resources, **fields}


def opened(path):
    return set(eventually(lambda: path.exists() and "\n" in (t := path.read_text()) and t).split())


def test_status_names_the_fence_and_verify_proves_it(user):
    [agent] = user.json("status")["agents"]
    assert (agent["fenced"], agent["fenced_by"], agent["cards"]) == (True, "meslab", 3)
    assert "nvidia (fenced by meslab, not by Mesos)" in user.meslab("status").stdout
    checks = {each["id"]: each["status"] for each in user.json("verify")["checks"]}
    assert [checks[id] for id in ("gpu-fencing", "no-gpu-task", "queueing", "cuda")] == ["ok"] * 4


def test_a_job_and_another_frameworks_task_never_get_the_same_card(user, framework):
    report, framework.refuse_seconds = user.home / "foreign", 600
    framework.launch(**with_gpus(2, f"({OPENS}) > {report}; exec sleep 600"))
    theirs = opened(report)
    run = user.spawn("run", "--gpus", 1, "sh", "-c", f"{OPENS} exec sleep 600")
    [ours] = run.stdout.readline().split()
    assert len(theirs) == 2
    assert {ours, *theirs} == set(DEVICES[:3])
    holders = {row["card"]: row["holder"]["framework"] for row in user.json("top")["gpus"]}
    assert holders == dict.fromkeys(theirs, "test") | {ours: "meslab-run"}
    run.terminate()
    finish(run, 143)


def test_one_worker_runs_tasks_behind_different_fences(user):
    for gpus in 0, 3, 1:
        output = user.meslab("run", "--gpus", gpus, "sh", "-c", OPENS).stdout
        assert set(output.split()) == set(DEVICES[:gpus])
    job = user.meslab("run", "--detach", "--gpus", 2, "true").stdout.strip()
    user.meslab("wait", job)
    assert user.json("jobs", job)["tasks"][0]["cards"] == DEVICES[:2]


def test_the_fence_leaves_all_else_open(user):
    script = f"""set -e
    mkdir a b; echo x > a/file; python3 -c 'import os; os.rename("a/file", "b/file")'; ln b/file a
    echo x > /dev/shm/fence-$$; rm /dev/shm/fence-$$; echo x > /dev/null; echo x > /dev/stderr
    python3 -c 'import pty; pty.openpty()'; (: < /dev/nvidiactl) 2>&1 | grep -vq denied
    ln -s {DEVICES[3]} link; (: < link) 2>&1 | grep -q denied
    """
    user.meslab("run", "--gpus", 1, "sh", "-c", script)


def test_a_groups_tasks_get_a_card_each_and_a_custom_executor_its_agents(user, framework):
    tasks = {
        name: with_gpus(gpus, f"({OPENS}) > {user.home / name}; exec sleep 600")
        for name, gpus in {"one": 1, "two": 2, "none": 0}.items()
    }
    framework.launch_group(**tasks)
    one, two, none = (opened(user.home / name) for name in tasks)
    assert (len(one), one | two, len(two), none) == (1, set(DEVICES[:3]), 2, set())
    command = {"value": f"({OPENS}) > {user.home / 'custom'}"}
    framework.launch(executor={"executor_id": {"value": "custom"}, "command": command})
    assert opened(user.home / "custom") == set(DEVICES[:3])


def test_a_task_waits_for_the_cards_of_a_removed_frameworks_task(user, framework):
    log = user.home / "order"
    script = f"trap 'sleep 2; echo old >> {log}; exit' TERM; echo > {log}; sleep 600 & wait"
    framework.launch(**with_gpus(3, script, kill_policy={"grace_period": seconds(60)}))
    opened(log)
    job = user.meslab("run", "--detach", "--gpus", 3, "sh", "-c", f"echo new >> {log}").stdout
    framework.scheduler.teardown()
    user.meslab("wait", job.strip())
    assert log.read_text().split() == ["old", "new"]


@pytest.mark.slow
def test_another_user_gets_the_free_card_or_hears_who_has_the_rest(user, users):
    other, holders = users[1], "The cluster 'default' of the user nobody holds the cards 0, 1, 2."
    refusal = other.meslab("up", "--gpu-mode", "nvidia", "--gpus", 2, expect=2).stderr
    assert f"the host has 1 free. {holders}" in " ".join(refusal.split())
    (other.home / "shared.yaml").write_text(json.dumps({"agents": {"share": 2}}))
    output = other.meslab("up", "--gpu-mode", "nvidia", "--file", "shared.yaml").stderr
    assert f"this cluster takes only free cards. {holders}" in " ".join(output.split())
    assert other.meslab("run", "sh", "-c", OPENS).stdout.split() == DEVICES[3:]
    assert "fail" not in [each["status"] for each in other.json("verify")["checks"]]
