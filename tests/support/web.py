"""The one table of requests that every web guard is held to, and a real browser."""

import shutil
import socket
import subprocess
import tempfile
from http.client import HTTPResponse
from urllib.parse import urlsplit

from tests.support.engine import unavailable

ALLOWED_HOSTS = ["Mesos.Example.com", "*.lab.example", "localhost:3000", "proxy.example:443"]

HOST = (
    "meslab refuses requests for the host name '{}', which a foreign web page could be using. "
    "If the name is yours, add it to allowed_hosts in the spec.\n"
).format
PAGE = (
    "meslab refuses requests from the web page at '{}', which is not a node of this cluster. "
    "To trust a page, add its HOST:PORT to allowed_hosts in the spec.\n"
).format
NO_REFERER = (
    "meslab refuses JSONP without a Referer, since any web page could read the answer. "
    "Leave out the parameter jsonp, or name a node of this cluster as the Referer.\n"
)


def cases(master_port, agent):
    """Yields a query, headers, and the refusal or None. `agent` is HOST:PORT, as in the web UI."""
    port = master_port
    for host in (
        *("", "localhost", f"LOCALHOST.:{port}", "10.1.2.3:80", "[::ffff:10.1.2.3]:80", "box:1"),
        *(f"master.localhost:{port}", "leader.mesos", "web.marathon.mesos", "host.docker.internal"),
        *("host.lima.internal", "mesos.example.COM:1", "a.b.lab.example", "proxy.example"),
    ):
        yield "", {"Host": host}, None
    for name in (
        *("evil.test", "localhost.evil.test", "127.0.0.1.evil.test", "evil.notlocalhost"),
        *("x.mesos.example.com", "lab.example", "evillab.example"),
    ):
        yield "", {"Host": f"{name}:{port}"}, HOST(name)
    yield "", {"hOsT": "evil.test."}, HOST("evil.test")
    yield "", {"Host": "a" * 400 + ".test"}, HOST("a" * 300)
    yield "", {"Host": "evil.test", "Origin": "http://evil.test"}, HOST("evil.test")
    yield "?" + "a" * 5000, {"Cookie": "a" * 2000, "Host": "evil.test"}, HOST("evil.test")

    for page in (
        *(f"http://{name}:{port}" for name in ("localhost", "127.0.0.1", "master.localhost")),
        *(f"http://{agent}", f"http://mesos.example.com:{port}"),
        *("http://localhost:3000", "https://proxy.example"),
    ):
        yield "", {"Origin": page}, None
        yield "?jsonp=f", {"Referer": f"{page}/a/b?c#d"}, None
    for page in (
        *("http://evil.test", f"http://evil.test:{port}", f"http://192.0.2.1:{port}"),
        *(
            f"http://box:{port}",
            "http://localhost:3001",
            "http://localhost",
            "http://proxy.example",
        ),
        *("http://127.0.0.1:3000", "http://master.localhost:31000", "http://mesos.example.com"),
        *(f"http://localhost:{port}0", f"http://localhost:{port}@evil.test"),
    ):
        yield "", {"Origin": page}, PAGE(page)
        yield "?jsonp=f", {"Referer": f"{page}/http://localhost:{port}/"}, PAGE(page)
    for page in "null", "", f"ftp://localhost:{port}":
        yield "", {"Origin": page}, PAGE(page)
    yield "", {"Accept-Language": "", "origin": "null"}, PAGE("null")
    # A tunnel may have another port than the node.
    yield "", {"Host": "localhost:15050", "Origin": "http://localhost:15050"}, None

    yield "", {"Referer": "http://evil.test/a-link"}, None
    for query in "?jsonp=f", "?a=b&jsonp=f", "?a;jsonp=f", "?%6Ason%70=f", "?jsonp":
        yield query, {}, NO_REFERER
    yield "?" + "a" * 5000 + "&jsonp=f", {}, NO_REFERER
    for query in "?jsonpx=f", "?xjsonp=f", "?a=jsonp", "?a=b?jsonp=f", "?a=b&":
        yield query, {}, None


def head(method, target, headers):
    headers = ({} if "host" in map(str.lower, headers) else {"Host": "127.0.0.1"}) | headers
    lines = [f"{method} {target} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
    return "\r\n".join(lines).encode()


def connect(url):
    connection = socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), 30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def refusal_on(connection):
    """Reads one response, and returns its text if that is a 403."""
    with HTTPResponse(connection) as response:
        response.begin()
        body = response.read()
    return body.decode() if response.status == 403 else None


def refusal(url, request):
    with connect(url) as connection:
        connection.sendall(request)
        return refusal_on(connection)


def assert_guarded(url, path, master_port, agent):
    """Sends each case after a harmless request, on the same connection."""
    for query, headers, expected in cases(master_port, agent):
        with connect(url) as connection:
            connection.sendall(head("GET", path, {}))
            assert refusal_on(connection) is None
            connection.sendall(head("GET", path + query, headers))
            assert refusal_on(connection) == expected, (url, query, headers)


def browse(url):
    """Returns the page's HTML once its scripts have run. Names under .test lead to loopback."""
    if not shutil.which("chromium"):
        unavailable("chromium is not installed")
    rules = "MAP *.test 127.0.0.1, MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.*"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        words = [
            *("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server"),
            *("--disable-background-networking", f"--user-data-dir={profile}"),
            *(f"--host-resolver-rules={rules}", "--virtual-time-budget=5000", "--dump-dom", url),
        ]
        return subprocess.run(words, capture_output=True, text=True, timeout=120, check=True).stdout
