"""What is not used costs nothing."""

import re

from tests.support.cli import meslab_cli

UNUSED = {"ansible_runner", "boto3", "docker", "paramiko", "requests", "rich.console"}
ONLY_FOR_UP = {"meslab.spec.model", "meslab.spec.section", "pydantic", "yaml"}


def test_commands_on_the_embedded_driver_load_only_what_they_use(embedded, name):
    for command in ["up", "--driver", "embedded"], ["run", "--gpus", "1", "true"], ["status"]:
        words = command[0], "--name", name, *command[1:]
        log = meslab_cli(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        loaded = set(re.findall(r"^import time:.*\| +([\w.]+)$", log, re.MULTILINE))
        unused = UNUSED if command[0] == "up" else UNUSED | ONLY_FOR_UP
        assert ("typer" in loaded, loaded & unused) == (True, set())
