"""The real command, in a process of its own."""

import json
import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "meslab"]
TEXT = {"encoding": "utf-8", "errors": "surrogateescape"}


def spawn(*arguments, env=None):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        **TEXT,
    )


def finish(process, expect=0):
    try:
        stdout, stderr = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == expect, stdout + stderr
    assert "Traceback" not in stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def meslab_cli(*arguments, expect=0, env=None):
    return finish(spawn(*arguments, env=env), expect)


def meslab_json(*arguments, env=None):
    return json.loads(meslab_cli(*arguments, "--json", env=env).stdout)
