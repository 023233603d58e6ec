"""Gives the rules the other definitions of the file, and the cluster's plan."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from meslab.apps.definition import Definition
from meslab.apps.unknown_keys import RESOURCES
from meslab.plan.model import Plan
from meslab.plan.services import MARATHON_DEFAULTS


class RuleContext:
    def __init__(self, definitions: Sequence[Definition], plan: Plan | None) -> None:
        self.by_id = {each.id: each for each in definitions}
        """Every app, pod and group of the file."""
        self.parents = {member.id: each for each in definitions for member in each.members}
        """The group that lists each id."""
        self.apps_under: dict[str, list[Definition]] = {}
        """The file's apps at or under each path."""
        for app in (each for each in definitions if each.kind == "app"):
            for path in PurePosixPath(app.id), *PurePosixPath(app.id).parents:
                self.apps_under.setdefault(str(path), []).append(app)
        self.agents = plan.agents if plan else None
        """The planned agents, or None if there is no cluster."""
        self.flags = plan.marathon.flags if plan and plan.marathon else MARATHON_DEFAULTS
        """Marathon's flags."""
        offered = {each.name for node in self.agents or () for each in node.resources}
        self.custom_resources = offered - {*RESOURCES, "ports"}

    def has_feature(self, name: str) -> bool:
        return name in self.flags.get("enable_features", "").split(",")
