"""What differs between engines, their image stores and their users' settings."""

import io
import json
import re
import subprocess
import tarfile
from pathlib import Path

import pytest

import meslab
from meslab.base.reporter import Reporter
from meslab.drivers.engine import export, pull
from meslab.drivers.engine.archives import archive_of
from meslab.drivers.engine.build import build_image
from meslab.drivers.engine.connection import Engine, chosen_engine, is_local_podman
from tests.support import images
from tests.support.cli import meslab_cli
from tests.support.engine import TRUSTED_PORT, client, container, made_for, registry, unavailable

pytestmark = pytest.mark.every_engine

GREET = {"Env": ["WORD=hello"]}


@pytest.fixture(scope="module")
def layer(image):
    return images.files_of(image)


@pytest.fixture
def remote(lab):
    """Yields the name of an image in a registry that is empty so far."""
    with registry("127.0.0.1", TRUSTED_PORT) as address:
        yield (name := f"{address}/app:1")
    if pull.find_image(Engine(chosen_engine()), name):
        client().images.remove(name, force=True)


def zstd(content):
    try:
        return subprocess.check_output(["zstd"], input=content)
    except FileNotFoundError:
        return unavailable("zstd is not installed")


def without_layers(archive):
    """Returns what the containerd store exports of an image whose blobs it has never fetched."""
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        files = {each.name: tar.extractfile(each).read() for each in tar if each.isfile()}
    [entry] = json.loads(files["manifest.json"])
    return archive_of({k: v for k, v in files.items() if k not in entry["Layers"]}).getvalue()


def test_daemons_and_tasks_may_open_as_many_files_as_the_engine_allows(cluster):
    soft, hard = map(int, cluster.run("ulimit -Sn; ulimit -Hn").stdout.split())
    assert soft == min(hard, 1 << 20)
    script = "grep -h 'open files' $(grep -lz '^--work_dir[=]' /proc/[0-9]*/cmdline |"
    script += " sed s/cmdline/limits/) | tail -n 1"
    assert int(cluster.exec("master", script).stdout.split()[3]) == soft


def test_an_agent_has_no_limit_on_processes_and_may_use_raw_sockets(cluster):
    assert (container(cluster.name, "agent-1").attrs["HostConfig"]["PidsLimit"] or 0) <= 0
    effective = int(cluster.run("grep CapEff /proc/self/status").stdout.split()[1], 16)
    assert effective & 1 << 13  # CAP_NET_RAW, for ping and iptables


def test_no_container_has_the_option_that_dockers_snap_refuses(cluster):
    job = cluster.submit(["sleep", "600"], workdir=".")
    try:
        found = client().containers.list(filters={"label": f"meslab.cluster={cluster.name}"})
        options = [each.attrs["HostConfig"]["SecurityOpt"] or [] for each in found]
    finally:
        cluster.kill_job(job.id)
    assert len(options) == 4  # with the helper that holds the folder
    assert not [each for each in options if "no-new-privileges" in " ".join(each)]


@pytest.mark.parametrize("script", [None, "echo expired; exit 1", "echo nonsense"])
def test_a_broken_credential_helper_stops_only_a_pull_that_fails(
    remote, image, layer, script, monkeypatch
):
    if script:
        Path("docker-credential-broken").write_text(f"#!/bin/sh\n{script}\n")
        Path("docker-credential-broken").chmod(0o755)
    helpers = dict.fromkeys([remote.partition("/")[0], "other.invalid"], "broken")
    Path("config.json").write_text(json.dumps({"credsStore": "broken", "credHelpers": helpers}))
    monkeypatch.setenv("DOCKER_CONFIG", str(Path.cwd()))
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    engine = Engine(chosen_engine())
    assert build_image(engine, {"Dockerfile": f"FROM {image}".encode()}, print) is None
    with pytest.raises(pull.PullError, match=r"docker-credential-broken failed.*credHelpers"):
        pull.find_or_pull(engine, remote, Reporter(), "")
    images.push(remote, layer, engine.architecture, **GREET)
    assert pull.find_or_pull(engine, remote, Reporter(), "")["Config"]["Env"] == GREET["Env"]


def test_an_image_that_is_only_for_the_emulated_processor_is_pulled_and_loaded(
    cluster, remote, layer, monkeypatch, caplog
):
    """s390x is to this engine what amd64 is to Apple silicon. The programs are this machine's."""
    images.push(remote, layer, "s390x", **GREET)
    with pytest.raises(meslab.MeslabError, match=r"no matching manifest|no image found"):
        cluster.load_image(remote)
    monkeypatch.setattr(pull, "_EMULATED_PLATFORM", "linux/s390x")
    caplog.set_level("INFO", "meslab")
    assert cluster.run("echo $WORD", image=remote).stdout == "hello\n"
    assert "will be emulated" in caplog.text
    assert "as one layer" not in caplog.text


def test_an_archive_with_zstd_layers_runs(cluster, layer):
    Path("saved.tar").write_bytes(images.saved("example/zstd:1", layer, compress=zstd, **GREET))
    cluster.load_image(Path("saved.tar"))
    assert cluster.run("echo $WORD", image="example/zstd:1").stdout == "hello\n"


def test_an_archive_without_its_layers_is_refused(cluster, layer):
    Path("saved.tar").write_bytes(without_layers(images.saved("example/hollow:1", layer)))
    with pytest.raises(meslab.InputError, match=r"(?s)lacks some of its layers.*name instead"):
        cluster.load_image(Path("saved.tar"))


def test_an_image_that_is_exported_without_its_layers_runs(cluster, layer, monkeypatch):
    name, real = "example/shared-layers:1", export.saved
    client().images.load(images.saved(name, layer, **GREET))
    monkeypatch.setattr(export, "saved", lambda *image: [without_layers(b"".join(real(*image)))])
    before = made_for(cluster.name)
    try:
        assert cluster.run("echo $WORD", image=name).stdout == "hello\n"
        assert set(made_for(cluster.name)) <= set(before)
    finally:
        client().images.remove(name)


def test_doctor_gives_the_engine_the_time_that_it_needs(lab):
    is_podman = Engine(chosen_engine()).is_podman
    assert is_local_podman(chosen_engine()) == is_podman
    if is_podman:  # whose answers take over a second together
        report = meslab_cli("doctor", "--driver", "docker").stdout
        assert re.search(r"^engine +ok +Podman 5", report, re.M)
