"""An engine that cannot get or cannot run Marathon's image."""

import socket
from pathlib import Path

import pytest

from meslab.drivers.engine.archives import archive_of
from meslab.drivers.engine.node_image import default_base, node_image_name
from tests.support import images
from tests.support.cli import meslab_cli, meslab_json
from tests.support.engine import build, client, made_for


@pytest.fixture
def foreign(docker):
    """For a processor that nothing here emulates, as amd64 is to a bare arm64 engine."""
    name, layer = "meslab-test/foreign:1", archive_of({"bin/sh": b"\x7fELF" + bytes(60)})
    client().images.load(images.saved(name, layer.getvalue(), "s390x"))
    yield name, "does not emulate"
    client().images.remove(name)


@pytest.fixture
def absent(docker):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{closed.getsockname()[1]}/marathon", "Cannot pull"


@pytest.mark.parametrize("kind", ["foreign", "absent"])
def test_up_goes_on_without_it_and_says_why_unless_it_was_demanded(docker, name, kind, request):
    image, why = request.getfixturevalue(kind)
    spec = f"name: {name}\nagents: 1\nimages: {{marathon: '{image}'}}\n"
    Path("meslab.yaml").write_text(spec + "marathon: true")
    assert why in meslab_cli("up", expect=1).stderr
    assert made_for(name) == []
    Path("meslab.yaml").write_text(spec)
    notes = meslab_cli("up").stderr
    assert "This cluster has no Marathon" in notes
    assert why in notes
    assert meslab_json("up")["marathon_url"] is None
    assert "has no Marathon" in meslab_cli("apps", expect=1).stderr


@pytest.fixture(scope="module")
def base(docker):
    """Has a ZooKeeper that only stays alive, which is enough for a Marathon that dies at once."""
    script = "RUN find /usr /opt -name zkServer.sh -delete; echo exec sleep 600 >/opt/zkServer.sh"
    yield (name := build("meslab-test/idle-zookeeper", f"FROM {default_base()}\n{script}"))
    for each in node_image_name(name), name:
        client().images.remove(each)


@pytest.fixture
def crashing(base, image, name):
    """Writes a spec whose Marathon exits. With an architecture, the engine seems to emulate it."""
    marathon = "meslab-test/crashing:1"

    def write(architecture, more=""):
        command = ["/bin/sh", "-c", "echo A fatal error has been detected; sleep 1; exit 134"]
        layer = images.files_of(image)
        client().images.load(images.saved(marathon, layer, architecture, Entrypoint=command))
        spec = f"name: {name}\nagents: 1\nimages: {{base: {base}, marathon: '{marathon}'}}\n"
        Path("meslab.yaml").write_text(spec + more)

    yield write
    client().images.remove(marathon)


def test_up_goes_on_without_an_emulated_marathon_that_crashes(crashing, name):
    crashing("s390x")
    notes = meslab_cli("up").stderr
    assert "will have no Marathon" in notes
    assert "A fatal error has been detected" in notes
    assert "is for linux/s390x, which this" in notes
    assert meslab_json("up")["marathon_url"] is None
    assert not [each for each in made_for(name) if "zookeeper" in each or "marathon" in each]


@pytest.mark.parametrize(("architecture", "more"), [(None, ""), ("s390x", "marathon: true")])
def test_a_crash_fails_up_if_marathon_is_native_or_demanded(crashing, name, architecture, more):
    crashing(architecture, more)
    message = meslab_cli("up", expect=1).stderr
    assert "marathon die" in message
    assert "A fatal error has been detected" in message
    assert made_for(name) == []
