"""The object that users hold."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from meslab import inventory
from meslab.drivers.registry import driver_class
from meslab.errors import InputError, MeslabError
from meslab.jobs.fleet import Fleet
from meslab.jobs.framework import Framework
from meslab.jobs.job import Job, RunResult, as_words
from meslab.reporter import Reporter
from meslab.spec.names import DEFAULT_NAME
from meslab.status import Agent, read_status
from meslab.store import Record, Store

Command = str | Sequence[str | os.PathLike[str]]


class Cluster:
    """A cluster, from `meslab.up` or `meslab.connect`.

    A `with` block removes it at the end only if that `up` created it.
    """

    def __init__(self, record: Record, reporter: Reporter, created: bool = False) -> None:
        self.name = record.name
        self.driver = record.driver
        self._plan = record.plan
        self._driver = driver_class(record.driver)(record.name)
        self._reporter = reporter
        self._created = created

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._created:
            self.down()

    def __repr__(self) -> str:
        return f"<Cluster {self.name!r} at {self.master_url}>"

    @property
    def master_url(self) -> str:
        return self._driver.url(self._plan.master.address)

    @property
    def marathon_url(self) -> str | None:
        """None when the cluster has no Marathon."""
        nodes = (node for node in self._plan.nodes if node.name == "marathon")
        return next((self._driver.url(node.address) for node in nodes), None)

    @property
    def agents(self) -> list[Agent]:
        """The agents as they are now."""
        return read_status(self._plan, self._driver).agents

    def status(self) -> dict[str, Any]:
        """What `meslab status --json` prints."""
        return {
            "name": self.name,
            "driver": self.driver,
            "master_url": self.master_url,
            "marathon_url": self.marathon_url,
            **asdict(read_status(self._plan, self._driver)),
        }

    def env(self) -> dict[str, str]:
        """The variables that point Mesos's own tools and a framework at this cluster."""
        url = self.master_url
        return {"MESOS_MASTER": url.partition("://")[2], "MESOS_MASTER_URL": url}

    def logs(self, node: str = "master", *, follow: bool = False) -> Iterator[bytes]:
        """A node's log, in pieces."""
        nodes = {each.name: each for each in self._plan.nodes}
        if node not in nodes:
            raise InputError(
                f"The cluster {self.name!r} has no node {node!r}.", f"It has {', '.join(nodes)}."
            )
        return self._driver.log(nodes[node], follow)

    def run(
        self,
        command: Command,
        *,
        gpus: int = 0,
        cpus: float | None = None,
        mem: float | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        stdout: BinaryIO | None = None,
        stderr: BinaryIO | None = None,
    ) -> RunResult:
        """Runs a task and waits for it. A list is its arguments; a single text is for the shell.

        `mem` is in megabytes, and `timeout`, which includes any wait for resources, in seconds.
        Output goes as it comes to `stdout` and `stderr` if given, and otherwise into the result.
        """
        return self.run_many(
            command,
            count=1,
            gpus=gpus,
            cpus=cpus,
            mem=mem,
            env=env,
            workdir=workdir,
            timeout=timeout,
            stdout=stdout,
            stderr=stderr,
        )[0]

    def run_many(
        self,
        command: Command,
        *,
        count: int,
        gpus: int = 0,
        cpus: float | None = None,
        mem: float | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        stdout: BinaryIO | None = None,
        stderr: BinaryIO | None = None,
    ) -> list[RunResult]:
        """Like `run`, `count` times over and as many at once as fit."""
        variables = {name: str(value) for name, value in (env or {}).items()}
        job = Job(as_words(command), gpus, cpus, mem, variables, count, timeout)
        folder = None if workdir is None else Path(workdir).expanduser().resolve()
        if folder and not folder.is_dir():
            raise InputError(f"--workdir: {workdir} is not a folder.")
        if self._plan.master.name not in self._driver.running():
            raise MeslabError(
                f"The master of the cluster {self.name!r} is not running.",
                "`meslab up` restarts what died.",
            )
        with (
            self._driver.shared_folder(folder) if folder else nullcontext() as inside,
            closing(Fleet(self._plan, self._driver.url)) as fleet,
        ):
            return Framework(job, fleet, inside, (stdout, stderr), self._reporter).run()

    def down(self) -> None:
        """Removes the cluster with its tasks, their sandboxes and the logs."""
        inventory.remove_cluster(self.name, self._reporter)


def open_cluster(name: str, reporter: Reporter) -> Cluster:
    if record := Store(name).read():
        return Cluster(record, reporter)
    names = inventory.cluster_names()
    if name in names:
        raise MeslabError(
            f"The cluster {name!r} has lost its state file.",
            f"`meslab down --name {name}` removes what is left of it.",
        )
    others = f", or choose with --name among {', '.join(names)}" if names else ""
    raise MeslabError(f"There is no cluster named {name!r}.", f"Start it with `meslab up`{others}.")


def connect(name: str = DEFAULT_NAME) -> Cluster:
    """The cluster of this name, which some earlier `up` made."""
    return open_cluster(name, Reporter())
