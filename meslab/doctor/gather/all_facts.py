"""Chooses the queries that matter for a spec, and runs them in parallel."""

import sys
from dataclasses import replace
from functools import partial
from typing import TypeVar

from meslab.base.errors import MeslabError
from meslab.base.login import Login
from meslab.clients.master import QUEUE_FRAMEWORK
from meslab.clients.offer_holders import HOLD_SECONDS, OfferHolder
from meslab.doctor.facts import ClusterView, Facts
from meslab.doctor.gather.cluster import read_cluster, read_offer_holders
from meslab.doctor.gather.dry_run import dry_run
from meslab.doctor.gather.host import NvidiaSmi, read_engine, read_lima, read_machine, uses_podman
from meslab.doctor.gather.timed_call import TimedCall, as_meslab_error
from meslab.doctor.gather.worker import WorkerProcess
from meslab.drivers.interface import Driver
from meslab.drivers.optional import Billed, CloudAccount, RemoteHosts
from meslab.drivers.registry import driver_class, open_as
from meslab.spec.drivers import REMOTE_DRIVERS
from meslab.spec.model import Spec
from meslab.state.hostnames import hostname_problem
from meslab.state.store import Record, Store

T = TypeVar("T")

_MAX_WAIT = 1.0
_PODMAN_MAX_WAIT = 10.0  # Podman runs its host's package manager for each `info` and `version`
_ENGINE_PING_MAX_WAIT = 0.3
_REMOTE_MAX_WAIT = 20.0
_LIMA_MARGIN = 0.1  # the time to kill a hanging limactl


def gather(spec: Spec, worker: WorkerProcess, max_wait: float | None = None) -> Facts:
    record, driver, state_error = None, None, None
    try:
        record = Store(spec.name).read()
        if record:
            spec = _effective_spec(spec, record)
            driver = driver_class(record.driver)(record.name)
    except (MeslabError, OSError, ValueError, ImportError) as error:
        state_error = as_meslab_error(error)
    remote = spec.driver in REMOTE_DRIVERS
    seconds = max_wait or (_REMOTE_MAX_WAIT if remote else local_max_wait(spec))
    worker.wait_until_loaded()
    call = partial(worker.call, partial(dry_run, spec, record), seconds)
    planning = TimedCall("The driver", call, seconds)
    aws = TimedCall("AWS", partial(_read_aws, spec), seconds) if spec.driver == "ec2" else None
    cluster = None
    if record and driver:
        default_wait = _REMOTE_MAX_WAIT if record.driver in REMOTE_DRIVERS else seconds
        cluster = _ask_cluster(record, driver, max_wait or default_wait)
    firewalls = None
    if record and isinstance(driver, RemoteHosts):
        firewalls = TimedCall("A host's firewall", partial(driver.firewalls, record.plan), seconds)
    facts = Facts(spec) if remote else gather_local(spec, seconds)
    problem = hostname_problem(record.plan) if record else None
    view = cluster.answer() if cluster else state_error
    login = record.plan.login if record else None
    holders = _ask_for_holders(view, login, seconds) if isinstance(view, ClusterView) else None
    return replace(
        facts,
        dry_run=planning.answer(),
        cluster=state_error or view,
        aws=_answer(aws),
        offer_holders=_answer(holders),
        hostname_problem=problem,
        firewalls=_answer(firewalls),
    )


def local_max_wait(spec: Spec) -> float:
    """Returns the default timeout of a query to this machine or its engine."""
    if spec.driver not in ("auto", "docker"):
        return _MAX_WAIT
    ping = TimedCall("The Docker engine", partial(uses_podman, spec.name), _ENGINE_PING_MAX_WAIT)
    return _PODMAN_MAX_WAIT if ping.answer() is True else _MAX_WAIT


def gather_local(spec: Spec, seconds: float) -> Facts:
    """Returns the facts of this machine, its engine and Lima. Starts no container."""
    may_use_engine = spec.driver in ("auto", "docker")
    may_use_lima = spec.driver == "vm" or (spec.driver == "auto" and sys.platform == "darwin")
    get_engine = partial(read_engine, spec.name)
    get_lima = partial(read_lima, spec, seconds)
    program = NvidiaSmi()
    try:
        machine = TimedCall("This machine's file system", read_machine, max(seconds, _MAX_WAIT))
        smi = TimedCall("nvidia-smi", program.read, seconds)
        engine = TimedCall("The Docker engine", get_engine, seconds) if may_use_engine else None
        lima = TimedCall("Lima", get_lima, seconds + _LIMA_MARGIN) if may_use_lima else None
        return Facts(spec, machine.answer(), smi.answer(), _answer(engine), lima=_answer(lima))
    finally:
        program.kill()


def _effective_spec(spec: Spec, record: Record) -> Spec:
    """Returns the spec with the existing cluster's driver, or its whole spec if none was given."""
    if spec.driver not in ("auto", record.driver):
        return spec
    started = record.parsed_spec()
    if spec == Spec(name=spec.name, driver=spec.driver):
        return started
    return spec.with_unset_keys_from(started).model_copy(update={"driver": record.driver})


def _ask_cluster(record: Record, driver: Driver, seconds: float) -> TimedCall[ClusterView]:
    # Agents get half the time, so that a hanging agent does not hide the master's answer.
    read = partial(read_cluster, record, driver, seconds_for_agents=seconds / 2)
    return TimedCall(f"The cluster {record.name!r}", read, seconds)


def _ask_for_holders(
    view: ClusterView, login: Login | None, seconds: float
) -> TimedCall[list[OfferHolder]] | None:
    if not any(each.has_offers and each.name != QUEUE_FRAMEWORK for each in view.frameworks):
        return None
    read = partial(read_offer_holders, view.status.master_url, login)
    return TimedCall("The master", read, HOLD_SECONDS + seconds)


def _read_aws(spec: Spec) -> CloudAccount:
    return open_as(Billed, "ec2", spec.name).account(spec)


def _answer(call: TimedCall[T] | None) -> T | MeslabError | None:
    return call.answer() if call else None
