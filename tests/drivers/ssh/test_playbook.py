"""ansible/ with plain ansible-playbook, on the output of `render inventory`."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.support.cli import meslab_cli
from tests.support.observe import eventually
from tests.support.playbook import play

pytestmark = pytest.mark.usefixtures("no_earlier_queues")
AWKWARD = "it's {{ 7 * 7 }} $HOME ${x} \\n é 🙂 {% raw"


@pytest.fixture
def inventory(hosts, name):
    spec = {"name": name, "driver": "ssh", "hosts": ["one", "root@two"], "marathon": False}
    spec |= {"agents": {"resources": "cpus:3"}, "master_flags": {"cluster": AWKWARD}}
    Path("meslab.yaml").write_text(yaml.safe_dump(spec))
    return meslab_cli("render", "inventory").stdout


def test_it_runs_once_takes_an_edit_and_is_removed(inventory, hosts):
    port = re.search(r"role: master\s+port: (\d+)", inventory)[1]
    fetch = f"import urllib.request as u; print(u.urlopen('http://10.99.0.11:{port}/state').read().decode())"

    def state():
        return json.loads(hosts["two"].sh("python3", input=fetch))

    def cpus():
        return sorted(agent["resources"]["cpus"] for agent in state()["slaves"] if agent["active"])

    # Root cannot use a home on NFS with root_squash. Here nobody can use Ansible's part of it.
    hosts["one"].sh("rm -rf ~ada/.ansible; touch ~ada/.ansible")
    hosts["two"].sh("mount -t tmpfs -o noexec tmpfs /var/tmp")
    try:
        assert all(play(inventory)[1])
        eventually(lambda: cpus() == [3, 3])
        assert state()["cluster"] == AWKWARD
        assert meslab_cli("render", "inventory").stdout == inventory
        assert play(inventory)[1] == [0, 0]
        assert play(inventory.replace("cpus:3", "cpus:5", 1))[1] == [2, 0]
        eventually(lambda: cpus() == [3, 5])
        # What an agent with mapped ports leaves when a changed spec removes it.
        hosts["two"].sh("ip address add 10.250.0.9/32 dev $(ls /sys/class/net | grep ^mlb)")
        hosts["two"].sh("iptables -t nat -N MESLAB-10.250.0.9")
    finally:
        play(inventory, "down.yml")
        hosts["one"].sh("rm ~ada/.ansible")
        hosts["two"].sh("umount /var/tmp")
    assert hosts["one"].traces() == hosts["two"].traces() == []


def edited(inventory, on_one, on_two):
    head, host, tail = inventory.partition("\n    two:")
    return re.sub(*on_one, head) + host + re.sub(*on_two, tail)


@pytest.mark.parametrize(
    ("on_one", "on_two", "messages"),
    [
        (
            ("gpus:2", "gpus:1;gpus(ml):3"),
            ("devices: 0,1", "devices: 0,2"),
            [
                "give gpus:4, but nvidia_gpu_devices names 2",
                "the device 2, but its container has 2",
            ],
        ),
        (
            (",gpu/nvidia", ""),
            (r"meslab_cards: \[\]", "meslab_cards: [0]"),
            ["isolation lacks gpu/nvidia", "nvidia-smi: not found Install the driver"],
        ),
    ],
)
def test_flags_that_do_not_match_fail_before_anything_is_changed(
    inventory, on_one, on_two, messages
):
    said, changes = play(edited(inventory, on_one, on_two), expect=2)
    assert [message in said for message in messages] == [True, True]
    assert changes == [0, 0]
