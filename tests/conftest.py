import itertools
import os
import warnings

import pytest
from hypothesis import settings

import meslab
from meslab.base.errors import DriverDownError, MeslabError
from meslab.base.reporter import Reporter
from meslab.drivers.docker.driver import DockerDriver
from meslab.drivers.embedded.host import check_host
from meslab.drivers.embedded.library import ensure_library
from meslab.lifecycle.down import remove_cluster
from meslab.spec.model import Spec
from meslab.state.clusters import cluster_names
from tests.support.engine import client, small_image, unavailable
from tests.support.hosts import HOSTS, lab_hosts

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
settings.load_profile("seeded")

ON_DOCKER, ON_HOSTS = pytest.mark.docker, pytest.mark.hosts

_serial = itertools.count(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = [
        item
        for item in items
        if not (item.get_closest_marker("hosts") and item.get_closest_marker("not_on_hosts"))
    ]
    for item in items:
        if "docker" in item.fixturenames:
            item.add_marker(ON_DOCKER)
        if "hosts" in item.fixturenames:
            item.add_marker(ON_HOSTS)


@pytest.fixture(autouse=True)
def _no_engine_for_other_tests(request, monkeypatch):
    if not request.node.get_closest_marker("docker"):
        monkeypatch.setenv("DOCKER_HOST", "unix:///no/engine")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """Every test's MESLAB_HOME. Its name is awkward on purpose."""
    folder = tmp_path_factory.mktemp("meslab") / "it's a hôme $HOME"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MESLAB_HOME", str(folder))
        patch.delenv("MESLAB_DEBUG", raising=False)
        # `down` searches AWS for a cluster that it does not know, if it finds credentials.
        for variable in [each for each in os.environ if each.startswith("AWS_")]:
            patch.delenv(variable)
        for variable in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
            patch.setenv(variable, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield folder
        for name in cluster_names():
            remove_cluster(name, Reporter())


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def embedded(home):
    """Apache's Mesos, in the cache. Only outside CI may a host that cannot run it skip."""
    try:
        check_host()
    except MeslabError as error:
        unavailable(str(error))
    ensure_library(Reporter())
    return "embedded"


@pytest.fixture(scope="session")
def docker(home):
    """The engine that the `docker` command would use, with the node image."""
    try:
        DockerDriver("none").prepare(Spec())
    except DriverDownError as error:
        unavailable(f"{error.cause} As root, tests/lab/run starts one.")
    return "docker"


@pytest.fixture(scope="session")
def lab(docker):
    """For tests that restart the engine or make namespaces, which they do only in the lab."""
    if "MESLAB_LAB" not in os.environ:
        unavailable("this needs the private engine of tests/lab/run")


@pytest.fixture(scope="session")
def real_marathon(docker):
    """It needs an image registry, or a build by hand, so even CI may skip it."""
    if not os.environ.get("MESLAB_MARATHON_IMAGE"):
        pytest.skip("MESLAB_MARATHON_IMAGE names no image")


@pytest.fixture(scope="session")
def image(docker):
    yield small_image("meslab-test/small:1.0")
    client().images.remove("meslab-test/small:1.0")


@pytest.fixture(scope="session")
def hosts(lab):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SSH_AUTH_SOCK", raising=False)
        with lab_hosts() as started:
            yield started


@pytest.fixture(scope="session")
def ssh(hosts):
    return "ssh"


@pytest.fixture(
    scope="session",
    params=[
        "embedded",
        pytest.param("docker", marks=ON_DOCKER),
        pytest.param("ssh", marks=[ON_DOCKER, ON_HOSTS]),
    ],
)
def driver(request):
    """Each driver in turn. A new one is a fixture of its name, and an entry here."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def on_driver(driver):
    """The arguments of `meslab.up` that put a cluster there."""
    return {"driver": driver, "marathon": False} | ({"hosts": HOSTS} if driver == "ssh" else {})


@pytest.fixture
def name():
    """A cluster name of this test's own. Whatever has it afterwards is removed."""
    name = f"test{next(_serial)}"
    yield name
    remove_cluster(name, Reporter())


@pytest.fixture
def start(embedded, name):
    """Starts this test's own embedded cluster."""

    def start(spec=None, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", meslab.MeslabWarning)
            return meslab.up(spec, name=name, driver="embedded", **options)

    return start
