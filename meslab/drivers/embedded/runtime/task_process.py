"""Runs a task's command, and signals all the processes that it starts."""

import os
import signal
import subprocess
from contextlib import suppress

from meslab.base.recordio import Json
from meslab.drivers.embedded.runtime import commands, tree
from meslab.drivers.embedded.runtime.task_output import Pipes, Terminal


class TaskProcess:
    def __init__(
        self, command: Json, environment: dict[str, str], tty_info: Json | None = None
    ) -> None:
        program, arguments = commands.program_and_arguments(command)
        self._census = tree.Census()
        self._output = Pipes() if tty_info is None else Terminal(tty_info)
        options = self._output.popen_options()
        try:
            self._process = subprocess.Popen(
                arguments, executable=program, env=environment, **options
            )
        except Exception:
            self._output.start()
            self._output.close()
            raise
        self._output.start()

    def wait(self) -> int:
        if tree.is_container():  # then the task's orphans are this process's to reap
            self._process.returncode = os.waitstatus_to_exitcode(tree.wait_for(self._process.pid))
        return self._process.wait()

    def send(self, number: int) -> None:
        tree.send(tree.members(), number)

    def finish(self) -> str | None:
        """Kills the task's remaining processes and stores its output. Returns why not, if so."""
        self._output.linger()
        if not tree.is_container():
            self.send(signal.SIGKILL)
        elif tree.has_children():  # which is much cheaper than a look at /proc
            tree.kill_orphans()
        return self._output.close()

    def exceeds(self, megabytes: float) -> bool:
        """Returns whether the task uses more memory. RSS is cheap, but overcounts shared pages."""
        members, limit = self._census.members(), megabytes * 1024
        return (
            _kilobytes(members, "status", (b"RssAnon:", b"RssShmem:")) > limit
            and _kilobytes(members, "smaps_rollup", (b"Pss_Anon:", b"Pss_Shmem:")) > limit
        )


def _kilobytes(pids: list[int], filename: str, fields: tuple[bytes, ...]) -> int:
    total = 0
    for pid in pids:
        with suppress(OSError), open(f"/proc/{pid}/{filename}", "rb") as file:
            total += sum(int(line.split()[1]) for line in file if line.startswith(fields))
    return total
