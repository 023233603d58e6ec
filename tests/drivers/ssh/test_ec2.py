"""Both halves of the ec2 driver: moto's instances are the lab's hosts."""

import logging
import re
import shutil
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime

import pytest

import meslab
from meslab.base.reporter import Reporter
from meslab.drivers.ec2 import idle
from meslab.drivers.hosts.hosts_file import HostsFile
from meslab.lifecycle.down import remove_lost_cluster
from meslab.spec.ec2 import Ec2
from meslab.spec.load import load_spec
from tests.support.aws import aws, aws_settings, console_with  # noqa: F401
from tests.support.hosts import OUR_ADDRESS
from tests.support.observe import eventually, listens

# Nothing may power off this machine, and the hosts have no systemd. Only the idle watcher is run.
SYSTEMCTL = "/usr/local/bin/systemctl"
STAND_IN = """#!/bin/sh
PATH=/usr/bin pid=/run/meslab-idle.pid
end() { [ ! -e $pid ] || kill "$(cat $pid)" 2>/dev/null; rm -f $pid; }
case $* in
poweroff) rm $pid; : >/run/powered-off ;;
*"disable --now meslab-idle.service") end ;;
"restart meslab-idle.service")
  end
  PATH=/usr/local/bin /usr/local/sbin/meslab-idle </dev/null >>/var/log/meslab-idle 2>&1 &
  echo $! >$pid ;;
esac
"""


@pytest.fixture
def instances(hosts, aws, monkeypatch, tmp_path):  # noqa: F811
    monkeypatch.setenv("MESLAB_HOME", str(tmp_path / "it's 100% a hôme $HOME"))
    of = {"master": hosts["one"], "agent-1": hosts["two"]}

    def install_key(operation, parameters, send):
        if operation == "ImportKeyPair":
            for host in of.values():
                key = parameters["PublicKeyMaterial"].decode()
                host.sh("cat >~ubuntu/.ssh/authorized_keys", input=key)
        return send()

    for host in of.values():
        host.sh(
            "useradd -mp '*' ubuntu; mkdir -p ~ubuntu/.ssh /etc/systemd/system;"
            f"echo 'ubuntu ALL=NOPASSWD: ALL' >/etc/sudoers.d/ubuntu; cat >{SYSTEMCTL};"
            f"chmod 755 {SYSTEMCTL}",
            input=STAND_IN,
        )
    aws.hooks.append(install_key)
    aws.addresses = lambda node: (of[node].address,) * 2
    aws.console = lambda node: console_with([of[node].key.strip()])
    yield of
    for host in of.values():
        host.sh("systemctl disable --now meslab-idle.service")
        host.sh(f'rm {SYSTEMCTL}; for each in /etc/meslab/*/remove; do sh "$each"; done; true')


