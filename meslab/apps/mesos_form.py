"""Rewrites an app for Docker's containerizer or a bridge as one that these agents run."""

import copy
import json

from meslab.apps.definition import as_list, part_of
from meslab.recordio import Json

_ONLY_FOR_DOCKER = ("network", "parameters", "portMappings", "privileged")


def mesos_form(app: Json) -> str:
    """The fields that change, as JSON."""
    container = copy.deepcopy(app["container"]) if isinstance(app.get("container"), dict) else {}
    mappings = as_list(container.pop("portMappings", None))
    if "image" in container:
        container["docker"] = {"image": container.pop("image")}
    if isinstance(docker := container.get("docker"), dict):
        mappings += as_list(docker.get("portMappings"))
        container["docker"] = {k: v for k, v in docker.items() if k not in _ONLY_FOR_DOCKER}
    form: Json = {"container": container | {"type": "MESOS"}} if container else {}
    if app.get("ipAddress"):
        form["ipAddress"] = None
    if "networks" in app:
        form["networks"] = [{"mode": "host"}]
    if not mappings:
        return json.dumps(form, ensure_ascii=False)
    names = (part_of(each, "name") for each in mappings)
    form["portDefinitions"] = [{"port": 0} | ({"name": name} if name else {}) for name in names]
    return json.dumps(form, ensure_ascii=False) + ", and listen on $PORT0"
