"""A machine with four cards, and ordinary users who run meslab on it.

The cards are device nodes without a driver, in a /dev that only these users' processes see.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

from meslab.drivers.embedded.library import library_path
from tests.support.cards import DEVICES, TOOLKIT, install_nvidia_smi
from tests.support.cli import TEXT, finish
from tests.support.engine import CHECKOUT, unavailable

# The checkout, its packages and Python may lie in a folder that other users cannot enter.
_SET_UP = """
mount --bind "$1" checkout && mount --bind "$2" packages && mount --rbind "$3" python
mount -t tmpfs -o mode=755 tmpfs dev && cp -ax /dev/. dev && rm -f dev/nvidia[0-9c-]*
mount --rbind /dev/pts dev/pts && mount --rbind /dev/shm dev/shm && mount --move dev /dev
ldconfig -X -C "$PWD/ld.so.cache" "$PWD" "$PWD/python/lib"
mount --bind ld.so.cache /etc/ld.so.cache
shift 3
for device; do mknod -m 666 "/dev/${device%=*}" c 195 "${device#*=}"; done
echo ready; read -r _
"""


class User:
    def __init__(self, folder, namespace, name):
        self.name, self.home = name, folder / name
        self._prefix = ["nsenter", "--mount", f"--target={namespace}", f"--wd={self.home}"]
        self._prefix += ["setpriv", f"--reuid={name}", "--regid=nogroup", "--clear-groups"]
        self._environment = {
            "PATH": f"{folder}:{folder}/python/bin:/usr/bin:/bin",
            "PYTHONPATH": f"{folder}/checkout:{folder}/packages",
            "HOME": str(self.home),
            "MESLAB_HOME": str(self.home),
            "DOCKER_HOST": "unix:///no/engine",
            "AWS_EC2_METADATA_DISABLED": "true",
            "LANG": "C.UTF-8",
        }
        (self.home / "cache").mkdir(parents=True)
        shutil.copy2(library_path(), self.home / "cache")
        subprocess.run(["chown", "-R", name, self.home], check=True)

    def spawn(self, *arguments):
        python = f"python3.{sys.version_info.minor}"
        return subprocess.Popen(
            [*self._prefix, python, "-m", "meslab", *map(str, arguments)],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **TEXT,
        )

    def meslab(self, *arguments, expect=0):
        return finish(self.spawn(*arguments), expect)

    def json(self, *arguments):
        return json.loads(self.meslab(*arguments, "--json").stdout)


@contextmanager
def workstation():
    """Yields two users. Each may start the cluster `default`, which is removed afterwards."""
    if os.getuid() or not shutil.which("gcc") or subprocess.call(["unshare", "--mount", "true"]):
        unavailable("this needs gcc, and root to make device nodes in a mount namespace")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        for each in "checkout", "packages", "python", "dev":
            (folder / each).mkdir()
        _install_driver(folder)
        devices = [f"{device}={minor}" for device, minor in DEVICES.items()]
        arguments = [CHECKOUT, sysconfig.get_path("purelib"), sys.base_prefix, *devices]
        command = ["unshare", "--mount", "sh", "-ec", _SET_UP, "sh", *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=folder, **pipes) as namespace:
            assert namespace.stdout.readline() == b"ready\n"
            users = [User(folder, namespace.pid, each) for each in ("nobody", "daemon")]
            try:
                yield users
            finally:
                for user in users:
                    user.spawn("down").communicate()


def _install_driver(folder):
    install_nvidia_smi(folder)
    sources = CHECKOUT / "compose/src"
    library = ["-shared", "-fPIC", f"-I{sources}", "-o", folder / "libcuda.so.1"]
    subprocess.run(["gcc", *library, TOOLKIT / "cuda.c", sources / "devices.c"], check=True)
