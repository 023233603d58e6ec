"""Reads who holds each GPU of an agent, and how busy its real cards are."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from tempfile import TemporaryFile

from meslab.base.errors import MeslabError
from meslab.clients.endpoint import Endpoint
from meslab.drivers.interface import Driver, Streams
from meslab.drivers.nvidia_smi import CardUse, read_use
from meslab.plan.model import PlannedNode
from meslab.spec.resource import amount
from meslab.top.holders import Claim, Holder, read_claims, set_items
from meslab.top.poller import Poller

_HTTP_SECONDS, _SMI_SECONDS = 3.0, 6.0
_SMI = "timeout -s KILL 60 nvidia-smi -q -x"  # it hangs on a broken card
_SLOT_PREFIX = "/dev/nvidia-slot"
# Mesos does not report which devices it gave to a container, but the kernel knows. This prints
# the agent's devices, then a line for each container with those that its cgroup may read.
_DEVICES = r"""
devices=$(ls -dv /dev/nvidia[0-9]* /dev/nvidia-slot[0-9]* 2>/dev/null)
echo $devices
root=/sys/fs/cgroup
[ -e $root/cgroup.controllers ] || root=$root/devices
for container; do
  group=$(find $root/ -type d -name "$container" -print -quit)
  # On cgroup v2, Mesos keeps a container's processes in a child of its cgroup.
  [ ! -d "$group/leaf" ] || group=$group/leaf
  echo $(
    [ -n "$group" ] && echo 0 >"$group/cgroup.procs" || exit
    for device in $devices; do [ ! -r $device ] || echo $device; done
  )
