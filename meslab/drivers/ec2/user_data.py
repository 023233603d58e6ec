"""Writes the scripts that cloud-init runs on a new instance.

They install two services. One powers the instance off when the cluster's ttl runs out, which EC2
treats as a stop. The other prints the SSH host keys on the console, where only AWS could forge
them. On an instance with GPUs they also keep automatic updates away from NVIDIA's driver.
"""

import json
import math

from meslab.drivers.engine.node_image import compose_folder

KEYS_BEGIN, KEYS_END = "-----BEGIN SSH HOST KEY KEYS-----", "-----END SSH HOST KEY KEYS-----"
GRACE = 15 * 60
"""The seconds that a restarted instance runs even if its ttl is over, so `up` can renew the ttl."""
UNREACHED = 45 * 60
"""The seconds that a new instance runs unless meslab logs in to it, and sets the real deadline."""

_HOLD_DRIVER = "ansible/roles/driver_hold/files/hold"
_EXPIRY_UNIT, _KEYS_UNIT = "meslab-expiry", "meslab-host-keys"
_FILE = "/var/lib/meslab-expiry"
_BOOT = "$(cat /proc/sys/kernel/random/boot_id)"

_POWER_OFF = f"""\
while sleep 10; do
  read -r deadline set_in < {_FILE} || continue
  [ "$deadline" != off ] && [ "$(date +%s)" -ge "$deadline" ] || continue
  [ "$set_in" = "{_BOOT}" ] ||
    [ "$(cut -d. -f1 /proc/uptime)" -ge {GRACE} ] || continue
  echo "The cluster's ttl has run out."
  systemctl poweroff
done
"""

# cloud-init prints this block at the first boot only, and AWS keeps only the last 64 KB.
_PRINT_KEYS = f"""\
while :; do
  printf '\\n%s\\n' "{KEYS_BEGIN}
$(cut -d' ' -f1,2 /etc/ssh/ssh_host_*_key.pub)
{KEYS_END}" > /dev/console
  sleep 120
done
"""


def user_data(ttl: float | None, has_gpus: bool = False) -> str:
    """Returns the cloud-config. It holds no date, so a repeated launch is the same request."""
    seconds = UNREACHED if ttl is None else min(math.ceil(ttl), UNREACHED)
    deadline = f"$(($(date +%s) + {seconds}))"
    description = "Show the SSH host keys on the console"
    # Before that target, the keys may still be those that the image was built with.
    print_keys = install_service(_KEYS_UNIT, description, _PRINT_KEYS, "cloud-config.target")
    scripts = {_EXPIRY_UNIT: _set_deadline(deadline), _KEYS_UNIT: print_keys}
    if has_gpus:  # the first automatic update may come before the playbook does
        hold = (compose_folder().parent / _HOLD_DRIVER).read_text()
        scripts["meslab-driver-hold"] = f"set -- meslab\n{hold}"
    once = [
        ["cloud-init-per", "instance", name, "sh", "-c", each] for name, each in scripts.items()
    ]
    # bootcmd comes first in a boot, so a later step that hangs cannot leave the instance running.
    return "#cloud-config\n" + json.dumps({"bootcmd": once}, indent=1) + "\n"


def renewal_script(deadline: float | None) -> str:
    """Returns a script for root that sets the instance's shutdown to a Unix time, or to never."""
    return _set_deadline("off" if deadline is None else str(math.ceil(deadline)))


def _set_deadline(deadline: str) -> str:
    return f"""\
set -eu
echo "{deadline} {_BOOT}" > {_FILE}.new
sync {_FILE}.new
mv {_FILE}.new {_FILE}
{install_service(_EXPIRY_UNIT, "Stop this instance when its meslab ttl runs out", _POWER_OFF)}"""


def install_service(name: str, description: str, script: str, after: str = "basic.target") -> str:
    """Returns shell code that runs the script as a service, at this boot and every later one.

    The code is safe to repeat. It does not wait for the service, so it may run early in a boot.
    """
    program, unit = f"/usr/local/sbin/{name}", f"/etc/systemd/system/{name}.service"
    return f"""\
cat > {program}.new <<'END'
#!/bin/sh
{script}END
chmod 755 {program}.new
mv {program}.new {program}
cat > {unit} <<'END'
[Unit]
Description={description}
After={after}

[Service]
ExecStart={program}
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
END
systemctl --quiet enable {name}.service
systemctl --no-block start {name}.service
"""
