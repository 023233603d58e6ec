"""One row of the table: two ways to do the same work, measured in turn."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

MESLAB = Path(sys.executable).with_name("meslab")
HEADING = "| work | meslab | baseline | ratio | target |\n|---|---|---|---|---|"

Figures = tuple[float, ...]


@dataclass(frozen=True)
class Row:
    work: str
    against: str
    target: float | None = None
    """The highest ratio that will do."""
    unit: str = "s"

    def line(self, ours: float, theirs: float) -> str:
        ratio, digits = ours / theirs, {"s": 2, "ms": 1}.get(self.unit, 0)
        verdict = ""
        if self.target:
            verdict = f"{self.target:g}: {'met' if ratio <= self.target else '**missed**'}"
        mine, other = (f"{figure:.{digits}f} {self.unit}" for figure in (ours, theirs))
        return f"| {self.work} | {mine} | {other}, {self.against} | {ratio:.2f} | {verdict} |"


def medians(runs: int, *sides: Callable[[], Figures]) -> list[Figures]:
    """Of each figure of each side. They take turns, so that a busy moment is felt by all."""
    rounds = [[side() for side in sides] for _ in range(runs)]
    by_side = zip(*rounds, strict=True)
    return [tuple(map(statistics.median, zip(*each, strict=True))) for each in by_side]


def seconds(*words: object) -> float:
    """Of a whole process, which must succeed."""
    started = time.perf_counter()
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=900)
    if done.returncode:
        sys.exit(f"{words} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - started
