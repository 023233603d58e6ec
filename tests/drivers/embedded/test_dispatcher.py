"""The executor that runs many tasks, under the real agent."""

import json
from base64 import b64encode

import psutil

from meslab.base.recordio import NO_OUTPUT
from meslab.drivers.embedded import programs
from tests.support.framework import seconds
from tests.support.observe import eventually, is_alive, pid_in

SMALL = [{"name": "cpus", "type": "SCALAR", "scalar": {"value": 0.01}}]


def dispatched(name, script, **fields):
    """Returns the fields of a TaskInfo for the dispatcher."""
    words = programs.command("dispatcher")
    command = {"shell": False, "value": words[0], "arguments": words}
    return {
        "task_id": {"value": name},
        "resources": SMALL,
        "executor": {"executor_id": {"value": "dispatcher"}, "command": command},
        "data": b64encode(json.dumps({"value": script}).encode()).decode(),
    } | fields


def launch(framework, *tasks):
    def operation(common):
        return {"type": "LAUNCH", "launch": {"task_infos": [common | task for task in tasks]}}

    framework.scheduler.call("REVIVE")
    framework.accept(operation)


def endings(framework, count):
    statuses = [framework.ending() for _ in range(count)]
    return {status["task_id"]["value"]: status for status in statuses}


def pid_of(framework, task):
    return pid_in(eventually(lambda: sandbox_of(framework)) / "tasks" / task / "pid")


def sandbox_of(framework):
    try:
        return framework.sandbox
    except StopIteration:
        return None


def test_many_tasks_leave_no_descriptors_zombies_or_processes(framework):
    launch(framework, dispatched("first", "echo $PPID > pid"))
    assert framework.ending()["state"] == "TASK_FINISHED"
    worker = psutil.Process(pid_of(framework, "first"))
    dispatcher = worker.parent()
    eventually(lambda: worker.num_threads() == 1)
    own, of_worker = dispatcher.num_fds() - 1, worker.num_fds()

    scripts = ["ls /proc/self/fd", "setsid sleep 600 >&- 2>&- &", "kill -9 $PPID; sleep 600"]
    tasks = [dispatched(str(number), scripts[number % 3]) for number in range(30)]
    launch(framework, *tasks, dispatched("bad", "", data="bm8="))
    ended = endings(framework, 31)
    states = [ended[str(number)]["state"] for number in range(30)]
    assert states == ["TASK_FINISHED", "TASK_FINISHED", "TASK_FAILED"] * 10
    assert "not a CommandInfo" in ended["bad"]["message"]
    assert framework.read("tasks/27/stdout").split() == ["0", "1", "2", "3"]

    def is_tidy():
        workers = dispatcher.children(recursive=True)
        try:
            return dispatcher.num_fds() == own + len(workers) <= own + 8 and all(
                (each.name(), each.num_fds(), each.num_threads()) == (worker_name, of_worker, 1)
                for each in workers
            )
        except psutil.Error:
            return False

    worker_name = dispatcher.name()
    eventually(is_tidy, seconds=10)


def test_a_kill_ends_one_task_and_sigterm_to_the_container_ends_all(framework):
    script = "trap 'echo term; exit' TERM; echo $$ > pid; sleep 600 & wait"
    stubborn = "trap '' TERM; echo $$ > pid; sleep 600"
    launch(
        framework,
        dispatched("probe", stubborn, kill_policy={"grace_period": seconds(0.1)}),
        *(dispatched(name, script) for name in "ab"),
    )
    killed, *others = (pid_of(framework, name) for name in ("probe", "a", "b"))
    framework.kill()
    assert endings(framework, 1)["probe"]["message"] == "Command terminated with signal Killed"
    assert [is_alive(pid) for pid in (killed, *others)] == [False, True, True]

    _, _, container, *_ = psutil.Process(others[0]).parents()
    container.terminate()
    assert [status["state"] for status in endings(framework, 2).values()] == ["TASK_KILLED"] * 2
    assert not any(map(is_alive, others))
    assert framework.read("tasks/a/stdout") == "term\n"
    assert framework.event("FAILURE")["status"] == 0


def test_a_lasting_task_is_reported_running_and_only_a_silent_one_as_silent(framework):
    launch(framework, dispatched("gated", "until [ -e go ]; do sleep 0.01; done"))
    assert framework.status()["state"] == "TASK_RUNNING"
    (framework.sandbox / "tasks/gated/go").touch()
    assert framework.ending()["labels"] == NO_OUTPUT

    scripts = {"out": "echo", "err": "echo >&2", "removed": "rm stdout"}
    launch(framework, *(dispatched(name, script) for name, script in scripts.items()))
    assert [status.get("labels") for status in endings(framework, 3).values()] == [None] * 3
