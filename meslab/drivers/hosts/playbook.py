"""Sets up hosts by running ansible/site.yml through ansible-runner."""

import json
import os
import re
import shutil
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import ansible_runner

from meslab.base import home
from meslab.base.errors import DeclinedError, MeslabError
from meslab.base.recordio import Json
from meslab.base.reporter import Reporter
from meslab.drivers.engine.node_image import compose_folder
from meslab.drivers.hosts.login import Login, SshSettings
from meslab.drivers.hosts.pacing import ConnectionLog

_FAILURES = ("runner_on_failed", "runner_on_unreachable")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_LAST_LINES = 8
_NEEDS_RESTART = "Check that the engine may be restarted"


@dataclass(frozen=True)
class _Failure:
    host: str
    task: str
    message: str


def set_up(
    inventory: Path, logins: Sequence[Login], passwords: Mapping[str, str], reporter: Reporter
) -> None:
    """Runs the playbook on the hosts, and asks the user before it restarts a Docker engine.

    The log stays beside the inventory. After a failure it moves to where it outlives the cluster.
    """
    log_file = inventory.with_name("ansible.log")
    connections = {login.name: ConnectionLog(SshSettings(login).hostname) for login in logins}
    with log_file.open("w", encoding="utf-8") as log:

        def play(names: Sequence[str], variables: Json) -> list[_Failure]:
            failures = []
            with reporter.activity(f"Setting up {', '.join(names)} with Ansible.") as show:
                for password in dict.fromkeys(map(passwords.get, names)):  # a run takes only one
                    batch = [name for name in names if passwords.get(name) == password]
                    for name in batch:  # Ansible shares one connection to each host
                        connections[name].take_turn(reporter)
                    listener = _Listener(log, show, reporter.warn)
                    failures += _run_playbook(inventory, batch, variables, password, listener)
            return failures

        failures = play(list(connections), {})
        if failures and all(each.task == _NEEDS_RESTART for each in failures):
            waiting = [each.host for each in failures]
            _ask_to_restart(", ".join(waiting), reporter)
            failures = play(waiting, {"toolkit_may_restart_engine": True})
    if failures:
        kept = home.kept_logs_folder(inventory.parent.name) / log_file.name
        kept.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        log_file.replace(kept)
        raise MeslabError("\n".join(map(_describe, failures)), f"Ansible's whole log is {kept}\n")


def _ask_to_restart(hosts: str, reporter: Reporter) -> None:
    why = f"The Docker engine on {hosts} finds NVIDIA's toolkit only after a restart"
    if not reporter.confirm(f"{why}, which stops everyone's containers there. Restart the engine?"):
        raise DeclinedError(
            f"{why}, and was left running.", "Restart the engine yourself, or pass --yes."
        )


def _describe(failure: _Failure) -> str:
    indented = "\n".join(f"  {line}" for line in failure.message.splitlines())
    return f"Ansible failed on {failure.host}, in the task {failure.task!r}:\n{indented}"


def _run_playbook(
    inventory: Path,
    hosts: Sequence[str],
    variables: Json,
    password: str | None,
    listener: "_Listener",
) -> list[_Failure]:
    cancelled = threading.Event()
    with tempfile.TemporaryDirectory(prefix="meslab-") as scratch:
        thread, runner = ansible_runner.run_async(
            private_data_dir=scratch,
            project_dir=str(_ansible_folder()),
            playbook="site.yml",
            inventory=str(shutil.copy(inventory, scratch)),  # Ansible expands a '$' in a path
            limit=",".join(hosts),
            extravars=variables | {"nodes_patience": 0},  # meslab does the waiting itself
            cmdline="--ask-become-pass" if password else None,
            passwords={r"BECOME password.*:\s*$": password} if password else {},
            envvars=_environment(scratch),
            settings={"pexpect_timeout": 0.1},
            suppress_env_files=True,
            quiet=True,
            event_handler=listener.on_event,
            status_handler=_delete_command_file,
            cancel_callback=cancelled.is_set,
        )
        try:
            while thread.is_alive():
                thread.join(0.1)
        finally:
            cancelled.set()
            thread.join()
    if runner.rc != 0 and not listener.failures:
        return [_Failure("this machine", "Start Ansible", _last_lines("\n".join(listener.output)))]
    return listener.failures


def _ansible_folder() -> Path:
    return compose_folder().with_name("ansible")


def _environment(scratch: str) -> dict[str, str]:
    return {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
        "ANSIBLE_CONFIG": str(_ansible_folder() / "ansible.cfg"),
        "ANSIBLE_HOME": scratch,
        "ANSIBLE_HOST_KEY_CHECKING": "True",  # which the runner would turn off
        # A shared SSH connection that outlived the run would lack the groups that the run added.
        "ANSIBLE_SSH_CONTROL_PATH_DIR": scratch,
        "ANSIBLE_SSH_ARGS": "-oControlMaster=auto -oControlPersist=15s -oServerAliveInterval=15",
        "ANSIBLE_NOCOLOR": "1",
        "LC_ALL": "en_US.UTF-8" if os.uname().sysname == "Darwin" else "C.UTF-8",
    }


def _delete_command_file(status: Json, runner_config: Any) -> None:
    """Deletes the file in which the runner records the environment, which may hold secrets."""
    Path(runner_config.artifact_dir, "command").unlink(missing_ok=True)


class _Listener:
    """Logs Ansible's events. `show` gets each host's task, and `warn` the scripts' warnings."""

    def __init__(
        self, log: TextIO, show: Callable[[str], None], warn: Callable[[str], None]
    ) -> None:
        self._log, self._show, self._warn = log, show, warn
        self.failures: list[_Failure] = []
        self.output: list[str] = []

    def on_event(self, event: Json) -> bool:
        if text := _COLOUR.sub("", event.get("stdout", "")).replace("\r", ""):
            self.output.append(text)
            print(text, file=self._log, flush=True)
        kind, data = event.get("event"), event.get("event_data", {})
        if kind == "runner_on_start" and _is_work(data):
            self._show(f"{data['host']}: {data['task']}")
        elif kind == "runner_on_ok":
            for warning in re.findall(r"^warning: (.*)", data["res"].get("stdout", ""), re.M):
                self._warn(f"on {data['host']}, {warning}")
        elif kind in _FAILURES and not data.get("ignore_errors"):
            self.failures.append(_Failure(data["host"], data["task"], _message(data["res"])))
            print(json.dumps(data["res"], indent=1), file=self._log, flush=True)
        return True


def _is_work(data: Json) -> bool:
    return not re.search("include_|validate_argument_spec|set_fact", data.get("task_action", ""))


def _message(result: Json) -> str:
    if items := [each for each in result.get("results") or [] if isinstance(each, dict)]:
        return "\n".join(_message(each) for each in items if each.get("failed"))
    output = "\n".join(result.get(key) or "" for key in ("stdout", "stderr"))
    output = re.sub(r"(Shared c|C)onnection to \S+ closed\.", "", output).strip()
    return _last_lines(output or str(result.get("msg", "")))


def _last_lines(text: str) -> str:
    return "\n".join([line for line in text.splitlines() if line.strip()][-_LAST_LINES:])
