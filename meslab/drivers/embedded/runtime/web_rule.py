"""The rule that tells a foreign web page's request from all others.

meslab/plan/web_guard.py describes it. Containers have the same rule in compose/src/web-rule.c.
"""

from functools import lru_cache

_MAX_VALUE = 300  # the part of a header that is judged, which is more than any host and port
_MAX_NAME = 253
_DEFAULT_PORTS = {"http": "80", "https": "443"}

Address = tuple[str, str]


class WebRule:
    def __init__(self, names: str, nodes: str) -> None:
        self._names = list(map(_parse, names.split()))
        self._nodes = set(map(_parse, nodes.split()))
        self._judge_host = lru_cache(64)(self._judged_host)  # all that most requests need

    def refusal(self, headers: dict[str, str], is_jsonp: bool) -> str | None:
        """Returns why a request is refused, or None. The headers' names are in lower case."""
        host, is_allowed = self._judge_host(headers.get("host", "")[:_MAX_VALUE])
        if not is_allowed:
            return (
                f"meslab refuses requests for the host name '{host[0]}', which a foreign web page "
                "could be using. If the name is yours, add it to allowed_hosts in the spec.\n"
            )
        if "origin" in headers and (reason := self._foreign_page(headers["origin"], host)):
            return reason
        if is_jsonp and "referer" not in headers:
            return (
                "meslab refuses JSONP without a Referer, since any web page could read the answer. "
                "Leave out the parameter jsonp, or name a node of this cluster as the Referer.\n"
            )
        return self._foreign_page(headers["referer"], host) if is_jsonp else None

    def _judged_host(self, header: str) -> tuple[Address, bool]:
        """Returns the parsed Host header, and whether it is allowed."""
        name, _ = host = _parse(header)
        is_ip = name.startswith("[") or not name.strip("0123456789.")
        is_known = is_ip or "." not in name or bool(self._ports_of(name))
        return host, is_known and len(name) <= _MAX_NAME

    def _ports_of(self, name: str) -> set[str]:
        """Returns the ports with which a name is listed. An entry without a port gives ''."""
        return {
            port
            for pattern, port in self._names
            if name == pattern or (pattern.startswith("*") and name.endswith(pattern[1:]))
        }

    def _foreign_page(self, url: str, host: Address) -> str | None:
        url = url[:_MAX_VALUE]
        scheme, separator, rest = url.partition("://")
        if separator and scheme in _DEFAULT_PORTS:
            authority = rest.partition("/")[0].partition("?")[0].partition("#")[0]
            url, (name, port) = f"{scheme}://{authority}", _parse(authority)
            page = name, port or _DEFAULT_PORTS[scheme]
            if name and len(url) < _MAX_VALUE and ((name, port) == host or self._is_trusted(page)):
                return None
        return (
            f"meslab refuses requests from the web page at '{url}', which is not a node of this "
            "cluster. To trust a page, add its HOST:PORT to allowed_hosts in the spec.\n"
        )

    def _is_trusted(self, page: Address) -> bool:
        listed, port = self._ports_of(page[0]), page[1]
        is_node = page in self._nodes or ("" in listed and any(port == p for _, p in self._nodes))
        return is_node or port in listed


def _parse(text: str) -> Address:
    """Parses NAME[:PORT]. The name loses its capitals and its final dot."""
    name, colon, port = text.rpartition(":")
    if not colon or "]" in port:
        name, port = text, ""
    return name.lower().removesuffix("."), port
