"""The build of the PySpark image on real engines. test_live.py runs Spark in it.

CI has neither Java nor a libmesos with JNI, so small programs stand in for them here.
"""

import pytest

import meslab
from meslab.base.reporter import Reporter
from meslab.spark.images import EXECUTOR_IMAGE, choose_images, provide_images
from tests.support.engine import build, client, python_dockerfile
from tests.support.hosts import HOSTS

LAB_BASE = "meslab-lab-base"
BASE, MARATHON = "meslab-test/python", "meslab-test/marathon"
# Prints which image each of libmesos's two libraries came from.
PROBE = """java -version; python3 -c "import ctypes
mesos = ctypes.CDLL('/opt/meslab-pyspark/lib/libmesos.so')
print(mesos.rare(), mesos.common())" """


def library(name, number, links=""):
    source = f"echo 'int {name}() {{ return {number}; }}'"
    compile_it = f"gcc -shared -fPIC -xc - -o /usr/lib/lib{name}.so -Wl,--no-as-needed {links}"
    return f"RUN {source} | {compile_it} && ldconfig"


def base_dockerfile(number):
    tools = "bash", "dirname", "getconf", "grep", "ldd", "ln", "mkdir", "rm"
    files = [f"/bin/{tool}" for tool in tools]
    files += "/sbin/ldconfig", "/etc/passwd", "/etc/ld.so.conf", "/etc/ld.so.conf.d/*"
    files += ["/usr/lib/libcommon.so"]
    return python_dockerfile(f"FROM {LAB_BASE}\n{library('common', number)}", " ".join(files))


def build_base(number):
    return build(BASE, base_dockerfile(number))


def marathon_dockerfile():
    java = r"#!/bin/sh\necho \"    java.home = /jre\"\n"
    steps = [
        f"FROM {LAB_BASE}",
        library("rare", 1),
        library("common", 1),
        library("mesos", 1, "-lrare -lcommon"),
        f'RUN mkdir -p /jre/bin /jre/lib && printf "{java}" >/jre/bin/java && chmod +x /jre/bin/*',
        "RUN ln -s /not/installed /jre/lib/src.zip",
        "ENV JAVA_HOME=/jre",
        "USER nobody",
    ]
    return "\n".join(steps)


@pytest.fixture(scope="module")
def sources(lab):
    build(MARATHON, marathon_dockerfile())
    build_base(2)


def provide(cluster, base):
    chosen = choose_images(True, {EXECUTOR_IMAGE: base}, {"marathon": MARATHON})
    return provide_images(chosen, *cluster._plan_and_driver(), Reporter()).driver


def probe(cluster, image):
    result = cluster.run(PROBE, image=image)
    assert result.exit_code == 0, result.stderr
    return result.stdout.splitlines()[-1]


@pytest.fixture
def cluster(sources, name):
    return meslab.up(name=name, driver="docker", marathon=False, agents=1, gpu_mode="virtual")


def test_it_keeps_the_bases_libraries_and_is_rebuilt_only_with_the_base(cluster):
    image = provide(cluster, BASE)
    assert probe(cluster, image) == "1 2"
    first = client().images.get(image).id
    assert client().images.get(provide(cluster, BASE)).id == first
    build_base(3)
    assert probe(cluster, provide(cluster, BASE)) == "1 3"
    assert first not in [each.id for each in client().images.list()]
    assert client().images.list(filters={"label": "meslab.stage=pyspark"}) == []


def test_a_base_that_cannot_be_used_is_explained(cluster, image):
    with pytest.raises(meslab.MeslabError, match=rf"(?s)does not build on {image}.*glibc"):
        provide(cluster, image)


@pytest.mark.timeout(900)
def test_hosts_build_it_unless_the_base_is_only_on_this_machine(sources, hosts, name):
    cluster = meslab.up(name=name, driver="ssh", hosts=HOSTS, marathon=False, gpu_mode="virtual")
    assert probe(cluster, provide(cluster, build_base(4))) == "1 4"

    for host in HOSTS:
        hosts[host].sh(f"docker build --tag {MARATHON} -", input=marathon_dockerfile())
        hosts[host].sh("docker build --tag meslab-test/on-hosts -", input=base_dockerfile(5))
    image = provide(cluster, "meslab-test/on-hosts")
    assert probe(cluster, image) == "1 5"
    assert all(hosts[host].sh(f"docker images -q {image}") for host in HOSTS)
    assert client().images.list(image) == []


def test_an_image_in_the_spec_is_used_as_it_is():
    images = choose_images(True, {}, {"spark": "mine:1"})
    assert (images.driver, images.executors) == ("mine:1", "mine:1")