done
"""
# An embedded executor writes the ids of a card's framework and task into the card's lock file.
_HOLDERS = 'for file; do cat "$file"; echo; done'


@dataclass(frozen=True)
class GpuRow:
    """A GPU, a slot of a shared GPU, or a whole agent that cannot be asked."""

    agent: str
    state: str
    """`held` or `free`. For a whole agent, `stopped`, `paused` or `unreachable`."""
    gpu_mode: str
    fenced: bool
    real: bool
    """Whether the agent has physical cards."""
    card: str | None = None
    """The device on a fenced agent, or the UUID of a counted card. None if it is not known."""
    slot: int | None = None
    uuid: str | None = None
    model: str | None = None
    utilization: int | None = None  # percent
    memory_used: int | None = None  # MiB
    memory_total: int | None = None
    holder: Holder | None = None


_Place = tuple[str, int | None]
"""A card and a slot."""


def gpu_count(node: PlannedNode) -> int:
    return int(amount(node.resources, "gpus"))


def bare_row(node: PlannedNode, state: str) -> GpuRow:
    return GpuRow(node.name, state, node.gpu_mode, node.fences_gpus, bool(node.cards))


class AgentReader:
    """Reads one agent's GPUs again and again. It remembers each container's devices."""

    def __init__(self, node: PlannedNode, driver: Driver) -> None:
        self._node, self._driver = node, driver
        self._devices: list[str] = []  # those that Mesos hands out
        self._shared_card: str | None = None
        self._opens: dict[tuple[Claim, ...], list[str]] = {}
        self._use = Poller(lambda: read_use(self._execute(_SMI)), _SMI_SECONDS, brief_wait=0.5)

    def rows(self) -> list[GpuRow]:
        """Returns a row for each GPU. Raises MeslabError if the agent does not answer."""
        node = self._node
        url = self._driver.url(node.address)
        with closing(Endpoint(node.name, url, _HTTP_SECONDS, login=node.login)) as agent:
            state = agent.get("/state")
        claims = read_claims(state)
        if node.landlock_devices:
            places, names = self._landlocked(list(node.landlock_devices.values()), claims)
        elif node.fences_gpus:
            places, names = self._fenced(claims)
        else:
            places = {item: _place_of(item) for item in set_items(state["resources"])}
            names = [claim.item for claim in claims]
        holders = {name: claim.holder for name, claim in zip(names, claims, strict=True)}
        unplaced = [c.holder for name, c in zip(names, claims, strict=True) if name not in places]
        if unplaced:  # such a holder may be using any of the other cards
            places = {name: place for name, place in places.items() if name in holders}
        cards = self._cards() if node.cards and (places or node.shares_its_gpu) else {}
        rows = [self._row(place, holders.get(name), cards) for name, place in places.items()]
        rows += [self._row(None, holder, cards) for holder in unplaced]
        return rows + [self._row(None, None, cards)] * (gpu_count(node) - len(rows))

    def _row(
        self, place: _Place | None, holder: Holder | None, cards: dict[str, CardUse]
    ) -> GpuRow:
        card, slot = place or (self._only_card(), None)
        row = bare_row(self._node, "held" if holder else "free")
        row = replace(row, card=card, slot=slot, holder=holder)
        if not (use := cards.get(card or "")):
            return row
        return replace(
            row,
            uuid=use.uuid,
            model=use.model,
            utilization=use.utilization,
            memory_used=use.memory_used,
            memory_total=use.memory_total,
        )

    def _only_card(self) -> str | None:
        """Returns the card of an agent whose GPUs are all slots of that card."""
        node = self._node
        is_named = node.shares_its_gpu and node.cards and not node.container
        return node.cards[0] if is_named else self._shared_card

    def _cards(self) -> dict[str, CardUse]:
        """Returns the real cards by UUID and by device, or nothing if nvidia-smi fails."""
        self._use.start()
        with suppress(TimeoutError, MeslabError):
            cards = self._use.result()
            return {name: c for c in cards for name in (c.uuid, f"/dev/nvidia{c.minor}")}
        return {}

    def _landlocked(
        self, devices: list[str], claims: Sequence[Claim]
    ) -> tuple[dict[str, _Place], list[str | None]]:
        """Returns what `_fenced` does, on the embedded driver. Its slots have no names."""
        if self._node.shares_its_gpu:
            return {}, [None] * len(claims)
        files = (f"{device.removeprefix('/dev/')}.holder" for device in devices)
        left = dict(zip(devices, self._execute(_HOLDERS, *files).split("\n"), strict=False))
        names: list[str | None] = []
        for claim in claims:
            names.append(next((each for each in left if left[each] == claim.task_key), None))
            left.pop(names[-1] or "", None)
        return {device: (device, None) for device in devices}, names

    def _fenced(self, claims: Sequence[Claim]) -> tuple[dict[str, _Place], list[str | None]]:
        """Returns the place of each device, and the device of each claim."""
        containers = {
            claim.container: tuple(each for each in claims if each.container == claim.container)
            for claim in claims
        }
        self._opens = {key: each for key, each in self._opens.items() if key in containers.values()}
        new = [each for each in containers.values() if each not in self._opens]
        if new or not self._devices:
            self._probe(new)
        # The tasks of a pod share one cgroup, so each can open all of the pod's devices.
        left = {name: iter(self._opens.get(each, [])) for name, each in containers.items()}
        places: dict[str, _Place] = {
            device: (self._shared_card, slot) if self._shared_card else (device, None)
            for slot, device in enumerate(self._devices)
        }
        return places, [next(left[claim.container], None) for claim in claims]

    def _probe(self, containers: Sequence[tuple[Claim, ...]]) -> None:
        output = self._execute(_DEVICES, *(claims[0].container for claims in containers))
        present, *lines = (line.split() for line in output.split("\n"))
        slots = [each for each in present if each.startswith(_SLOT_PREFIX)]
        cards = [each for each in present if each not in slots]
        self._devices = (slots or cards)[: gpu_count(self._node)]
        self._shared_card = cards[0] if slots and cards else None
        for claims, line in zip(containers, lines, strict=False):
            opens = [each for each in line if each in self._devices]
            if len(opens) == len(claims):  # otherwise Mesos is still setting up the cgroup
                self._opens[claims] = opens

    def _execute(self, script: str, *arguments: str) -> str:
        with TemporaryFile() as stdout, TemporaryFile() as stderr:
            words = ["sh", "-c", script, "meslab", *arguments]
            self._driver.execute(self._node, words, Streams(None, stdout, stderr))
            stdout.seek(0)
            return stdout.read().decode(errors="replace")


def _place_of(item: str) -> _Place:
    card, _, slot = item.partition(".")
    return card, int(slot) if slot.isdecimal() else None
