"""The client that the fixture `marathon` returns."""

import re
from contextlib import closing
from typing import Any

from meslab.api.cluster import Cluster
from meslab.apps.definition import Source
from meslab.apps.overview import App
from meslab.base.errors import MeslabError
from meslab.base.waiting import TIMEOUT, wait_until
from meslab.clients.marathon import Marathon


class MarathonClient:
    def __init__(self, cluster: Cluster) -> None:
        if not (url := cluster.marathon_url):
            raise MeslabError(
                "This test's cluster was started without Marathon.",
                "Add `marathon` to the test's arguments, or mark the test meslab(marathon=True).",
            )
        self.url, self._cluster = url, cluster

    def deploy(
        self, definition: Source, *, wait: bool = True, timeout: float | None = 120.0
    ) -> list[App]:
        return self._cluster.deploy(definition, wait=wait, timeout=timeout)

    def apps(self) -> list[App]:
        return self._cluster.apps()

    def undeploy(self, app_id: str) -> list[str]:
        return self._cluster.undeploy(app_id)

    def wait_for_app(self, app_id: str, state: str = "running", *, timeout: float = TIMEOUT) -> App:
        __tracebackhide__ = True
        path = "/" + app_id.strip("/")
        return wait_until(
            lambda: {app.id: app for app in self.apps()},
            lambda apps: path in apps and apps[path].state == state,
            timeout=timeout,
            what=f"{path} to be {state}",
        )[path]

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Calls Marathon's REST API with a JSON body, and returns the decoded reply."""
        items = body if isinstance(body, list) else [body]
        parts = [each for each in items if isinstance(each, dict)]
        named = re.findall(r"^/?v2/(?:app|pod)s/([^?]+)", path)
        ids = ["/" + str(each).strip("/") for each in (*named, *(part.get("id") for part in parts))]
        login = self._cluster._record.plan.login
        with self._cluster._changing(ids), closing(Marathon(self.url, login=login)) as marathon:
            return marathon.send(method.upper(), path, body)
