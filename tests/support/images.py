"""Images that no build here makes: for another processor, or with layers in another compression."""

import gzip
import json
from hashlib import sha256

import urllib3

from meslab.drivers.engine.archives import archive_of
from tests.support.engine import client

_OCI = "application/vnd.oci.image"


def files_of(image):
    """Returns an image's files, as a layer."""
    container = client().containers.create(image, entrypoint=["none"])
    try:
        return b"".join(container.export())
    finally:
        container.remove()


def _config(layer, architecture, settings):
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]}
    config = {"architecture": architecture, "os": "linux", "config": settings, "rootfs": rootfs}
    return json.dumps(config).encode()


def saved(name, layer, architecture=None, compress=bytes, **settings):
    """Returns the archive that `docker save` would write for an image of one layer."""
    config = _config(layer, architecture or client().version()["Arch"], settings)
    path = f"{sha256(config).hexdigest()}.json"
    manifest = json.dumps([{"Config": path, "RepoTags": [name], "Layers": ["layer.tar"]}])
    files = {path: config, "manifest.json": manifest.encode(), "layer.tar": compress(layer)}
    return archive_of(files).getvalue()


def push(name, layer, architecture, compress=gzip.compress, compression="gzip", **settings):
    """Puts an index with one platform in the registry of `name`, which is HOST/REPOSITORY:TAG."""
    host, _, rest = name.partition("/")
    repository, _, tag = rest.partition(":")
    url = f"http://{host}/v2/{repository}"

    def described(kind, content):
        digest = f"sha256:{sha256(content).hexdigest()}"
        return {"mediaType": f"{_OCI}.{kind}", "digest": digest, "size": len(content)}

    def blob(kind, content):
        place = urllib3.request("POST", f"{url}/blobs/uploads/").headers["Location"]
        description = described(kind, content)
        reply = urllib3.request("PUT", f"{place}&digest={description['digest']}", body=content)
        assert reply.status == 201, reply.data
        return description

    def manifest(kind, reference, **fields):
        content = json.dumps({"schemaVersion": 2, "mediaType": f"{_OCI}.{kind}"} | fields).encode()
        description = described(kind, content)
        headers = {"Content-Type": description["mediaType"]}
        place = f"{url}/manifests/{reference or description['digest']}"
        reply = urllib3.request("PUT", place, body=content, headers=headers)
        assert reply.status == 201, reply.data
        return description

    config = blob("config.v1+json", _config(layer, architecture, settings))
    layers = [blob(f"layer.v1.tar+{compression}", compress(layer))]
    image = manifest("manifest.v1+json", None, config=config, layers=layers)
    platform = {"platform": {"os": "linux", "architecture": architecture}}
    manifest("index.v1+json", tag, manifests=[image | platform])
