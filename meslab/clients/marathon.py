"""A client for Marathon's REST API."""

from contextlib import suppress
from typing import Any
from urllib.parse import quote

from meslab.base import recordio
from meslab.base.errors import InputError
from meslab.base.login import Login
from meslab.base.recordio import Json
from meslab.clients.endpoint import TIMEOUT, Endpoint, RefusedError

_NOT_FOUND, _MALFORMED, _INVALID = 404, 400, 422
_VOLUMES_HINT = (
    "A persistent volume fixes the resources, ports and volumes of its app or pod. "
    "To change them, run `meslab undeploy` first, which deletes the volume's data."
)


class Marathon(Endpoint):
    def __init__(
        self, url: str, timeout: float = 3 * TIMEOUT, *, login: Login | None = None
    ) -> None:
        super().__init__("marathon", url, timeout, login=login)

    def framework_id(self) -> str | None:
        """Returns the framework id, or None until Marathon is elected and has registered."""
        info = self.send("GET", "/v2/info")
        return info.get("frameworkId") if info.get("elected") else None

    def apps(self) -> list[Json]:
        answer = self.send("GET", "/v2/apps?embed=apps.tasks&embed=apps.lastTaskFailure")
        return list(answer["apps"])

    def pods(self) -> list[Json]:
        """Returns the status of each pod, with the pod's definition under `spec`."""
        return list(self.send("GET", "/v2/pods/::status"))

    def queue(self) -> dict[str, Json]:
        """Returns the launch queue's entries, by the id of their app or pod."""
        items = self.send("GET", "/v2/queue?embed=lastUnusedOffers").get("queue", [])
        return {(item.get("app") or item["pod"])["id"]: item for item in items}

    def deploying(self) -> set[str]:
        """Returns the ids of the apps and pods that a deployment is still changing."""
        plans = self.send("GET", "/v2/deployments")
        return {each for plan in plans for each in (*plan["affectedApps"], *plan["affectedPods"])}

    def replace(self, kind: str, path: str, definition: Json) -> None:
        """Replaces a whole app, pod or group, overriding any deployment under way."""
        no_merge = "&partialUpdate=false" if kind == "app" else ""
        self._put(path, f"/v2/{kind}s{quote(path)}?force=true{no_merge}", definition)

    def replace_apps(self, group: str, apps: list[Json]) -> None:
        """Replaces several apps of a group in one deployment, and leaves its others alone."""
        self._put(group, "/v2/apps?force=true&partialUpdate=false", apps)

    def _put(self, path: str, target: str, body: object) -> None:
        try:
            self.send("PUT", target, body)
        except RefusedError as error:
            if error.status not in (_MALFORMED, _INVALID):
                raise
            fix = _VOLUMES_HINT if b"persistent volumes" in error.body.lower() else ""
            raise InputError(f"Marathon refuses {path}: {_error_text(error.body)}", fix) from error

    def remove(self, kind: str, path: str) -> bool:
        """Deletes an app, pod or group. Returns False if there is none with this id."""
        try:
            self.send("DELETE", f"/v2/{kind}s{quote(path)}?force=true")
        except RefusedError as error:
            if error.status != _NOT_FOUND:
                raise
            return False
        return True


def _error_text(body: bytes) -> str:
    with suppress(ValueError, KeyError, TypeError):
        answer: Any = recordio.decode(body)
        details = (
            f"\n  {each['path']}: {', '.join(each['errors'])}" for each in answer.get("details", [])
        )
        return str(answer["message"]) + "".join(details)
    return body.decode(errors="replace")
