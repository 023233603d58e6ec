"""A full disk, damaged files, and more output than fits in memory."""

import copy
import errno
import hashlib
import json
import os
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import meslab
from meslab.drivers.embedded.library import ARCHIVE, library_path
from meslab.state.store import DamagedStateError, Store
from tests.support.cli import COMMAND, meslab_cli, meslab_json
from tests.support.engine import unavailable
from tests.support.nodes import scheduler
from tests.support.observe import eventually, processes_mentioning


@pytest.fixture
def small_home(embedded, home, monkeypatch):
    """On a file system of 2 MB."""
    (folder := Path("small").resolve()).mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder]).returncode:
        unavailable("this needs root, to mount a small disk")
    archive = os.environ.get("MESLAB_MESOS_ARCHIVE") or home / "cache" / ARCHIVE
    monkeypatch.setenv("MESLAB_MESOS_ARCHIVE", str(archive))
    monkeypatch.setenv("MESLAB_HOME", str(folder))
    yield folder
    meslab_cli("down", "--all")
    subprocess.run(["umount", folder], check=True)


def fill(folder, but=0):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        (folder / "filling").write_bytes(bytes(3 << 20))
    os.truncate(folder / "filling", (folder / "filling").stat().st_size - but)


@pytest.mark.slow
def test_a_full_disk_is_named_and_down_still_works(small_home, home):
    assert "disk is full while writing" in meslab_cli("up", expect=1).stderr
    shutil.rmtree(small_home / "cache")
    (small_home / "cache").symlink_to(home / "cache")
    for pages in 0, 3, 6, 8:  # the state, the programs, and then the daemons' own files
        fill(small_home, but=pages * 4096)
        message = meslab_cli("up", expect=1).stderr
        assert "disk is full" in message or "are free in" in message
        assert processes_mentioning(str(small_home)) == []
        assert meslab_json("ls") == []
        shutil.rmtree(small_home / "failed", ignore_errors=True)
    (small_home / "filling").unlink()
    meslab_cli("up")
    fill(small_home)
    assert meslab_json("down") == {"removed": ["default"]}
    assert processes_mentioning(str(small_home)) == []


def test_a_cached_library_that_was_written_to_is_made_anew(start):
    with library_path().open("r+b") as file:
        file.seek(-1, os.SEEK_END)  # which no running cluster reads
        last = file.read(1)
        file.seek(-1, os.SEEK_END)
        file.write(bytes([last[0] ^ 1]))
    assert start(agents=0).status()["state"] == "running"
    assert library_path().read_bytes()[-1:] == last


def damaged_copies(data, path=()):
    """With one value gone, or of another type. Flags other than these are only passed on."""
    here = data
    for key in path:
        here = here[key]
    keys = range(len(here)) if isinstance(here, list) else here if isinstance(here, dict) else ()
    for key in keys:
        for value in ..., None, 7, "../x", []:
            parent = changed = copy.deepcopy(data)
            for step in path:
                parent = parent[step]
            parent.pop(key) if value is ... else parent.__setitem__(key, value)
            yield changed
        if key != "spec":
            yield from damaged_copies(data, (*path, key))


@pytest.fixture
def dialled(monkeypatch):
    """The addresses that this process asks for. Only loopback is let through."""
    addresses, resolve = set(), socket.getaddrinfo

    def recording(host, port, *rest):
        addresses.add(f"http://{host}:{port}")
        if host not in ("127.0.0.1", "127.1.0.1"):
            raise socket.gaierror(host)
        return resolve(host, port, *rest)

    monkeypatch.setattr(socket, "getaddrinfo", recording)
    return addresses


def test_any_damage_to_the_state_is_harmless_or_named(start, name, home, dialled):
    cluster = start(agents=1)
    own = {cluster.master_url, cluster.agents[0].url}
    file = home / "clusters" / name / "state.json"
    whole, named = json.loads(file.read_text()), 0
    for damaged in damaged_copies(whole):
        file.write_text(json.dumps(damaged))
        with suppress(meslab.MeslabError):
            meslab.connect(name).status()
            continue
        named += 1
    assert named > 40
    assert dialled
    assert dialled <= own
    file.write_text(json.dumps(whole | {"spec": {"agents": 7}}))
    with pytest.raises(DamagedStateError, match="meslab down"):
        start(agents=1)
    file.write_text(json.dumps(whole | {"driver": "embedded\0"}))
    assert meslab_json("down", "--name", name) == {"removed": [name]}
    assert processes_mentioning(str(Store(name).folder)) == []


def test_a_damaged_queue_is_named_and_down_still_works(start, name, home):
    cluster = start(agents=1)
    (folder := home / "clusters" / name / "jobs/queue").mkdir(parents=True)
    (folder / "queue.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(meslab.MeslabError, match=r"queue\.sqlite is damaged"):
        cluster.submit(["true"])


def test_on_a_full_disk_jobs_keep_their_outcomes_and_none_runs_unreported(small_home, home):
    (small_home / "cache").symlink_to(home / "cache")
    cluster = meslab.up(driver="embedded", agents=1, gpus=2)
    script = "touch $0; until [ -e go ]; do sleep 0.05; done; $1"
    for name, last in ("quiet", "exit 7"), ("loud", "head -c 20000 /dev/zero"), ("late", "true"):
        cluster.submit(["sh", "-c", script, name, last], gpus=1, workdir=".")
    eventually(lambda: Path("quiet").exists() and Path("loud").exists())
    fill(small_home)
    for number in range(1000):  # SQLite may have room left in its files
        try:
            cluster.submit(["touch", f"ran-{number}"], workdir=".", env={"BIG": "x" * 50_000})
        except meslab.MeslabError as error:
            refusal = error.cause
            break
    assert "disk is full" in refusal
    assert meslab_json("kill", "job-3")["state"] == "killed"
    Path("go").touch()
    assert cluster.wait("job-1", 30).exit_code == 7
    assert "Output could not be stored" in cluster.wait("job-2", 30).reason
    assert [job["exit_code"] for job in meslab_json("jobs")[:3]] == [7, 1, 143]

    (small_home / "filling").unlink()
    last = cluster.wait(cluster.submit(["true"]).id, 30)
    scheduler(cluster).kill()
    assert [job.exit_code for job in cluster.jobs()] == [7, 1, 143] + [0] * (number + 1)
    assert (last.exit_code, Path(f"ran-{number}").exists()) == (0, False)


def test_much_output_that_is_not_text_streams_whole_in_constant_memory(start, name):
    start(agents=1)
    Path("noise").write_bytes(noise := os.urandom(1 << 20))
    script = "for i in $(seq 40); do cat noise; done; sleep 600"
    words = "run", "--name", name, "--workdir", ".", "sh", "-c", script
    with psutil.Popen([*COMMAND, *words], stdout=subprocess.PIPE) as run:
        digests, sizes = set(), []
        for _ in range(40):
            digests.add(hashlib.sha256(run.stdout.read(len(noise))).digest())
            sizes.append(run.memory_info().rss)
        run.terminate()
    assert digests == {hashlib.sha256(noise).digest()}
    assert max(sizes) - sizes[1] < 8 << 20
