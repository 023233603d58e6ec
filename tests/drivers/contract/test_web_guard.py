"""Foreign web pages are refused on every port, and nothing else is."""

import time
from urllib.parse import urlsplit

import pytest

import meslab
from tests.support import web
from tests.support.cli import spawn
from tests.support.engine import NO_CARDS
from tests.support.framework import Framework
from tests.support.observe import eventually, state
from tests.support.server import serving

FOREIGN = {"Host": "evil.test"}
# It reads the state with JSONP, and tears a framework down with a request that needs no preflight.
PAGE = """<body><script>
const given = new URLSearchParams(location.search), say = text => document.body.append(text + ";");
const read = (url, policy) => new Promise(done => {
  const script = document.createElement("script");
  Object.assign(script, {src: url + "/state?jsonp=got&" + policy, referrerPolicy: policy});
  script.onload = done;
  script.onerror = () => done(say("refused"));
  document.head.append(script);
});
function got(state) { say("read " + state.hostname); }
(async () => {
  await read(given.get("master"), "origin");
  await read(given.get("agent"), "origin");
  await read(given.get("master"), "no-referrer");
  const body = "frameworkId=" + given.get("framework");
  await fetch(given.get("master") + "/teardown", {method: "POST", mode: "no-cors", body});
  say("sent");
})();
</script>"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "index.html").write_text(PAGE)
    with serving(folder) as server:
        yield server


@pytest.fixture(scope="module")
def cluster(on_driver, site):
    spec = {"allowed_hosts": [*web.ALLOWED_HOSTS, f"trusted.test:{site.server_port}"]}
    mode = NO_CARDS[on_driver["driver"]]
    with meslab.up(spec, name="guarded", agents=1, gpu_mode=mode, **on_driver) as cluster:
        yield cluster


def assert_guarded(cluster, url):
    first = cluster.agents[0].url
    agent = f"{state(first)['hostname']}:{urlsplit(first).port}"
    web.assert_guarded(url, "/health", urlsplit(cluster.master_url).port, agent)


def test_the_master_and_the_agent_follow_the_table(cluster):
    assert_guarded(cluster, cluster.master_url)
    assert_guarded(cluster, cluster.agents[0].url)
    report = spawn("doctor", "--timeout", 60, "--name", cluster.name).communicate(timeout=120)[0]
    assert "The nodes refuse the requests of foreign web pages." in " ".join(report.split())


def test_a_message_between_daemons_is_checked_too(cluster):
    """libprocess's own firewall never sees one, yet a page with a rebound name can send it."""
    sender = {"Libprocess-From": "page@127.0.0.1:1", "Content-Length": 0}
    for headers, expected in (sender, None), (sender | FOREIGN, web.HOST("evil.test")):
        request = web.head("POST", "/master/nothing", headers)
        assert web.refusal(cluster.master_url, request) == expected


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_is_never_taken_for_a_request_and_hides_none(cluster, chunked):
    """The bytes arrive one by one, so that each part of a request is split."""
    body = web.head("GET", "/health", FOREIGN) + b"0\r\n\r\n"
    framing = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": len(body)}
    if chunked:
        body = b"%X;a=b\r\n%s\r\n" % (len(body), body) * 2 + b"0\r\n\r\n"
    requests = web.head("POST", "/health", framing) + body, web.head("GET", "/health", FOREIGN)
    with web.connect(cluster.master_url) as connection:
        for request, expected in zip(requests, [None, web.HOST("evil.test")], strict=True):
            for byte in request:
                connection.send(bytes([byte]))
                time.sleep(0.001)
            assert web.refusal_on(connection) == expected


def test_the_reason_reaches_a_client_that_sends_much(cluster):
    request = web.head("POST", "/teardown", {"Origin": "null", "Content-Length": 300_000})
    assert web.refusal(cluster.master_url, request + bytes(300_000)) == web.PAGE("null")


def test_a_task_has_nothing_of_the_guard(cluster):
    output = cluster.run(["sh", "-c", "env; cat /proc/self/maps"]).stdout
    assert "PATH=" in output
    assert not [word for word in ("LD_PRELOAD", "MESLAB_GUARD", "native.so") if word in output]


@pytest.mark.slow
def test_chromium_obeys_only_a_trusted_page(cluster, site):
    def visit(name):
        query = f"master={cluster.master_url}&agent={cluster.agents[0].url}&framework={victim}"
        html = web.browse(f"http://{name}:{site.server_port}/?{query}")
        return html.rpartition("</script>")[2].split(";")[:-1]

    def is_subscribed():
        return victim in [each["id"] for each in state(cluster.master_url)["frameworks"]]

    framework = Framework(cluster)
    victim = framework.scheduler.framework_id
    assert visit("evil.test") == ["refused", "refused", "refused", "sent"]
    assert is_subscribed()
    names = [state(url)["hostname"] for url in (cluster.master_url, cluster.agents[0].url)]
    assert visit("trusted.test") == [*(f"read {name}" for name in names), "refused", "sent"]
    eventually(lambda: not is_subscribed())
    rebound = web.browse(f"http://evil.test:{urlsplit(cluster.master_url).port}/state")
    assert web.HOST("evil.test") in rebound


def test_the_guard_outlasts_a_restart_and_covers_an_added_agent(cluster, driver):
    cluster.agents[0].restart()
    assert_guarded(cluster, cluster.agents[0].url)
    if driver != "ssh":
        assert_guarded(cluster, cluster.add_agent().url)
