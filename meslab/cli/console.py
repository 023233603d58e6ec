"""Terminal output. Results go to stdout, and progress, warnings and errors go to stderr."""

import getpass
import json
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import typer

from meslab.base.errors import MeslabError
from meslab.base.reporter import Reporter


def escape_controls(text: str) -> str:
    """Returns the text with its control characters escaped, so that a terminal only shows them."""
    unprintable = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
    return re.sub(unprintable, lambda found: ascii(found[0])[1:-1], text)


def say(text: str, label: str = "", colour: str | None = None) -> None:
    """Prints a message on stderr."""
    prefix = typer.style(f"{label}: ", fg=colour, bold=True) if label else ""
    with suppress(OSError):  # a closed terminal must not stop the cleanup
        typer.echo(prefix + escape_controls(text), err=True)


def fail(error: MeslabError) -> None:
    say(str(error), "Error", "red")


def show(text: str) -> None:
    typer.echo(escape_controls(text))


def show_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def show_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints a table. No cell is cut or wrapped, so that grep and awk find whole values."""
    from rich.cells import cell_len, set_cell_size  # rich's own tables take long to import

    cells = [[re.sub(r"[\t\n]", " ", escape_controls(c)) for c in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells)
    typer.echo("\n".join([typer.style(next(lines), bold=True), *lines]))


class TerminalReporter(Reporter):
    def __init__(self, agrees: bool = False, quiet: bool = False) -> None:
        self.agrees, self._quiet = agrees, quiet

    def confirm(self, question: str) -> bool:
        if self.agrees or not sys.stdin.isatty():
            return self.agrees
        return typer.confirm(escape_controls(question), err=True)

    def password(self, prompt: str) -> str | None:
        return getpass.getpass(f"{escape_controls(prompt)}: ") if sys.stdin.isatty() else None

    def note(self, text: str) -> None:
        if not self._quiet:
            say(text)

    def warn(self, text: str) -> None:
        say(text, "Warning", "yellow")

    @contextmanager
    def activity(self, what: str) -> Iterator[Callable[[str], None]]:
        from rich.console import Console
        from rich.text import Text

        say(what)
        if not sys.stderr.isatty():
            yield lambda step: say(f"  {step}")
            return
        with Console(stderr=True).status("") as spinner:
            yield lambda step: spinner.update(Text(escape_controls(step)))

    @contextmanager
    def transfer(self, what: str, total_bytes: int) -> Iterator[Callable[[int], None]]:
        from rich import progress
        from rich.console import Console

        if not sys.stderr.isatty():
            say(f"{what}...")  # without a terminal, rich prints the bar only at the end
        columns = progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
        label = progress.TextColumn("{task.description}", markup=False)
        with progress.Progress(label, *columns, console=Console(stderr=True)) as bar:
            task = bar.add_task(escape_controls(what), total=total_bytes or None)
            [shown] = bar.tasks
            # The total is often the size of some files, and their archive is a little larger.
            limit = total_bytes or math.inf
            yield lambda size: bar.advance(task, min(size, limit - shown.completed))
