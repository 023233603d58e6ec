"""The names and labels of the containers, volumes and networks that meslab creates."""

import hashlib
import os

from meslab.base import home

CLUSTER = "meslab.cluster"
HOME = "meslab.home"
NODE = "meslab.node"
ADDRESS = "meslab.address"


def home_label() -> dict[str, str]:
    """Returns the label that keeps apart the users and test runs that share an engine."""
    return {HOME: _digest(str(home.state_folder()))}


def as_filter(labels: dict[str, str]) -> dict[str, list[str]]:
    return {"label": [f"{key}={value}" for key, value in labels.items()]}


class Labels:
    def __init__(self, cluster: str, owner: str | None = None) -> None:
        # On remote hosts a cluster has an owner, and needs a name that suits a compose project.
        self.labels = home_label() | {CLUSTER: cluster}
        stem = cluster
        if owner is not None:
            self.labels[HOME] = _digest(f"{self.labels[HOME]} {owner}")
            stem = cluster.lower().replace(".", "-")
        self.filter = as_filter(self.labels)
        self.network = f"meslab-{stem}-{_digest(self.labels[HOME] + cluster)[:6]}"
        # On remote hosts, `down` finds containers by their Compose project.
        self.with_project = self.labels | {"com.docker.compose.project": self.network}

    def name(self, part: str) -> str:
        """Returns the full name of one of the cluster's containers or volumes."""
        return f"{self.network}-{part}"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
