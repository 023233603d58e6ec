"""Names and tags a cluster's resources, so that colleagues can share an AWS account."""

import hashlib
import os
import re
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from meslab.base import home
from meslab.base.recordio import Json

CLUSTER = "meslab.cluster"
OWNER = "meslab.owner"
NODE = "meslab.node"
PUBLIC = "meslab.public"
"""Marks an instance that gets a public address, which AWS does not show while it is stopped."""
_ROLE = re.compile(r"(?P<role>.*:assumed-role/[^/]+)/(?P<session>.+)")
_PERSON = re.compile(r".+@.+|i-[0-9a-f]+")
# Tools name a session after the time, or at random: botocore-session-1700000000.
_GENERATED = re.compile(r"\d{9}|[0-9a-f]{8}-[0-9a-f]{4}-|(?=[a-z]*\d)[a-z0-9]{16}", re.I)


class Tags:
    def __init__(self, cluster: str, owner: str, users: Mapping[str, str] | None = None) -> None:
        """`users` has the spec's tags, which new resources get as well."""
        self.cluster, self._users = cluster, dict(users or {})
        self._tags = {CLUSTER: cluster, OWNER: owner}
        self.filter = {f"tag:{key}": [value] for key, value in self._tags.items()}
        # AWS ignores case in a security group's name, and the digest does not.
        self.name = f"meslab-{cluster}-{digest(owner, cluster)[:10]}"

    def specifications(self, *kinds: str, node: str | None = None, public: bool = False) -> Any:
        """Returns TagSpecifications, which tag a resource from the moment that it exists."""
        tags = self._users | self._tags | {"Name": f"meslab-{self.cluster}"}
        if public:
            tags[PUBLIC] = "true"
        if node:
            tags |= {NODE: node, "Name": f"meslab-{self.cluster}-{node}"}
        listed = [{"Key": key, "Value": value} for key, value in tags.items()]
        return [{"ResourceType": kind, "Tags": listed} for kind in kinds]


def tags_of(resource: Json) -> dict[str, str]:
    listed = resource.get("Tags") or resource.get("TagSet") or []  # an interface has a TagSet
    return {tag["Key"]: tag.get("Value", "") for tag in listed}


def node_of(resource: Json) -> str:
    return tags_of(resource).get(NODE, "")


def digest(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()


def owner_of(arn: str) -> str:
    """Returns the owner tag for an AWS identity. The tag stays the same if local state is lost."""
    return digest(_stable_identity(arn), str(home.state_folder()))[:16]


def _stable_identity(arn: str) -> str:
    """Returns a name for the caller that stays the same from one login to the next."""
    if not (parts := _ROLE.fullmatch(arn)):
        return arn
    role, session = parts["role"], parts["session"]
    if "/AWSReservedSSO_" in role:
        # The session is the person, whichever of their permission sets they log in with.
        return f"{role.partition('/')[0]}/sso/{session}"
    if _PERSON.fullmatch(session) or not _GENERATED.search(session):
        return arn
    # AWS cannot tell apart the people who assume this role.
    return f"{role}/{os.getuid()}@{_machine()}"


def _machine() -> str:
    with suppress(OSError):
        if found := Path("/etc/machine-id").read_text().strip():
            return found
    # A Mac's name changes with its network. Its state folder has the user's name in it.
    return "" if sys.platform == "darwin" else socket.gethostname()
