"""The command `top`."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from meslab.cli import options
from meslab.cli.console import TerminalReporter, escape_controls, show, show_json

if TYPE_CHECKING:
    from meslab.top.gpus import GpuRow
    from meslab.top.holders import Holder
    from meslab.top.monitor import Monitor, Snapshot
    from meslab.top.waiting import Waiter

_REFRESH_SECONDS = 2.0
_MAX_WAITERS = 10
_MAX_LIVE_CELL = 24


def top(
    name: options.Name = None, as_json: options.Json = False, debug: options.Debug = False
) -> None:
    """Show who holds each GPU, and what waits. On a terminal, refresh until Ctrl-C."""
    from rich.console import Console

    from meslab.top.monitor import Monitor

    cluster = options.cluster_from(name)
    if as_json:
        show_json(cluster.top())
        return
    monitor = Monitor(cluster.name, cluster.jobs, TerminalReporter())
    if sys.stdout.isatty() and Console().is_interactive:
        _watch(cluster.name, monitor)
    else:
        show("\n".join(screen_lines(cluster.name, monitor.snapshot())))


def _watch(name: str, monitor: Monitor) -> None:
    from rich.live import Live
    from rich.text import Text

    with Live(Text("Reading the GPUs..."), screen=True, auto_refresh=False) as live:
        while True:
            started = time.monotonic()
            lines = screen_lines(name, monitor.snapshot(), live.console.height)
            live.update(Text("\n".join(lines), no_wrap=True, overflow="ellipsis"), refresh=True)
            time.sleep(max(started + _REFRESH_SECONDS - time.monotonic(), 0.1))


def screen_lines(name: str, snapshot: Snapshot, height: int | None = None) -> list[str]:
    """Returns the lines of the view. With a height, it shortens long cells and the list of GPUs."""
    states = [row.state for row in snapshot.gpus]
    summary = f"{states.count('held')} held, {states.count('free')} free"
    head = [f"GPUs of the cluster {name}: {summary}.", *map(_one_line, snapshot.notices), ""]
    longest = _MAX_LIVE_CELL if height else sys.maxsize
    gpus = _table(list(map(_gpu_cells, snapshot.gpus)), longest) or ["No agent has GPUs."]
    waiting = _table(list(map(_waiter_cells, snapshot.waiting[:_MAX_WAITERS])), longest)
    if (more := len(snapshot.waiting) - _MAX_WAITERS) > 0:
        waiting.append(f"... and {more} more. `meslab jobs` and `meslab apps` list them all.")
    tail = ["", *(waiting or ["Nothing waits."])]
    if height and len(gpus) > (room := max(height - len(head) - len(tail), 3)):
        hidden = len(gpus) - room + 1
        gpus[room - 1 :] = [f"... and {hidden} more. `meslab top | less` shows them all."]
    return head + gpus + tail


def _gpu_cells(row: GpuRow) -> dict[str, str | None]:
    holder = row.holder
    has_memory = row.memory_used is not None and row.memory_total is not None
    return {
        "AGENT": row.agent,
        "GPU": _card_name(row),
        "STATE": row.state,
        "USE": None if row.utilization is None else f"{row.utilization}%",
        "MEMORY (MiB)": f"{row.memory_used}/{row.memory_total}" if has_memory else None,
        "HELD FOR": _age(holder.since) if holder and holder.since else None,
        "FRAMEWORK": holder.framework if holder else None,
        "JOB": holder.job if holder else None,
        "USER": holder.user if holder else None,
        "LABEL": holder.label if holder else None,
        "TASK": _task_name(holder) if holder else None,
    }


def _card_name(row: GpuRow) -> str | None:
    if row.state not in ("held", "free"):
        return None
    if not row.card:
        return f"({row.gpu_mode})"
    # The first group of a UUID is enough to tell cards apart.
    name = "-".join(row.card.removeprefix("/dev/").split("-")[:2])
    slot = "" if row.slot is None else f".{row.slot}"
    return name + slot + ("" if row.real else " (virtual)")


def _task_name(holder: Holder) -> str:
    return holder.id if holder.kind == "task" else f"executor {holder.id}"


def _age(since: str) -> str:
    age = time.time() - datetime.fromisoformat(since).timestamp()
    minutes, seconds = divmod(max(int(age), 0), 60)  # an agent's clock may be ahead
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _waiter_cells(waiter: Waiter) -> dict[str, str | None]:
    return {
        "WAITING": waiter.id,
        "STATE": waiter.state,
        "GPUS": str(waiter.gpus),
        "USER": waiter.user,
        "LABEL": waiter.label,
        "REASON": waiter.reason,
    }


def _table(rows: Sequence[dict[str, str | None]], longest: int) -> list[str]:
    """Returns a table's lines, without its empty columns. The last column is never shortened."""
    from rich.cells import cell_len, set_cell_size

    headings = [key for key in rows[0] if any(row[key] for row in rows)] if rows else []
    columns = []
    for heading in headings:
        cells = [heading, *(_one_line(row[heading] or "-") for row in rows)]
        width = max(map(cell_len, cells))
        if width > longest and heading != headings[-1]:
            width = longest
            cells = [
                c if cell_len(c) <= width else set_cell_size(c, width - 3) + "..." for c in cells
            ]
        columns.append([set_cell_size(cell, width) for cell in cells])
    return ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]


def _one_line(text: str) -> str:
    return " ".join(escape_controls(text).split())
