"""mesos-containerizer: the first process of a container, which outlives all others in it."""

import os
import resource
import signal
import sys

from meslab.base import recordio
from meslab.base.recordio import Json
from meslab.drivers.embedded.runtime import NODE_VARIABLE, PROGRAMS, cards, commands, tree
from meslab.drivers.embedded.runtime.task_output import leave_terminal, take_terminal

# A task runs as the user, so it finds the user's programs and home.
_INHERITED = ("PATH", "HOME", "USER", "LANG")
_DISPATCHER = [os.path.join(os.path.dirname(__file__), "__main__.py"), "dispatcher"]


def main(arguments: list[str]) -> int:
    info = recordio.decode(os.environb[b"MESOS_CONTAINERIZER_LAUNCH_INFO"])
    tree.set_name("mesos-container")
    if not _wait_for_agent():
        return 1
    # The switchboard ends when the last process has closed the terminal.
    after_fork = leave_terminal if "tty_slave_path" in info else None

    def run_container() -> int:
        status = tree.contain(lambda: _become_executor(info), after_fork)
        with open(os.path.join(_flag("RUNTIME_DIRECTORY"), "status"), "w") as file:
            file.write(str(status))
        return 0

    if _is_nested():
        # SIGKILL for a nested container hits this process alone. The agent then kills what is in
        # this session, and its descendants, so a second launcher keeps all orphans among those.
        tree.contain(run_container, after_fork)
    else:
        run_container()
    os._exit(0)


def _is_nested() -> bool:
    """Returns whether this container's runtime folder lies within that of another."""
    return os.path.exists(os.path.join(_flag("RUNTIME_DIRECTORY"), os.pardir, os.pardir, "pid"))


def _flag(name: str) -> str:
    return os.environ[f"MESOS_CONTAINERIZER_{name}"]


def _wait_for_agent() -> bool:
    """Returns whether the agent wrote the byte that says that the container's URIs are fetched."""
    os.close(int(_flag("PIPE_WRITE")))
    with open(int(_flag("PIPE_READ")), "rb", 0) as pipe:
        return bool(pipe.read(1))


def _become_executor(info: Json) -> int:
    program, arguments = commands.program_and_arguments(info["command"])
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    environment |= commands.variables(info.get("environment")) | {
        NODE_VARIABLE: os.environ[NODE_VARIABLE]
    }
    try:
        os.chdir(info.get("working_directory", "."))
        _set_limits(info.get("rlimits", {}).get("rlimits", []))
        cards.confine_container(environment)
        # meslab's own executors run in this process, to save starting Python again.
        if (module := _meslab_module(program)) == "executor":
            from meslab.drivers.embedded.runtime.executor import Executor

            return Executor.run(arguments[1:], environment)
        if module == "default_executor":
            from meslab.drivers.embedded.runtime import default_executor

            return default_executor.run(environment)
        if arguments[-2:] == _DISPATCHER:
            from meslab.drivers.embedded.runtime import dispatcher

            return dispatcher.run(environment)
        if "tty_slave_path" in info:
            take_terminal()
        for number in signal.SIGPIPE, signal.SIGXFSZ:  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        # As in Mesos, a bare name is looked for in the sandbox first.
        in_sandbox = os.path.isfile(program) and os.access(program, os.X_OK)
        os.execvpe(os.path.abspath(program) if in_sandbox else program, arguments, environment)
    except (OSError, ValueError) as error:
        print(f"Failed to execute {program!r}: {error}", file=sys.stderr, flush=True)
        return 127


def _meslab_module(program: str) -> str | None:
    """Returns the module behind a program in an agent's launcher_dir, or None."""
    folder, name = os.path.split(program)
    has_launcher = os.path.exists(os.path.join(folder, "mesos-containerizer"))
    return PROGRAMS.get(name) if os.path.isabs(folder) and has_launcher else None


def _set_limits(limits: list[Json]) -> None:
    for limit in limits:
        kind = getattr(resource, limit["type"].replace("RLMT_", "RLIMIT_"), None)
        if kind is None:
            raise ValueError(f"the embedded driver cannot set {limit['type']}")
        soft, hard = (int(limit.get(end, resource.RLIM_INFINITY)) for end in ("soft", "hard"))
        resource.setrlimit(kind, (soft, hard))
