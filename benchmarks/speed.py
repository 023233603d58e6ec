"""Measures meslab and its baselines in turn, and prints the table of docs/performance.md.

usage: python benchmarks/speed.py [--runs 9] [PART...]
"""

import argparse
import compileall
import os
import tempfile
from pathlib import Path

import against_slurm
import on_docker
import on_embedded
from comparison import HEADING, MESLAB, seconds

import meslab

_PARTS = on_embedded.start, on_embedded.commands, on_embedded.tasks, on_embedded.first_up
PARTS = {part.__name__: part for part in (*_PARTS, on_docker.docker, on_docker.marathon)}
DEFAULT_PARTS = list(PARTS)
PARTS["slurm"] = against_slurm.slurm  # it runs only in tests/lab/offline


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("parts", nargs="*", help=f"By default all but slurm: {', '.join(PARTS)}.")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    compileall.compile_dir(Path(meslab.__file__).parent, quiet=1)  # as pip does
    with tempfile.TemporaryDirectory(prefix="meslab-speed-") as home:
        os.environ["MESLAB_HOME"] = home
        os.chdir(home)
        seconds(MESLAB, "up", "--driver", "embedded")
        seconds(MESLAB, "down")
        print(HEADING)
        for name in options.parts or DEFAULT_PARTS:
            for line in PARTS[name](options.runs):
                print(line, flush=True)


if __name__ == "__main__":
    main()
