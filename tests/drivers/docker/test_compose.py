"""`render compose`, run by the real `docker compose`."""

import json
import os
import shutil
from pathlib import Path

import urllib3
import yaml

from meslab.drivers.engine.node_image import default_base, node_image_name
from tests.support.cli import meslab_cli, meslab_json
from tests.support.engine import build, client
from tests.support.observe import eventually, state


def agents(url, count):
    def registered():
        try:
            found = [each for each in state(url)["slaves"] if each["active"]]
        except (urllib3.exceptions.HTTPError, ValueError):
            return None
        return len(found) == count and found

    return eventually(registered)


def write(name, gpus):
    shutil.rmtree("out", ignore_errors=True)
    meslab_cli(
        "render", "compose", "--no-marathon", "--name", name, "--gpus", gpus, "--output", "out"
    )


def test_the_file_builds_and_runs_the_same_plan_without_meslab(compose, name):
    base = build("meslab-test/compose", f"FROM {default_base()}\nLABEL fresh=1")
    Path("my $data").mkdir()
    Path("my $data/word").write_text("mounted\n")
    credential = {"principal": "agent", "secret": "$HOME"}
    Path("credentials").write_text(json.dumps({"credentials": [credential]}))
    Path("credentials").chmod(0o600)
    os.chown("credentials", os.getuid() or 1000, -1)  # not root's, which the master is
    spec = {
        "images": {"base": base},
        "mounts": ["my $data:/data"],
        "master_flags": {"credentials": "credentials"},
        "agents": {
            "count": 1,
            "gpu_mode": "virtual",
            "flags": {"frameworks_home": "/${HOME}$x", "http_credentials": [credential]},
        },
    }
    Path("meslab.yaml").write_text(yaml.safe_dump(spec))
    master, agent = meslab_json("render", "plan", "--no-marathon", "--name", name, "--gpus", 1)[
        "nodes"
    ]
    url, agent_url = (f"http://127.0.0.1:{node['flags']['port']}" for node in (master, agent))
    write(name, gpus=1)
    try:
        compose("up", "--detach")
        assert agents(url, 1)[0]["resources"]["gpus"] == 1
        flags = state(agent_url)["flags"]
        for flag in "frameworks_home", "isolation", "resources", "attributes":
            assert flags[flag] == agent["flags"][flag]
        assert compose("exec", "-T", "agent-1", "cat", "/data/word") == "mounted\n"
        secret = compose("exec", "-T", "agent-1", "cat", flags["http_credentials"])
        assert json.loads(secret) == {"credentials": [credential]}
        # An agent whose resources have changed must not stop at "Incompatible agent info".
        compose("stop", "--timeout", "0")
        write(name, gpus=3)
        compose("up", "--detach")
        eventually(lambda: agents(url, 1)[0]["resources"]["gpus"] == 3)
    finally:
        compose("down", "--volumes", "--timeout", "0")
        for image in node_image_name(base), base:
            client().images.remove(image)
