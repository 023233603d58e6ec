"""The real scripts, with their paths moved into a folder, and a systemctl that only takes notes."""

import re
import shutil
import subprocess
import time

import pytest
import yaml

from meslab.drivers.ec2.user_data import GRACE, renewal_script, user_data

_STAND_INS = {
    "systemctl": 'echo "$*" >> "$ROOT/asked"',
    "sync": "",
    # Lets the watcher go round once.
    "sleep": 'if [ -e "$ROOT/slept" ]; then rm "$ROOT/slept"; exit 1; fi; : > "$ROOT/slept"',
}


class Guest:
    def __init__(self, root):
        self.root = root
        for folder in ("bin", "var/lib", "usr/local/sbin", "etc/systemd/system"):
            (root / folder).mkdir(parents=True)
        (root / "proc/sys/kernel/random").mkdir(parents=True)
        for name, text in _STAND_INS.items():
            (root / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
            (root / "bin" / name).chmod(0o755)
        # The PATH has nothing else, so that the real systemctl cannot be reached.
        for name in ("cat", "chmod", "cut", "date", "ls", "mv", "rm"):
            (root / "bin" / name).symlink_to(shutil.which(name))
        self.boot("first", 60)

    def boot(self, name, uptime):
        (self.root / "proc/sys/kernel/random/boot_id").write_text(f"{name}\n")
        (self.root / "proc/uptime").write_text(f"{uptime}.25 1.00\n")

    def run(self, script):
        """Returns what systemctl was asked."""
        (asked := self.root / "asked").write_text("")
        moved = re.sub(r"(?<=[ =])/(?=var/|usr/|etc/|proc/)", f"{self.root}/", script)
        env = {"ROOT": str(self.root), "PATH": f"{self.root}/bin"}
        ran = subprocess.run(["/bin/sh", "-c", moved], env=env, capture_output=True, timeout=10)
        assert (ran.returncode, ran.stderr) == (0, b"")
        return asked.read_text()

    def deadline(self):
        return int((self.root / "var/lib/meslab-expiry").read_text().split()[0])

    def stops(self):
        return self.run("/bin/sh /usr/local/sbin/meslab-expiry") == "poweroff\n"


@pytest.fixture
def guest(tmp_path):
    return Guest(tmp_path)


def first_boot(ttl):
    commands = yaml.safe_load(user_data(ttl))["bootcmd"]
    return next(each[-1] for each in commands if "meslab-expiry" in each)


def test_the_user_data_alone_sets_the_deadline(guest):
    assert "enable meslab-expiry.service" in guest.run(first_boot(1800))
    assert guest.deadline() == pytest.approx(time.time() + 1800, abs=30)
    assert not guest.stops()
    guest.run(first_boot(0))
    assert guest.stops()


@pytest.mark.parametrize("ttl", [8 * 3600, None])
def test_an_instance_has_45_minutes_until_meslab_logs_in(guest, ttl):
    guest.run(first_boot(ttl))
    assert guest.deadline() == pytest.approx(time.time() + 45 * 60, abs=30)
    guest.run(renewal_script(4_000_000_000))
    assert guest.deadline() == 4_000_000_000


@pytest.mark.parametrize("has_dkms", [True, False])
def test_automatic_updates_leave_the_driver_alone_from_the_first_boot(guest, has_dkms):
    assert "nvidia" not in user_data(None)
    (folder := guest.root / "etc/apt/apt.conf.d").mkdir(parents=True)
    (guest.root / "var/lib/dkms" / ("nvidia" if has_dkms else "zfs")).mkdir(parents=True)
    guest.run(yaml.safe_load(user_data(None, has_gpus=True))["bootcmd"][-1][-1])
    [file] = folder.iterdir()
    # unattended-upgrades reads this list through apt, and applies re.match to each package.
    key = "Unattended-Upgrade::Package-Blacklist"
    command = ["apt-config", "-c", file, "dump", "--no-empty", "--format", "%v%n", key]
    patterns = subprocess.check_output(command, text=True).split()
    driver = {"nvidia-driver-570-server", "libnvidia-compute-570", "libcuda1", "cuda-drivers"}
    kernel = {"linux-image-aws", "linux-aws"}
    packages = driver | kernel | {"openssh-server", "libssl3t64"}
    held = {name for name in packages if any(re.match(each, name) for each in patterns)}
    assert held == (driver if has_dkms else driver | kernel)


def test_a_later_boot_leaves_time_to_renew(guest):
    guest.run(renewal_script(time.time() - 5))
    assert guest.stops()
    guest.boot("second", GRACE - 1)
    assert not guest.stops()
    guest.boot("second", GRACE)
    assert guest.stops()
    for deadline in (time.time() + 100, None):
        guest.run(renewal_script(deadline))
        assert not guest.stops()
