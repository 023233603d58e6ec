#!/usr/bin/python3
"""nvidia-container-cli, which the toolkit's hook runs: gives a container the driver and cards."""

import argparse
import json
import os
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser()
for option in "--root", "--device", "--pid", "configure", "rootfs":
    parser.add_argument(option)
parser.add_argument("--compute", action="store_true")
given = parser.parse_args(
    [word for word in sys.argv[1:] if re.match(r"--(root=|device=|pid=|compute$)|[^-]", word)]
)

root = f"/proc/{given.pid}/root{given.rootfs}"
left_out = shutil.ignore_patterns(*[] if given.compute else ["libcuda*", "*mps*"])
shutil.copytree(f"{given.root}/usr", f"{root}/usr", True, left_out, dirs_exist_ok=True)
subprocess.run([shutil.which("chroot", path="/usr/sbin"), root, "/sbin/ldconfig"], check=True)

cards = json.loads(Path(__file__).with_name("cards.json").read_text())
wanted = set(given.device.split(","))
names = [f"nvidia{card['minor']}" for card in cards if {"all", card["uuid"]} & wanted]
[cgroup] = re.findall(r":devices:(.*)", Path(f"/proc/{given.pid}/cgroup").read_text())
for name in "nvidiactl", *["nvidia-uvm"] * given.compute, *names:
    number = os.stat(f"/dev/{name}").st_rdev
    if not os.path.exists(f"{root}/dev/{name}"):
        os.mknod(f"{root}/dev/{name}", stat.S_IFCHR, number)
        os.chmod(f"{root}/dev/{name}", 0o666)
    rule = f"c {os.major(number)}:{os.minor(number)} rw"  # without m, as the real one grants
    Path(f"/sys/fs/cgroup/devices{cgroup}/devices.allow").write_text(rule)
