"""One connection of the framework to the master. Its threads do all the waiting for the master."""

import queue
import threading
import traceback
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from meslab.base.errors import RESTART_HINT, MeslabError
from meslab.base.recordio import Json
from meslab.clients.endpoint import RefusedError, UnreachableError
from meslab.clients.master import QUEUE_FRAMEWORK
from meslab.clients.scheduler import Scheduler
from meslab.jobs.agents import AgentView, ClusterAgents
from meslab.jobs.scheduler.loop import Loop
from meslab.jobs.scheduler.model import Settings

_INFO = {
    "name": QUEUE_FRAMEWORK,
    "user": "root",
    "capabilities": [{"type": "GPU_RESOURCES"}, {"type": "MULTI_ROLE"}],
    "failover_timeout": 30 * 86_400.0,  # for so long the master keeps the tasks of a dead scheduler
}


@dataclass(frozen=True)
class Handlers:
    """The functions that a subscription calls in the loop."""

    on_subscribed: Callable[[str, str], None]
    """Gets the ids of the framework and the master."""
    on_agents: Callable[[list[AgentView]], None]
    on_event: Callable[[Json], None]
    on_role_refused: Callable[[str, str], None]
    on_closed: Callable[[MeslabError], None]


class Subscription:
    def __init__(
        self,
        loop: Loop,
        settings: Settings,
        handlers: Handlers,
        framework_id: str | None,
        master_id: str | None,
        likely_roles: Sequence[str],
    ) -> None:
        """Subscribes in the background. A `master_id` refuses any other master.

        The framework begins with no role, or if ACLs forbid that, with one of `likely_roles`.
        """
        self._likely_roles = likely_roles
        self._loop, self._handlers = loop, handlers
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._accepted_roles: list[str] = []
        self._is_closed = False
        self._info: Json = _INFO | ({"id": {"value": framework_id}} if framework_id else {})
        if login := settings.plan.login:  # or UPDATE_FRAMEWORK would seem to change the principal
            self._info["principal"] = login.principal
        self.roles: set[str] = set()
        self.known_agents: set[str] = set()
        """The ids of the agents that the framework knows. An offer of another has them read."""
        self.agents = ClusterAgents(settings.plan, settings)
        threading.Thread(target=self._read, args=[master_id], daemon=True).start()

    def call(self, kind: str, **arguments: Any) -> None:
        """Sends a call after all earlier calls. A failure closes the subscription."""
        self._calls.put(lambda: self._scheduler.call(kind, **arguments))

    def accept(self, on_refused: Callable[[str], None], **arguments: Any) -> None:
        """Sends an ACCEPT. `on_refused` gets the reason if the master cannot parse the call."""

        def send() -> None:
            try:
                self._scheduler.call("ACCEPT", **arguments)
            except RefusedError as error:
                if error.body.startswith(b"Failed to"):
                    self._post(on_refused, error.body.decode(errors="replace").strip())
                raise

        self._calls.put(send)

    def add_roles(self, roles: Collection[str]) -> None:
        """Adds roles one by one, so that a role that the master refuses affects no other."""
        for role in set(roles) - self.roles:
            self.roles.add(role)
            self._calls.put(partial(self._add_role, role))

    def tear_down(self, then: Callable[[bool], None]) -> None:
        """Removes the framework. `then` is called in the loop, with whether that has worked."""

        def send() -> None:
            is_done = False
            with suppress(MeslabError):
                self._scheduler.call("TEARDOWN")
                is_done = True
            self._loop.post(partial(then, is_done))

        self._calls.put(send)

    def close(self) -> None:
        """Stops calling the handlers. The calls that are queued are still sent."""
        self._is_closed = True
        self._calls.put(None)

    def _add_role(self, role: str) -> None:
        info = self._info | {"roles": [*self._accepted_roles, role]}
        try:
            self._scheduler.call("UPDATE_FRAMEWORK", framework_info=info)
            self._accepted_roles.append(role)
        except RefusedError as error:
            if b"is not subscribed" in error.body or b"cannot be found" in error.body:
                raise
            why = error.body.decode(errors="replace").strip()
            self._post(self._handlers.on_role_refused, role, why)

    def _read(self, master_id: str | None) -> None:
        error: MeslabError = UnreachableError("The master closed the connection.", RESTART_HINT)
        try:
            with closing(self.agents):
                self._subscribe(master_id)
                for event in self._scheduler.events:
                    offers = event.get("offers", {}).get("offers", [])
                    if {each["agent_id"]["value"] for each in offers} - self.known_agents:
                        self._post(self._handlers.on_agents, self.agents.refresh())
                    self._post(self._handlers.on_event, event)
        except MeslabError as caught:
            error = caught
        finally:
            self._post(self._handlers.on_closed, error)

    def _subscribe(self, expected_master: str | None) -> None:
        master_id = self.agents.master.operator("GET_MASTER").get("master_info", {}).get("id")
        if expected_master not in (None, master_id):
            raise UnreachableError("Another master answers at the cluster's port.", RESTART_HINT)
        self._post(self._handlers.on_agents, self.agents.refresh())
        self._scheduler = self._first_authorized()
        is_new = "id" not in self._info
        self._info = self._info | {"id": {"value": self._scheduler.framework_id}}
        threading.Thread(target=self._send, daemon=True).start()
        self._loop.post(partial(self._announce, master_id, is_new))

    def _first_authorized(self) -> Scheduler:
        for roles in [], *([role] for role in self._likely_roles):
            try:
                scheduler = Scheduler(self.agents.master, self._info | {"roles": roles})
            except MeslabError as error:
                if "Not authorized" not in error.cause:
                    raise
                refusal = error
            else:
                self._accepted_roles, self.roles = roles, set(roles)
                return scheduler
        raise refusal

    def _announce(self, master_id: str, is_new: bool) -> None:
        if not self._is_closed:
            self._handlers.on_subscribed(self._scheduler.framework_id, master_id)
        elif is_new:  # nobody else knows this framework's id
            self._loop.in_thread(self._scheduler.teardown, lambda _: None)

    def _send(self) -> None:
        while call := self._calls.get():
            try:
                call()
            except MeslabError as error:
                self._post(self._handlers.on_closed, UnreachableError(error.cause, error.fix))
            except Exception as error:  # or no later call would ever be sent
                traceback.print_exc()
                self._post(self._handlers.on_closed, UnreachableError(f"A call failed: {error!r}."))

    def _post(self, handler: Callable[..., None], *arguments: object) -> None:
        self._loop.post(lambda: None if self._is_closed else handler(*arguments))
