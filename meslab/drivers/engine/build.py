"""Builds an image from files that are in memory."""

import re
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from meslab.drivers.engine.archives import archive_of
from meslab.drivers.engine.connection import Engine

_LAST_LINES = 8
_STEP = re.compile(r"(?:Step|(?:\[\d+/\d+\] )?STEP) (\d+)/(\d+) ?:")  # Docker's, or Podman's


def build_image(
    engine: Engine, files: Mapping[str, bytes], show_step: Callable[[str], None], **options: Any
) -> str | None:
    """Builds an image. Returns None, or the indented last lines of the step that failed.

    `show_step` is called with a text such as "Step 5 of 16". `options` go to docker-py's `build`.
    """
    output: deque[str] = deque(maxlen=_LAST_LINES)
    options |= {"rm": True, "forcerm": True}  # Podman needs both
    for event in engine.api.build(
        fileobj=archive_of(files), custom_context=True, decode=True, **options
    ):
        if "error" in event:
            return "\n".join(f"  {line}" for line in output or [event["error"]])
        text = re.sub(r"\x1b\[\d+m", "", event.get("stream", ""))
        for line in filter(None, map(str.strip, text.splitlines())):
            if step := _STEP.match(line):
                output.clear()
                show_step(f"Step {step[1]} of {step[2]}")
            elif not line.startswith(("--->", "--> ", "Removing intermediate")):
                output.append(line)
    return None
