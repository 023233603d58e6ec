"""Warns of `spark.mesos.executor.gpus`, which only Mesosphere's fork of Spark reads.

Apache's Spark gives the first executor on an agent all the GPUs that are free there, until the job
has `spark.mesos.gpus.max`. So the agents' sizes decide how many GPUs an executor has.
"""

import math
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from meslab.plan.model import PlannedNode
from meslab.spark.arguments import Submission
from meslab.spark.distribution import Distribution
from meslab.spec.resource import amount

KEY = "spark.mesos.executor.gpus"
_CORE_SETTINGS = {
    "spark.executor.cores": "--executor-cores",
    "spark.cores.max": "--total-executor-cores",
}


def ignored_setting_warning(
    job: Submission,
    properties: Mapping[str, str],
    spark: Distribution,
    gpus: int,
    agents: Sequence[PlannedNode],
) -> str | None:
    """Returns the warning, or None if the job does not set the key or this Spark reads it.

    `gpus` is the job's total, and `agents` are those that may have its executors.
    """
    if not (found := _find(job, properties)):
        return None
    if any(map(_mentions_key, spark.home.glob("jars/spark-mesos_*.jar"))):
        return None
    source, value = found
    per_executor = int(value) if value.isdecimal() else None
    advice = _advice(per_executor, gpus, {**properties, **job.settings}, agents)
    problem = f"{source} sets {KEY}, which Apache's Spark ignores. Only Mesosphere's fork reads it."
    return f"{problem} {advice}"


def _find(job: Submission, properties: Mapping[str, str]) -> tuple[str, str] | None:
    """Returns what sets the key, and the value, which is empty where a program sets it."""
    file = str(job.options.get("--properties-file"))
    for source, settings in ("the command line", job.settings), (file, properties):
        if KEY in settings:
            return source, settings[KEY].strip()
    for source, java_options in (
        ("--driver-java-options", job.options.get("--driver-java-options")),
        ("the command line", job.settings.get("spark.driver.extraJavaOptions")),
        (file, properties.get("spark.driver.extraJavaOptions")),
    ):
        if option := re.search(rf"-D{re.escape(KEY)}=(\d*)", java_options or ""):
            return source, option[1]
    # Only the main class's package, since a jar with all its dependencies takes seconds to read.
    package = str(job.options.get("--class", "")).rpartition(".")[0].replace(".", "/")
    return (job.app, "") if _mentions_key(Path(job.app).expanduser(), package) else None


def _mentions_key(path: Path, folder: str = "") -> bool:
    """Tells whether a script, or a class below a folder of a jar, has the key as a string."""
    with suppress(OSError, zipfile.BadZipFile, zlib.error):  # Spark reports an unreadable file
        if path.suffix == ".py":
            quoted = rf"(?m)^[^#\n]*[\"']{re.escape(KEY)}[\"']"
            return bool(re.search(quoted, path.read_text(errors="replace")))
        with zipfile.ZipFile(path) as jar:
            names = (name for name in jar.namelist() if name.startswith(folder))
            return any(KEY.encode() in jar.read(name) for name in names if name.endswith(".class"))
    return False


def _advice(
    each: int | None, gpus: int, settings: Mapping[str, str], agents: Sequence[PlannedNode]
) -> str:
    if not gpus:
        if each == 0:
            return "Leave the setting out."
        return (
            "Without --gpus or spark.mesos.gpus.max, a job gets no GPU. Replace the setting with "
            f"the total for all executors, as in `--gpus {each or 1}`."
        )
    rule = (
        "The first executor on an agent takes all the free GPUs there, until the job has "
        f"gpus:{gpus}."
    )
    if not each:
        return f"{rule} Leave the setting out."
    each = min(each, gpus)
    steps = ["leave the setting out"]
    for key, option in _CORE_SETTINGS.items():
        if key in settings:
            steps.append(f"leave out {key} ({option})")
    sizes = [amount(node.resources, "gpus") for node in agents]
    fitting = all(size == each or size >= each == gpus for size in sizes)
    if not fitting or sum(sizes) < gpus:
        shape = f"--agents {math.ceil(gpus / each)} --gpus {each}"
        steps.append(f"use agents of that size: `meslab up {shape}`")
    return f"{rule} For executors with gpus:{each} each, {', and '.join(steps)}."
