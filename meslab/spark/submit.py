"""Runs one Spark job: checks it, copies its files, and runs Spark's driver as a Mesos task."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from meslab.base.errors import RESTART_HINT, InputError, MeslabError
from meslab.base.login import LOGIN_FILE
from meslab.base.reporter import Reporter
from meslab.drivers.engine.containers import container_of
from meslab.drivers.engine.task_command import task_command_on_host
from meslab.drivers.interface import Command, Driver, TaskCommand
from meslab.jobs.agents import ClusterAgents
from meslab.jobs.foreground import ForegroundRun, RunStreams
from meslab.jobs.job import MIN_CPUS, Job, RunResult
from meslab.jobs.queue import JobQueue
from meslab.jobs.submission import new_submission
from meslab.plan.container import TOOLS_FOLDER
from meslab.plan.flag_files import FLAGS_FOLDER
from meslab.plan.model import Bind, Plan
from meslab.spark.arguments import Submission, read_properties
from meslab.spark.distribution import find_spark
from meslab.spark.executor_gpus import ignored_setting_warning
from meslab.spark.images import EXECUTOR_IMAGE, JobImages, choose_images, provide_images
from meslab.spark.job_files import WORK, AgentFileStore, JobFiles
from meslab.spark.placement import (
    CONSTRAINTS,
    DriverPlacement,
    agents_that_meet,
    wait_for_placement,
    whole_number,
)
from meslab.spark.watch import LABEL, ExecutorWatcher
from meslab.spec.resource import Resource
from meslab.spec.resource_json import to_json
from meslab.spec.values import Ranges
from meslab.state.store import Record

_GPUS = "spark.mesos.gpus.max"
_ROOT = [0]


def submit(
    record: Record,
    driver: Driver,
    given: Submission,
    gpus: int | None,
    reporter: Reporter,
    outputs: tuple[BinaryIO | None, BinaryIO | None],
) -> RunResult:
    plan = record.plan
    # These checks come first, since installing Spark would not fix what they find.
    agents_that_meet(given.settings.get(CONSTRAINTS, ""), plan.agents)
    _check_cluster(driver, plan)

    spark = find_spark()
    if file := given.options.get("--properties-file") or spark.defaults_file():
        given = replace(given, options=given.options | {"--properties-file": str(file)})
    properties = read_properties(Path(file)) if file else {}
    settings = properties | given.settings
    gpus = _gpus(gpus, given.settings, settings)
    eligible = agents_that_meet(settings.get(CONSTRAINTS, ""), plan.agents)
    if warning := ignored_setting_warning(given, properties, spark, gpus, eligible):
        reporter.warn(warning)
    chosen = choose_images(given.is_python, settings, record.spec.get("images", {}))

    alive = driver.running()
    if not (agents := [node for node in plan.agents if node.name in alive]):
        raise MeslabError("No agent is running.", RESTART_HINT)
    mounts, store = container_of(agents[0]).binds, AgentFileStore(driver, agents, reporter)
    job_files = JobFiles(store.job_folder, [bind["target"] for bind in mounts], reporter.warn)
    remote = job_files.collect(given, properties)

    with (
        closing(ClusterAgents(plan, driver)) as registered,
        closing(ClusterAgents(plan, driver)) as for_watcher,  # which has a thread of its own
    ):
        wanted = gpus, settings, [node.name for node in eligible], plan, registered.master, reporter
        wait_for_placement(*wanted)  # before anything is copied for a job that cannot fit
        images = provide_images(chosen, plan, driver, reporter)
        home = store.install(spark)
        binds = [*mounts, _bind(home, read_only=True), _bind(store.job_folder, read_only=False)]
        with store.with_job_files(job_files.files):
            placement = wait_for_placement(*wanted)
            overrides = {
                "spark.master": f"mesos://{plan.leader_address}",
                "spark.submit.deployMode": "client",
                "spark.driver.host": placement.ip,
                "spark.mesos.executor.home": home,
                "spark.executorEnv.SPARK_HOME": home,
                "spark.mesos.containerizer": "mesos",  # the Docker containerizer gives no GPUs
                _GPUS: str(gpus),
                **_appended(settings, "spark.mesos.task.labels", [f"{LABEL}:{store.job_id}"]),
                **_image_settings(images.executors, binds, settings),
                **{key: str(port) for key, port in placement.ports.items()},
                **placement.layout.settings,
            }
            remote = replace(remote, settings=remote.settings | overrides)
            python, workdir = _python(given, settings), f"{store.job_folder}/{WORK}"
            binds += [_bind(f"{FLAGS_FOLDER}/{LOGIN_FILE}", read_only=True)] if plan.login else []
            command = _driver_command(remote, python, placement, images, home, workdir, binds)
            agent, mem = placement.layout.driver_agent, placement.layout.driver_mem
            job = Job(["spark-submit"], cpus=MIN_CPUS, mem=mem, agents=[agent], label="spark")
            port = placement.ports.get("spark.ui.port")
            ui = f" Its UI will be at {driver.url((placement.ip, port))}" if port else ""
            reporter.note(f"Spark's driver runs on {agent}.{ui}")
            queue, streams = JobQueue(plan, driver, reporter), RunStreams(None, *outputs)
            run = ForegroundRun(new_submission(None, job, command), queue, streams)
            watcher = ExecutorWatcher(store.job_id, gpus, for_watcher, reporter)
            with watcher.during(run.cancel):
                [result] = run.run()
    if watcher.failure:
        raise MeslabError(
            watcher.failure, "Executors need bash and Java, in the node image or in their own."
        )
    return result


def _check_cluster(driver: Driver, plan: Plan) -> None:
    if not plan.agents_for_images:
        raise InputError(
            "Spark's driver needs an image with a JNI libmesos, and no agent of this "
            f"{driver.name} cluster can run images.",
            "Start a cluster with `meslab up --driver docker`, on an engine that is not rootless.",
        )


def _gpus(option: int | None, given: Mapping[str, str], settings: Mapping[str, str]) -> int:
    if option is None:
        return whole_number(settings, _GPUS) or 0
    if whole_number(given, _GPUS) not in (None, option):
        raise InputError(f"--gpus {option} contradicts {_GPUS}={given[_GPUS]}.", "Give only one.")
    return option


def _python(given: Submission, settings: Mapping[str, str]) -> str | None:
    chosen = settings.get("spark.pyspark.driver.python") or settings.get("spark.pyspark.python")
    return (chosen or "python3") if given.is_python else None


def _image_settings(
    image: str | None, binds: Sequence[Bind], settings: Mapping[str, str]
) -> dict[str, str]:
    if not image:
        return {}
    volumes = [
        f"{bind['target']}:{bind['target']}:{'ro' if bind['read_only'] else 'rw'}"
        for bind in (*binds, _bind(TOOLS_FOLDER, read_only=True))
    ]
    key = "spark.mesos.executor.docker.volumes"
    return {EXECUTOR_IMAGE: image} | _appended(settings, key, volumes)


def _appended(settings: Mapping[str, str], key: str, entries: Sequence[str]) -> dict[str, str]:
    return {key: ",".join(filter(None, [settings.get(key), *entries]))}


def _bind(path: str, read_only: bool) -> Bind:
    return Bind(source=path, target=path, read_only=read_only)


def _driver_command(
    job: Submission,
    python: str | None,
    placement: DriverPlacement,
    images: JobImages,
    spark_home: str,
    workdir: str,
    binds: Sequence[Bind],
) -> TaskCommand:
    """Returns the command that runs Spark's driver in an image, on the agent's network."""
    script = Path(__file__).with_name("start-driver").read_text()
    variables = {
        "SPARK_HOME": spark_home,
        "SPARK_LOCAL_IP": placement.ip,
        "LIBPROCESS_IP": placement.ip,
        "MESLAB_PYTHON": python or "",
        "MESLAB_IMAGE_FIX": images.fix,
    }
    words = ["/bin/sh", "-c", script, "start-driver", workdir, *job.words()]
    # As root, like the executors whose files it moves. Hadoop refuses a user who is not in passwd.
    command = Command(words, variables, image=images.driver, env_is_secret=False)
    task_command = task_command_on_host(command, [], binds, _ROOT)
    # The driver reserves no cpu. Executors take whole cpus, so any fraction would cost the job one.
    resources = [Resource("mem", float(placement.layout.driver_mem))]
    if placement.ports:
        resources.append(Resource("ports", Ranges.merged((p, p) for p in placement.ports.values())))
    fields = {"name": "spark-driver", "resources": list(map(to_json, resources))}
    return replace(task_command, task_fields=task_command.task_fields | fields, hints={})
