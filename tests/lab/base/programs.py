"""Mesos's programs, for the lab's base image.

The master, the agent, its isolators and the launcher are Apache's code. The executors, the
fetcher and the I/O switchboard's main() are the embedded driver's, since Apache's file has none.
"""

import os
import signal
import struct
import subprocess
import sys

sys.path.append("/opt/lab")

from meslab.base import recordio
from meslab.drivers.embedded.runtime import abi

LIBRARY = "/opt/lab/libmesos.so"
PROGRAMS = "/usr/libexec/mesos"
SUBCOMMANDS = {
    "launch": "MesosContainerizerLaunch",
    "network-cni-setup": "NetworkCniIsolatorSetup",
}


def flags_of(arguments):
    return dict(argument.removeprefix("--").partition("=")[::2] for argument in arguments)


def run_daemon(role, arguments):
    from meslab.drivers.embedded.runtime import daemon

    flags = {"ip": "0.0.0.0"} | flags_of(arguments)
    if role == "agent":
        flags.setdefault("launcher_dir", PROGRAMS)
        write_old_library_cache()
    daemon.run(daemon.load(LIBRARY), role, flags)


def write_old_library_cache():
    """Apache's GPU isolator reads only the old format, and nothing after its table of strings."""
    subprocess.run(["/sbin/ldconfig", "-c", "compat"], check=True)
    with open("/etc/ld.so.cache", "r+b") as file:
        start = file.read().index(b"glibc-ld.so.cache1.1")
        file.seek(start + 20)
        entries, strings = struct.unpack("II", file.read(8))
        file.truncate(start + 48 + 24 * entries + strings)


def run_subcommand(name, *arguments):
    for number in signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT:
        signal.signal(number, signal.SIG_DFL)
    os._exit(abi.Library(LIBRARY).run_subcommand(SUBCOMMANDS[name], arguments))


def execute(arguments):
    from meslab.drivers.embedded.runtime.executor import Executor

    flags = flags_of(arguments)

    class ImageExecutor(Executor):
        """Enters a task's image through the launcher, as Mesos's own executor does."""

        def _command(self, task, environment):
            command = recordio.decode(recordio.to_bytes(flags.get("task_command", "{}")))
            info = recordio.decode(recordio.to_bytes(flags.get("task_launch_info", "{}"))) | {
                "command": command or task["command"],
                "rootfs": flags["rootfs"],
                "working_directory": flags.get("working_directory", flags["sandbox_directory"]),
                "environment": {
                    "variables": [{"name": k, "value": v} for k, v in environment.items()]
                },
            }
            launcher = f"{PROGRAMS}/mesos-containerizer"
            options = [f"--launch_info={os.fsdecode(recordio.encode(info))}"]
            words = [launcher, "launch", *options, "--unshare_namespace_mnt=true"]
            return {"shell": False, "value": launcher, "arguments": words}

    return (ImageExecutor if "rootfs" in flags else Executor).run(arguments, dict(os.environ))


def main(program, *arguments):
    if program in ("master", "agent"):
        return run_daemon(program, arguments)
    if program == "containerizer":
        return run_subcommand(*arguments)
    if program == "fetcher":
        from meslab.drivers.embedded.runtime import fetcher

        return fetcher.main(list(arguments))
    if program == "default-executor":
        from meslab.drivers.embedded.runtime import default_executor

        return default_executor.main(list(arguments))
    if program == "io-switchboard":
        from meslab.drivers.embedded.runtime import switchboard

        return switchboard.main(list(arguments))
    return execute(list(arguments))


sys.exit(main(*sys.argv[1:]))
