"""The spec's section `vm`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from meslab.base.files import absolute
from meslab.spec.resources import megabytes
from meslab.spec.section import Integer, Section

_MAX_MEGABYTES = 64 * 1024 * 1024


def whole_megabytes(size: object) -> int:
    """Returns the megabytes of a size with its unit. Raises ValueError for anything else."""
    if (amount := megabytes(str(size))) is None:
        raise ValueError(f"{size!r} is not a size with its unit, such as 8G or 1536M")
    return round(min(amount, sys.maxsize))  # hundreds of digits parse as infinity


def size_text(amount: int) -> str:
    return f"{amount}M" if amount % 1024 else f"{amount // 1024}G"


def _size(given: Any, least: int) -> str:
    amount, text = whole_megabytes(given), str(given)
    if not least <= amount <= _MAX_MEGABYTES:
        shown = text if len(text) <= 20 else f"{text[:12]}...{text[-5:]}"
        raise ValueError(f"the size must be from {size_text(least)} to 64T, not {shown}")
    return size_text(amount)


def is_url(image: str) -> bool:
    return image.startswith(("https://", "http://"))


def _location(image: str) -> str:
    if not image or not image.isprintable() or ("://" in image and not is_url(image)):
        raise ValueError(f"{image!r} is neither the path of a disk image nor its https:// URL")
    return image


class Vm(Section):
    """The virtual machine. An unset key keeps its current value, or gets a default at creation."""

    cpus: Annotated[Integer, Field(ge=1, le=256)] | None = None
    memory: Annotated[str, BeforeValidator(partial(_size, least=1024))] | None = None
    disk: Annotated[str, BeforeValidator(partial(_size, least=10 * 1024))] | None = None
    image: Annotated[str, AfterValidator(_location)] | None = None

    def resolved(self, folder: Path) -> "Vm":
        if not self.image or is_url(self.image):
            return self
        return self.model_copy(update={"image": absolute(self.image, folder)})
