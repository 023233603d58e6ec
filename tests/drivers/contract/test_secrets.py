"""The values of --env reach the task, and show nowhere else."""

import json
import secrets
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import urllib3

import meslab
from meslab.testing.report import sections_for
from tests.support.cli import finish, meslab_cli, spawn
from tests.support.engine import small_image

SECRET = f"secret{secrets.token_hex(12)}"
# Base64 spells a text in one of three ways, by its offset.
SPELLINGS = [SECRET.encode(), *(b64encode(SECRET[n : n + 24].encode()) for n in range(3))]
PROVE, PROOF = 'echo "proof${TOKEN#secret}"', SECRET.replace("secret", "proof")
ENDPOINTS = "state", "containers", "tasks", "frameworks", "slaves", "flags", "monitor/statistics"
CALLS = "GET_STATE", "GET_TASKS", "GET_EXECUTORS", "GET_FRAMEWORKS", "GET_CONTAINERS"


@pytest.fixture(scope="module")
def cluster(on_driver):
    with meslab.up({"agents": {"count": 1, "resources": "cpus:8"}}, name="hush", **on_driver) as up:
        yield up


def has_secret(data):
    return any(each in data for each in SPELLINGS)


@contextmanager
def watching_command_lines():
    """Yields all command lines that are seen during the block. The labs show every node's."""
    seen, done = set(), threading.Event()

    def watch():
        while not done.wait(0.005):
            for file in Path("/proc").glob("[0-9]*/cmdline"):
                with suppress(OSError):
                    seen.add(file.read_bytes())

    (thread := threading.Thread(target=watch)).start()
    try:
        yield seen
    finally:
        done.set()
        thread.join()


def published(cluster):
    """Returns all that Mesos and meslab say about the cluster, by its source."""
    said = {}
    for url in cluster.master_url, cluster.agents[0].url:
        for path in ENDPOINTS:
            said[url, path] = urllib3.request("GET", f"{url}/{path}").data
        for call in CALLS:
            said[url, call] = urllib3.request("POST", f"{url}/api/v1", json={"type": call}).data
    for words in (
        *(["logs", node] for node in ("master", "agent-1")),
        *([*each.split(), "--json"] for each in ("status", "jobs --all", "jobs job-1")),
    ):
        said[str(words)] = meslab_cli(*words, "--name", cluster.name).stdout.encode()
    said["report"] = json.dumps(sections_for(cluster, ())).encode()
    sandboxes = "find . /var/lib/meslab -type f -path '*/runs/*' -exec cat {} + 2>/dev/null"
    said["sandboxes"] = cluster.exec("agent-1", sandboxes).stdout.encode(errors="replace")
    return said


@pytest.mark.slow
def test_a_value_is_in_no_command_line_endpoint_log_or_report(cluster, driver):
    kinds = [[], ["-i", "--workdir", "."], ["-t"]]
    if driver != "embedded":
        kinds.append(["--image", small_image("meslab-test/hush:1")])
    options, env = ["--name", cluster.name, "--mem", 128, "--env", "TOKEN"], {"TOKEN": SECRET}
    with watching_command_lines() as lines:
        meslab_cli("run", "--detach", *options, "sh", "-c", f"{PROVE}; exit 3", env=env)
        meslab_cli("wait", "--name", cluster.name, "job-1", expect=3)
        cluster.wait(cluster.retry("job-1").id)
        script = "sh", "-c", f"{PROVE}; sleep 600"
        runs = [spawn("run", *options, *kind, *script, env=env) for kind in kinds]
        try:
            proofs = [run.stdout.readline().strip() for run in runs]
            said = published(cluster)
        finally:
            for run in runs:
                run.terminate()
    for run in runs:
        finish(run, 143)
    proofs += [
        meslab_cli("logs", "--name", cluster.name, f"job-{n}").stdout.strip() for n in (1, 2)
    ]
    assert proofs == [PROOF] * (len(kinds) + 2)
    assert b"sleep\x00600\x00" in lines
    assert [line for line in lines if has_secret(line)] == []
    assert b"meslab-run" in said[cluster.agents[0].url, "GET_STATE"]
    assert PROOF.encode() in said["sandboxes"]
    assert [source for source, data in said.items() if has_secret(data)] == []


def test_run_overwrites_a_value_in_its_own_command_line(cluster):
    given = "--env", f"TOKEN={SECRET}", f"--env=A={SECRET}"
    run = spawn("run", "--name", cluster.name, *given, "sh", "-c", f"{PROVE}; sleep 600")
    proof, line = run.stdout.readline(), Path(f"/proc/{run.pid}/cmdline").read_bytes()
    run.terminate()
    finish(run, 143)
    stars = "*" * len(SECRET)
    assert proof == f"{PROOF}\n"
    assert f"\0--env\0TOKEN={stars}\0--env=A={stars}\0sh\0".encode() in line


def test_the_users_variables_override_all_others_and_decide_what_is_run(cluster):
    Path("no-shebang").write_text("exec /usr/bin/env -0")
    Path("no-shebang").chmod(0o755)
    given = {"PATH": str(Path.cwd()), "HOME": "/h", "USER": "u", "MESLAB_MEM": "m", "B": "\udcff\n"}
    words = [word for each in given.items() for word in ("-e", "=".join(each))]
    run = "run", "--name", cluster.name, "--workdir", ".", *words
    seen = meslab_cli(*run, "no-shebang").stdout.split("\0")
    assert {"=".join(each) for each in given.items()} <= set(seen)
    assert not [each for each in seen if "WRAPPED" in each]
    assert "env: No such file" in meslab_cli(*run, "env", expect=127).stderr
