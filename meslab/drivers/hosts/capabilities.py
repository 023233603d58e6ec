"""Works out the capabilities of the ssh and ec2 drivers, and checks for their libraries."""

from collections.abc import Sequence
from importlib.util import find_spec

from meslab.base.errors import MeslabError
from meslab.drivers.engine.marathon_image import default_marathon
from meslab.drivers.engine.node_image import default_base
from meslab.plan.facts import Capabilities, HostSlot
from meslab.plan.services import platform_of
from meslab.spec.model import Spec

_LIBRARIES = {
    "ssh": ("paramiko", "ansible_runner", "ansible", "pathspec"),
    "ec2": ("boto3", "paramiko", "ansible_runner", "ansible", "pathspec"),
}


def check_installed(driver: str) -> None:
    if missing := [name for name in _LIBRARIES[driver] if not find_spec(name)]:
        raise MeslabError(
            f"The {driver} driver needs {', '.join(missing)}, from meslab's extra [{driver}].",
            f"In meslab's clone, run: pip install '.[{driver}]'",
        )


def hosts_capabilities(
    driver: str, spec: Spec, host_slots: Sequence[HostSlot], architecture: str, why_no_gpus: str
) -> Capabilities:
    """Returns the capabilities. `architecture` is that of the first host, where Marathon runs."""
    cards = max(slot.cards for slot in host_slots)
    for_amd64 = platform_of(spec.images.marathon or default_marathon())
    no_marathon = for_amd64 and architecture != "x86_64"
    why_not = f"Marathon's image is for x86_64, and {host_slots[0].name} is not."
    return Capabilities(
        driver=driver,
        gpu_modes=(*(["nvidia"] if cards else []), "virtual", "counted"),
        marathon=not no_marathon,
        many_masters=True,
        alternative=why_not if no_marathon else "",
        gpu_limit="" if cards else why_no_gpus,
        cards=cards,
        holders=" ".join(f"{slot.name}: {slot.holders}" for slot in host_slots if slot.holders),
        base_image=default_base(),
        marathon_image=default_marathon(),
        host_slots=tuple(host_slots),
    )
