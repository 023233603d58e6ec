"""The class Cluster. Every command loads this module, so methods import what they alone need."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from meslab.api import nodes
from meslab.base.errors import RESTART_HINT, InputError, MeslabError, check_input
from meslab.base.reporter import Reporter
from meslab.base.waiting import TIMEOUT, wait_until
from meslab.drivers.interface import Driver, Streams
from meslab.drivers.registry import open_driver
from meslab.jobs.job import Job, RunResult, as_words
from meslab.plan.model import Plan, PlannedNode
from meslab.spec.drivers import REMOTE_DRIVERS
from meslab.spec.names import DEFAULT_NAME, check_image, chosen_name
from meslab.state.clusters import read_record
from meslab.state.status import Status, read_status
from meslab.state.store import Record, Store

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from meslab.apps.definition import Source
    from meslab.apps.marathon_context import MarathonContext
    from meslab.apps.overview import App
    from meslab.jobs.queue import JobQueue
    from meslab.jobs.records import DetachedJob
    from meslab.jobs.request import Command, Options
    from meslab.lifecycle.faults import Faults
    from meslab.lifecycle.housekeeping.prune import Pruning
    from meslab.lifecycle.reset.progress import Change
    from meslab.state.tasks import Task


class Cluster:
    """A cluster, from `meslab.up` or `meslab.connect`.

    A `with` block removes it at the end only if that `up` created it.
    """

    def __init__(self, record: Record, reporter: Reporter, created: bool = False) -> None:
        self.name = record.name
        self._record = record
        self._driver = open_driver(record.driver, record.name, reporter)
        self._reporter = reporter
        self._created = created

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._created:
            self.down()

    def __repr__(self) -> str:
        return f"<Cluster {self.name!r} on {self.driver}>"

    def _plan_and_driver(self) -> tuple[Plan, Driver]:
        """Rereads the plan and the driver. A cluster may have been recreated on other ports."""
        record = Store(self.name).read()
        if record and record != self._record:
            self._record = record
            self._driver = open_driver(record.driver, self.name, self._reporter)
        return self._record.plan, self._driver

    def _status(self) -> Status:
        return read_status(*self._plan_and_driver(), frozen=self._record.faults)

    def _marathon(self) -> AbstractContextManager[MarathonContext]:
        from meslab.apps.marathon_context import marathon_context

        return marathon_context(*self._plan_and_driver())

    def _queue(self) -> JobQueue:
        from meslab.jobs.queue import JobQueue

        return JobQueue(*self._plan_and_driver(), self._reporter)

    def _fetch_late_results(self) -> None:
        """Fetches the results that an earlier command had to leave on remote hosts."""
        if self.driver in REMOTE_DRIVERS:
            from meslab.lifecycle.results import fetch_results_of_ended_jobs

            fetch_results_of_ended_jobs(*self._plan_and_driver())

    def _record_and_driver(self) -> tuple[Record, Driver]:
        driver = self._plan_and_driver()[1]
        return self._record, driver

    @contextmanager
    def _changing(self, subjects: Collection[str] | None = None) -> Iterator[None]:
        """Lets the pytest plugin wrap each call that changes these nodes or apps, or adds any."""
        yield

    def _faults(self) -> AbstractContextManager[Faults]:
        from meslab.lifecycle.faults import faults_of

        return faults_of(self.name, self._reporter)

    @contextmanager
    def _faults_for(self, node: str) -> Iterator[tuple[Faults, PlannedNode]]:
        with self._changing([node]), self._faults() as faults:
            yield faults, self._node(node)[0]

    def _node(self, name: str) -> tuple[PlannedNode, Driver]:
        plan, driver = self._plan_and_driver()
        nodes = {each.name: each for each in plan.nodes}
        if name == "master" and name not in nodes:
            masters = self._status().masters
            name = min(masters, key=lambda each: each.state != "leading").name
        if name not in nodes:
            raise InputError(
                f"The cluster {self.name!r} has no node {name!r}.", f"It has {', '.join(nodes)}."
            )
        return nodes[name], driver

    @property
    def driver(self) -> str:
        return self._record.driver

    @property
    def master_url(self) -> str:
        """The URL of the master, or of the leader where there are several."""
        plan, driver = self._plan_and_driver()
        if plan.masters[1:]:
            return self._status().master_url
        return driver.url(plan.master.address)

    @property
    def marathon_url(self) -> str | None:
        """Marathon's URL, or None if the cluster has no Marathon."""
        plan, driver = self._plan_and_driver()
        return driver.url(plan.marathon.address) if plan.marathon else None

    @property
    def agents(self) -> list[nodes.Agent]:
        """The agents as they are now."""
        return [nodes.agent_handle(each, self) for each in self._status().agents]

    def node(self, name: str) -> nodes.Node:
        """Returns the node of this name. `master` means the leading master."""
        return nodes.Node(self._node(name)[0].name, self)

    def _node_to_restore(self, name: str, prefer_paused: bool) -> nodes.Node:
        """Returns the node to start or resume. Here `master` means a stopped or paused master."""
        if name == "master":
            masters = self._status().masters
            stopped = [each.name for each in masters if each.state == "stopped"]
            paused = [each.name for each in masters if each.name in self._record.faults]
            name = next(iter(paused + stopped if prefer_paused else stopped + paused), name)
        return self.node(name)

    def kill_leader(self) -> nodes.Node:
        """Kills the leading master, and returns it. Other masters elect a leader within 10 s."""
        (leader := self.node("master")).kill()
        return leader

    def add_agent(
        self,
        group: str | None = None,
        *,
        gpus: int | None = None,
        gpu_mode: str | None = None,
        resources: str | Mapping[str, Any] | None = None,
        attributes: str | Mapping[str, Any] | None = None,
    ) -> nodes.Agent:
        """Adds an agent like those of `group` or the first group. Returns it once registered."""
        from meslab.lifecycle.agents import add_agent

        options = {"gpus": gpus, "gpu_mode": gpu_mode}
        overrides = options | {"resources": resources, "attributes": attributes}
        with self._changing(), self._faults() as faults:
            node = add_agent(faults, group, overrides)
        return next(agent for agent in self.agents if agent.name == node.name)

    def tasks(self, state: str | None = None, *, framework: str | None = None) -> list[Task]:
        """Returns the tasks of the master's current frameworks. `framework` is a name or an id."""
        from meslab.state.tasks import current_tasks

        return [
            task
            for task in current_tasks(*self._plan_and_driver())
            if state in (None, task.state)
            and framework in (None, task.framework, task.framework_id)
        ]

    def wait_for_tasks(
        self,
        state: str = "TASK_RUNNING",
        count: int = 1,
        *,
        framework: str | None = None,
        timeout: float = TIMEOUT,
    ) -> list[Task]:
        """Waits until at least `count` tasks are in the state, and returns those tasks."""
        __tracebackhide__ = True
        found = wait_until(
            lambda: self.tasks(framework=framework),
            lambda tasks: sum(task.state == state for task in tasks) >= count,
            timeout=timeout,
            what=f"{count} in {state}",
        )
        return [task for task in found if task.state == state]

    def wait_for_agent(
        self, name: str, state: str = "running", *, timeout: float = TIMEOUT
    ) -> nodes.Agent:
        """Waits until the agent is `running`, `unregistered` or `stopped`, and returns it."""
        __tracebackhide__ = True

        def states() -> dict[str, str]:
            return {agent.name: agent.state for agent in self._status().agents}

        what = f"{name} to be {state}"
        wait_until(states, lambda seen: seen.get(name) == state, timeout=timeout, what=what)
        return next(agent for agent in self.agents if agent.name == name)

    def status(self) -> dict[str, Any]:
        """Returns what `meslab status --json` prints."""
        self._fetch_late_results()
        return {
            "name": self.name,
            "driver": self.driver,
            **asdict(self._status()),
            "faults": dict(self._record.faults),
        }

    def env(self) -> dict[str, str]:
        """Returns the environment variables that point Mesos's tools and frameworks here."""
        from meslab.state.hostnames import HOSTNAME_FIX, hostname_problem

        url, marathon = self.master_url, self.marathon_url
        if problem := hostname_problem(self._record.plan):
            self._reporter.note(f"{problem} {HOSTNAME_FIX}")
        login = self._record.plan.login
        return (
            {
                "MESOS_MASTER": url.partition("://")[2],
                "MESOS_MASTER_URL": url,
                "MESLAB_HOST_ADDRESS": self._driver.host_address(),
            }
            | ({"MARATHON_URL": marathon} if marathon else {})
            | ({"MESOS_PRINCIPAL": login.principal, "MESOS_SECRET": login.secret} if login else {})
        )

    def logs(
        self, node: str = "master", *, follow: bool = False, task: int | None = None
    ) -> Iterator[bytes]:
        """Yields a node's log in pieces, or else the output of the job or the app with that id.

        `task` picks one task of a job by its index.
        """
        from meslab.jobs.logs import job_output

        if task is not None:
            return job_output(queue := self._queue(), queue.describe(node), task, follow)
        try:
            found, driver = self._node(node)
        except InputError as error:
            with suppress(InputError):
                if re.fullmatch(r"(job-|run-)?\d+", node):
                    return job_output(queue := self._queue(), queue.describe(node), None, follow)
            if not self._record.plan.marathon:
                raise InputError(
                    f"The cluster {self.name!r} has no node or job {node!r}.",
                    f"{error.fix} `meslab jobs` lists its jobs.",
                ) from None
            return self._app_output(node, follow, error.fix)
        return driver.log(found, follow)

    def _app_output(self, given: str, follow: bool, nodes: str) -> Iterator[bytes]:
        from meslab.apps.overview import observe_apps
        from meslab.apps.tasks import output

        with self._marathon() as context:
            ids = list(observe_apps(context))
            if (path := "/" + given.strip("/")) not in ids:
                others = f" Its apps are {', '.join(ids)}." if ids else ""
                raise InputError(f"The cluster has no node, job or app {given!r}.", nodes + others)
            yield from output(context, path, follow)

    def deploy(
        self, definition: Source, *, wait: bool = True, timeout: float | None = None
    ) -> list[App]:
        """Deploys an app, a pod, a group or a list of them, given as data or as a file's path.

        Replaces whatever has the same id, and with `wait` waits until the tasks are healthy.
        """
        from meslab.apps.definition import load_definitions
        from meslab.apps.deploy import deploy

        definitions = load_definitions(definition)
        ids = [service.id for each in definitions for service in each.services()]
        with self._changing(ids), self._marathon() as context:
            return deploy(context, definitions, self._reporter, wait, timeout)

    def apps(self) -> list[App]:
        """Returns Marathon's apps and pods as they are now."""
        from meslab.apps.overview import observe_apps

        with self._marathon() as context:
            return [each.app for each in observe_apps(context).values()]

    def undeploy(self, app_id: str) -> list[str]:
        """Removes an app, a pod or a group. Returns the ids of the removed apps and pods."""
        from meslab.apps.deploy import undeploy

        with self._marathon() as context:
            return undeploy(context, app_id)

    def run(
        self,
        command: Command,
        *,
        stdin: BinaryIO | None = None,
        stdout: BinaryIO | None = None,
        stderr: BinaryIO | None = None,
        tty: bool = False,
        **options: Unpack[Options],
    ) -> RunResult:
        """Runs a task and waits for it. The command is a list of arguments, or a shell string.

        Output is streamed to `stdout` and `stderr` if given, and otherwise into the result.
        `stdin` must be a real file. `tty` gives the task a terminal.
        """
        streams: dict[str, Any] = {"stdin": stdin, "stdout": stdout, "stderr": stderr, "tty": tty}
        return self.run_many(command, count=1, **streams, **options)[0]

    def run_many(
        self,
        command: Command,
        *,
        count: int,
        stdin: BinaryIO | None = None,
        stdout: BinaryIO | None = None,
        stderr: BinaryIO | None = None,
        tty: bool = False,
        **options: Unpack[Options],
    ) -> list[RunResult]:
        """Runs `count` tasks as `run` does, as many at once as fit."""
        from meslab.jobs.foreground import RunStreams, foreground_run
        from meslab.jobs.request import request_for

        request, streams = (
            request_for(command, count, options),
            RunStreams(stdin, stdout, stderr, tty),
        )
        self._fetch_late_results()
        with foreground_run(request, self._queue(), streams) as run:
            return run.run()

    def submit(
        self, command: Command, *, count: int = 1, **options: Unpack[Options]
    ) -> DetachedJob:
        """Queues a job with the options of `run`, and returns at once. Jobs start in order."""
        from meslab.jobs.request import request_for

        request = request_for(command, count, options)
        with self._changing():
            return self._queue().submit(request)

    def retry(self, job_id: str, **options: Unpack[Options]) -> DetachedJob:
        """Queues the failed tasks of an ended job as a new job. `options` replace the old ones."""
        with self._changing():
            return self._queue().retry(job_id, options)

    def jobs(
        self, *, all: bool = False, state: str | Sequence[str] | None = None
    ) -> list[DetachedJob]:
        """Returns the detached jobs, the oldest first. `all` adds the foreground runs."""
        return self._queue().jobs([state] if isinstance(state, str) else state, with_runs=all)

    def job(self, job_id: str) -> DetachedJob:
        """Returns a job by its id, or a detached job by its number."""
        return self._queue().job(job_id)

    def wait(self, job_id: str, timeout: float | None = None) -> DetachedJob:
        """Returns a job once it has ended. After `timeout` seconds it raises WaitTimeout."""
        __tracebackhide__ = True
        return self._queue().wait(job_id, timeout)

    def kill_job(self, job_id: str) -> DetachedJob:
        """Kills a queued or running job, and returns it once it has ended."""
        return self.kill_jobs([job_id])[0]

    def kill_jobs(self, job_ids: Sequence[str]) -> list[DetachedJob]:
        """Kills several jobs in one step, so that none of them starts in the place of another."""
        return self._queue().kill(job_ids)

    def exec(
        self,
        node: str,
        command: Command,
        *,
        stdin: BinaryIO | None = None,
        stdout: BinaryIO | None = None,
        stderr: BinaryIO | None = None,
    ) -> RunResult:
        """Runs a command in a node, outside Mesos. The streams must be real files."""
        from tempfile import TemporaryFile

        found, driver = self._node(node)
        words = Job(as_words(command)).command
        if found.name not in driver.running():
            raise MeslabError(f"{node} is not running.", RESTART_HINT)
        if self._record.faults.get(found.name) == "paused":
            raise MeslabError(f"{node} is paused.", "Resume the node first.")
        with TemporaryFile() as out, TemporaryFile() as err:
            exit_code = driver.execute(found, words, Streams(stdin, stdout or out, stderr or err))
            out.seek(0)
            err.seek(0)
            texts = out.read().decode(errors="replace"), err.read().decode(errors="replace")
        return RunResult(exit_code, *texts, node, None)

    def ssh(
        self,
        node: str,
        command: Command | None = None,
        *,
        stdin: BinaryIO | None = None,
        stdout: BinaryIO | None = None,
        stderr: BinaryIO | None = None,
    ) -> RunResult:
        """Runs a command or a login shell on a node's host, or on the host of that name."""
        from meslab.lifecycle.ssh import run_on_host

        plan, driver = self._plan_and_driver()
        is_host = plan.on(node) and all(each.name != node for each in plan.nodes)
        host = node if is_host else self._node(node)[0].host
        return run_on_host(driver, node, host, command, stdin, stdout, stderr)

    def load_image(self, image: str | os.PathLike[str]) -> list[str]:
        """Loads an image on the agents by its name, or the images in a file from `docker save`.

        Give a file as a Path. Returns the names by which tasks can ask for them.
        """
        plan, driver = self._plan_and_driver()
        if isinstance(image, str):
            return list(driver.load_image(plan, check_input(check_image, image)))
        if not (archive := Path(image).expanduser()).is_file():
            raise InputError(f"{image} is not a file.")
        return list(driver.load_image(plan, archive))

    def images(self) -> list[dict[str, Any]]:
        """Returns what `meslab image ls --json` prints: the images that the agents have."""
        from meslab.lifecycle.housekeeping.images import list_images

        return list_images(*self._record_and_driver())

    def remove_images(self, images: str | Sequence[str]) -> list[str]:
        """Removes loaded images from the agents, or none if one is in use. Returns their names."""
        from meslab.lifecycle.housekeeping.images import remove_images

        names = [images] if isinstance(images, str) else images
        return remove_images(*self._record_and_driver(), names)

    def prune(
        self, *, all: bool = False, older_than: float | None = None, dry_run: bool = False
    ) -> dict[str, Any]:
        """Frees what old sandboxes, jobs and images take. Returns what `prune --json` prints.

        `older_than` is in seconds. `all` also removes the loaded images that nothing uses.
        """
        pruning = self._pruning(all, older_than)
        if not dry_run:
            pruning.free()
        return pruning.report()

    def _pruning(self, with_images: bool, older_than: float | None) -> Pruning:
        from meslab.lifecycle.housekeeping.prune import Pruning

        return Pruning(*self._record_and_driver(), with_images, older_than)

    def verify(self) -> dict[str, Any]:
        """Tests the cluster with real tasks. Returns what `meslab verify --json` prints."""
        from meslab.verify.verify import verify

        results = verify(*self._plan_and_driver(), self._reporter)
        return {"checks": [asdict(each) for each in results]}

    def reset(self) -> dict[str, Any]:
        """Ends all work and faults, and puts the nodes back as the last `up` left them.

        Returns what `meslab reset --json` prints.
        """
        with self._faults() as faults:
            return {"changes": [asdict(each) for each in self._reset(faults)]}

    def _reset(self, faults: Faults) -> list[Change]:
        from meslab.lifecycle.reset.steps import reset_cluster

        return reset_cluster(faults)

    def stop(self) -> dict[str, Any]:
        """Stops the nodes, until `meslab.up`. Returns what `meslab stop --json` prints."""
        from meslab.lifecycle.stop import stop_cluster

        with self._changing():
            return stop_cluster(self.name, self._reporter)

    def down(self, *, yes: bool = False) -> None:
        """Removes the cluster with its tasks, their sandboxes and the logs.

        It first fetches jobs' results from remote hosts. If that fails, only `yes` goes on.
        """
        from meslab.lifecycle.down import remove_cluster

        remove_cluster(self.name, self._reporter, may_lose_results=yes)

    def top(self) -> dict[str, Any]:
        """Returns what `meslab top --json` prints: who holds each GPU, and what waits."""
        from meslab.top.monitor import Monitor

        return Monitor(self.name, self.jobs, self._reporter).report()


def open_cluster(name: str, reporter: Reporter) -> Cluster:
    return Cluster(read_record(name), reporter)


def connect(name: str | None = None) -> Cluster:
    """Returns a cluster that has been started. By default it is $MESLAB_NAME, or else `default`."""
    name = chosen_name(name)
    return open_cluster(DEFAULT_NAME if name is None else name, Reporter())