def test_a_clusters_whole_life(instances, aws, monkeypatch, caplog):  # noqa: F811
    before = aws.everything()
    spec = {"driver": "ec2", "marathon": False, "images": {"base": "127.0.0.1:9/base"}}
    spec["ec2"] = {"agent_type": "t3.large", "ttl": "2h"}
    spec["auth"] = True

    with pytest.raises(meslab.MeslabError, match=r"(?s)failed on master.*kept, and cost money"):
        meslab.up(spec, yes=True)
    assert len(aws.sent("RunInstances")) == 2
    for host in instances.values():
        host.sh("docker tag meslab-lab-base 127.0.0.1:9/base")
    cluster = meslab.up(spec)  # it buys nothing, and so does not ask
    assert len(aws.sent("RunInstances")) == 2
    with caplog.at_level(logging.INFO, "meslab"):
        assert cluster.run("hostname", gpus=2).stdout == "agent-1.localhost\n"
    assert re.search(r"stop themselves in (2 h 0|1 h \d+) min, at \w+ \d\d:\d\d", caplog.text)
    assert_expires_in(7200, cluster, instances)
    assert_a_run_ends_at_the_deadline(cluster, instances, aws)

    # With `idle` they stop themselves, but only once the last job has ended.
    job = cluster.submit(["sleep", "600"])
    monkeypatch.setattr(idle, "_PAUSE", 0.2)
    monkeypatch.setattr(Ec2, "idle_seconds", property(lambda ec2: None if ec2.idle == "off" else 2))
    meslab.up(spec | {"ec2": spec["ec2"] | {"idle": "30m"}})
    time.sleep(4)
    assert not any(map(has_powered_off, instances.values()))
    cluster.kill_job(job.id)
    eventually(lambda: all(map(has_powered_off, instances.values())))

    # They come back at other addresses. The user has moved too.
    for instance in aws.ec2.describe_instances()["Reservations"]:
        aws.power_off(instance["Instances"][0]["InstanceId"])
    for host in instances.values():
        host.sh("docker stop -t 0 $(docker ps -q); pkill -KILL -u ubuntu")
        host.sh(f"ip address replace {host.address}1/24 dev eth0")
    with instances["master"].refusing(), instances["agent-1"].refusing():
        assert cluster.status()["state"] == "stopped"
        assert "have stopped, as they do when idle for 30m" in cluster.status()["why_stopped"]
        aws.user_address = OUR_ADDRESS
        with expired_login(aws):
            assert "seem to have stopped" in meslab.connect().status()["why_stopped"]
            with pytest.raises(meslab.MeslabError, match="seem to have stopped"):
                meslab.connect().run(["true"])
    aws.addresses = lambda node: (f"{instances[node].address}1", instances[node].address)
    aws.user_address, spec["ec2"]["ttl"] = "198.51.100.9", "3h"
    meslab.up(spec, yes=True)
    assert cluster.run(["true"], gpus=2).exit_code == 0
    assert "10.99.0.111:22" in instances["master"].sh("ss -tn")
    groups = aws.ec2.describe_security_groups()["SecurityGroups"]
    rules = [
        each for group in groups for rule in group["IpPermissions"] for each in rule["IpRanges"]
    ]
    assert [each["CidrIp"] for each in rules] == ["198.51.100.9/32"]
    assert_expires_in(10_800, cluster, instances)
    assert not any(host.infra.file("/var/lib/meslab-idle").exists for host in instances.values())

    url = cluster.master_url
    shutil.rmtree(HostsFile("default").folder.parent.parent)
    assert remove_lost_cluster(load_spec({}, {}, print), Reporter())
    assert aws.everything() == before
    eventually(lambda: not listens(url))


def has_powered_off(host):
    return host.infra.file("/run/powered-off").exists


@contextmanager
def expired_login(aws):  # noqa: F811
    aws.refuse("GetCallerIdentity", "ExpiredToken")
    yield
    aws.hooks.pop()


def assert_a_run_ends_at_the_deadline(cluster, instances, aws):  # noqa: F811
    record = (file := HostsFile("default")).read()
    with ThreadPoolExecutor() as pool, expired_login(aws):
        running = pool.submit(meslab.connect().run, ["sleep", "600"], gpus=0)
        cluster.wait_for_tasks(timeout=60)
        with instances["master"].refusing(), instances["agent-1"].refusing():
            file.write(replace(record, cloud=record.cloud | {"deadline": time.time()}))
            assert "have stopped: their ttl ran out" in str(running.exception(60))
            assert "have stopped: their ttl ran out" in meslab.connect().status()["why_stopped"]
    file.write(record)
    meslab.wait_until(lambda: answers(cluster), timeout=60)
    cluster.reset()


def answers(cluster):
    with suppress(meslab.MeslabError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return cluster.status()["state"] == "running"


def assert_expires_in(seconds, cluster, instances):
    expires = datetime.fromisoformat(cluster.status()["expires"]).timestamp()
    assert expires == pytest.approx(time.time() + seconds, abs=600)
    for host in instances.values():
        told = host.infra.file("/var/lib/meslab-expiry").content_string.split()[0]
        assert int(told) == pytest.approx(expires, abs=1)


def test_an_instance_whose_key_is_not_the_consoles_is_not_logged_in_to(instances, aws):  # noqa: F811
    aws.console = lambda node: console_with([instances["agent-1"].key.strip()])
    with pytest.raises(meslab.MeslabError, match=r"(?s)master answers with the key.*cost money"):
        meslab.up({"ec2": {"agent_type": "t3.large"}}, driver="ec2", yes=True)
