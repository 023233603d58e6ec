"""What a real agent made of each --resources and --attributes text."""

import json
from pathlib import Path

DATA = Path(__file__).parent.parent / "data"
_CASES = json.loads((DATA / "agent-flags.json").read_text())


def accepted(kind):
    return [case for case in _CASES[kind] if "refused" not in case]


def refused(kind):
    return [case["text"] for case in _CASES[kind] if "refused" in case]
