"""What clients send to the scheduler, and what it stores. Each of these is kept as JSON."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from meslab.base.errors import RESUME_HINT
from meslab.base.recordio import Json
from meslab.drivers.interface import TaskCommand
from meslab.drivers.loopback import LOOPBACK
from meslab.jobs.job import Job
from meslab.plan.model import Plan

UNFINISHED_STATES = ("queued", "waiting", "running")
JOB_STATES = (*UNFINISHED_STATES, "finished", "failed", "killed", "lost")
LIVE_TASK_STATES = ("starting", "running")
KILLED = 143
"""The exit code of a job that `meslab kill` has ended."""


@dataclass(frozen=True)
class Settings:
    """The cluster as the scheduler sees it."""

    nodes: list[Json]
    addresses: dict[str, str]
    """The address of each host name. Any other name is reached on loopback."""
    max_master_outage: float
    """The seconds for which a foreground run outlasts a master that does not answer."""
    max_client_absence: float
    """The seconds for which a foreground run outlasts the connection to its client."""
    trusts_any_master: bool
    """False if another cluster may take a dead master's port. A client then confirms new ones."""

    @cached_property
    def plan(self) -> Plan:
        return Plan.from_json({"nodes": self.nodes})

    def running(self) -> set[str]:
        """Returns the masters to try, which are all: the scheduler has no driver to ask."""
        return {node.name for node in self.plan.masters}

    def url(self, address: tuple[str, int]) -> str:
        host, port = address
        local = host if host.startswith("127.") else LOOPBACK  # embedded agents have their own
        return f"http://{self.addresses.get(host, local)}:{port}"


@dataclass(frozen=True)
class Submission:
    """All that the scheduler needs to run a job. It never changes."""

    job: Job
    command: TaskCommand
    request: Json
    """The job as the user asked for it, which `retry` starts from."""
    user: str
    detached: bool
    token: str
    """A random name, by which a submission that is sent twice makes one job."""
    indices: list[int] | None = None
    """The indices of the tasks, if they are not 0 to count - 1."""
    notices: list[str] = field(default_factory=list)

    def to_json(self) -> Json:
        return vars(self) | {"job": vars(self.job), "command": vars(self.command)}

    @classmethod
    def from_json(cls, data: Json) -> "Submission":
        parsed: Json = {"job": Job(**data["job"]), "command": TaskCommand(**data["command"])}
        return cls(**data | parsed)

    def summary(self) -> Json:
        """Returns the part that `jobs` shows."""
        shown = "command", "gpus", "count", "label", "priority", "after"
        return {key: getattr(self.job, key) for key in shown} | {
            "user": self.user,
            "indices": self.indices,
            "folders": list(self.command.folders),
        }


class Attempt(NamedTuple):
    """One launch of a task."""

    task: int
    number: int = 0
    failures: int = 0
    """How many earlier launches count against --retries."""


class Outcome(NamedTuple):
    state: str
    exit_code: int
    reason: str | None = None


CLIENT_DIED = Outcome("killed", KILLED, "The job was ended because its `meslab run` had died.")


class Pause(NamedTuple):
    """A time in which nothing is launched, because nodes are stopped or are being replaced."""

    since: float
    agents: list[str] | None
    """The agents whose tasks are ended, or None if the whole cluster stops."""

    @property
    def outcome(self) -> Outcome:
        """Returns the outcome of the tasks that are ended."""
        cause = "`meslab stop`" if self.agents is None else "a change of the cluster's spec"
        return Outcome("killed", KILLED, f"The task was ended by {cause}.")

    @property
    def reason(self) -> str:
        """Returns what the waiting jobs wait for."""
        if self.agents is None:
            return f"The cluster is stopped. {RESUME_HINT}"
        return "The queue is paused until `meslab up` has changed the cluster."

    def ends(self, task: "TaskRecord") -> bool:
        return self.agents is None or task.agent in self.agents


@dataclass(slots=True)
class JobStatus:
    submitted: float | None
    state: str = "queued"
    exit_code: int | None = None
    reason: str | None = None
    agents: list[str] = field(default_factory=list)
    started: float | None = None
    ended: float | None = None
    deadline: float | None = None
    notices: list[str] = field(default_factory=list)
    launched: int = 0
    """How many of the tasks have been launched, in the order of their indices."""
    relaunches: list[Attempt] = field(default_factory=list)
    """The tasks that are to be launched once more."""
    gang_attempt: Attempt | None = None
    """The attempt that all tasks of a restarted gang are on."""
    failure: Outcome | None = None
    """The failure that decides the exit code: of the lowest index, or a gang's first."""
    failed_task: int = 0
    stop: Outcome | None = None
    """Why the job is being ended early. Its killed tasks get this outcome."""
    unlaunched: Outcome | None = None
    """The outcome of the tasks that will never be launched."""

    def to_json(self) -> Json:
        return {name: getattr(self, name) for name in self.__slots__}

    @classmethod
    def from_json(cls, data: Json) -> "JobStatus":
        tuples: dict[str, Any] = dict.fromkeys(("failure", "stop", "unlaunched"), Outcome)
        tuples["gang_attempt"] = Attempt
        parsed = {key: kind(*data[key]) for key, kind in tuples.items() if data[key]}
        parsed["relaunches"] = [Attempt(*each) for each in data["relaunches"]]
        return cls(**data | parsed)


@dataclass
class TaskRecord:
    """One attempt of one task, from just before its launch."""

    job: str
    index: int
    attempt: int
    failures: int
    agent: str
    agent_id: str
    address: list[Any]
    """The agent's host name and port."""
    sandbox: str
    """The sandbox's path in the agent's file API."""
    executor_id: str
    amounts: dict[str, float]
    cards: list[str]
    started: float
    state: str = "starting"
    """Also `running`, a job's final state, or `withdrawn` if the launch never took place."""
    container_id: Json | None = None
    exit_code: int | None = None
    reason: str | None = None
    ended: float | None = None
    output_size: int | None = None
    """The size of the scheduler's copy of the output, or None if only the sandbox has it."""

    @property
    def id(self) -> str:
        return f"{self.job}.{self.index}.{self.attempt}"

    @property
    def is_live(self) -> bool:
        return self.state in LIVE_TASK_STATES
