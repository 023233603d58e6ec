"""Runs a task's health check and its general check, by the rules of Mesos's src/checks."""

import os
import signal
import socket
import ssl
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import suppress
from http.client import HTTPException

from meslab.base.recordio import Json
from meslab.drivers.embedded.runtime import commands
from meslab.drivers.embedded.runtime.containers import AgentAwayError, RefusedError
from meslab.drivers.embedded.runtime.event_loop import in_thread
from meslab.drivers.embedded.runtime.task_info import check_status

RunCommand = Callable[[Json, float | None], int]
"""Runs a CommandInfo, and returns its exit code or raises TimeoutError."""


def start(
    task: Json, run: RunCommand, report: Callable[[str, Json, bool], None], end: threading.Event
) -> None:
    """Runs the task's checks in threads until `end` is set.

    `report` gets an update's reason, its fields, and whether the task must be killed.
    """

    def watch_health(check: Json) -> None:
        for healthy, fatal in _health(check, _results(check, check.get("command"), run, end)):
            report("REASON_TASK_HEALTH_CHECK_STATUS_UPDATED", {"healthy": healthy}, fatal)

    def watch_changes(check: Json) -> None:
        last: Json = {}
        for result in _results(check, check.get("command", {}).get("command"), run, end):
            if result != last:
                report("REASON_TASK_CHECK_STATUS_UPDATED", check_status(task, result), False)
            last = result

    if "health_check" in task:
        in_thread(watch_health, task["health_check"])
    if "check" in task:
        in_thread(watch_changes, task["check"])


def _health(check: Json, results: Iterator[Json]) -> Iterator[tuple[bool, bool]]:
    """Yields (healthy, must be killed) after each counted failure, and on becoming healthy."""
    grace_ends = time.monotonic() + check.get("grace_period_seconds", 10)
    was_healthy, failures = False, 0
    for result in results:
        answered = 200 <= result.get("status_code", 0) < 400
        if answered or result.get("succeeded") or result.get("exit_code") == 0:
            if failures or not was_healthy:
                yield True, False
            was_healthy, failures = True, 0
        elif was_healthy or time.monotonic() > grace_ends:
            failures += 1
            yield False, failures >= check.get("consecutive_failures", 3)


def _results(
    check: Json, command: Json | None, run: RunCommand, end: threading.Event
) -> Iterator[Json]:
    """Yields the result of each run. As in CheckStatusInfo, an empty result means no answer."""
    pause, timeout = check.get("delay_seconds", 15), check.get("timeout_seconds", 20) or None
    while not end.wait(pause):
        pause = check.get("interval_seconds", 10)
        result: Json = {}
        try:
            if check["type"] == "HTTP":
                result = {"status_code": _get(check["http"], timeout)}
            elif check["type"] == "TCP":
                result = {"succeeded": _connects(check["tcp"], timeout)}
            elif command:
                result = {"exit_code": run(command, timeout)}
        except (AgentAwayError, RefusedError):  # which says nothing about the task
            continue
        except (OSError, ValueError, HTTPException):
            pass
        yield result


def run_as_child(environment: dict[str, str], command: Json, timeout: float | None) -> int:
    program, arguments = commands.program_and_arguments(command)
    with subprocess.Popen(
        arguments,
        executable=program,
        env=environment | commands.variables(command.get("environment")),
        stdin=subprocess.DEVNULL,
        stdout=2,
        start_new_session=True,
    ) as process:
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise TimeoutError from None


def _get(target: Json, timeout: float | None) -> int:
    host = "[::1]" if target.get("protocol") == "IPv6" else "127.0.0.1"
    url = f"{target.get('scheme', 'http')}://{host}:{target['port']}{target.get('path', '')}"
    # Mesos runs `curl -L -k`: it follows redirects, and takes any certificate.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    try:
        with urllib.request.build_opener(*handlers).open(url, timeout=timeout) as response:
            return int(response.status)
    except urllib.error.HTTPError as error:
        return error.code


def _connects(target: Json, timeout: float | None) -> bool:
    host = "::1" if target.get("protocol") == "IPv6" else "127.0.0.1"
    with suppress(ConnectionError), socket.create_connection((host, target["port"]), timeout):
        return True
    return False
