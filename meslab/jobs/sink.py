"""Writes a task's output to a file that other tasks may be writing to as well."""

import io
import threading
from collections.abc import Callable
from typing import BinaryIO

_LONGEST_LINE = 1 << 16


class Sink:
    """Writes a task's stdout or stderr to the target file, or without one to a buffer."""

    def __init__(self, target: BinaryIO | None, lock: threading.Lock, whole_lines: bool) -> None:
        self._buffer = io.BytesIO()
        self._target = self._buffer if target is None else target
        self._lock = lock
        self._whole_lines = whole_lines  # so that parallel tasks do not split each other's lines
        self._marker = self._held_back = b""

    def skip_to(self, marker: bytes, on_marker: Callable[[], None]) -> None:
        """Drops the output up to the marker. If no marker comes, `finish` writes everything."""
        self._marker, self._on_marker = marker, on_marker

    def write(self, piece: bytes) -> None:
        data = self._held_back + piece
        if self._marker and self._marker not in data:
            self._held_back = data
            return
        if self._marker:
            data, self._marker = data.partition(self._marker)[2], b""
            self._on_marker()
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 if self._whole_lines else len(data)
        if len(data) - end > _LONGEST_LINE:
            end = len(data)
        self._held_back = data[end:]
        self._emit(data[:end])

    def finish(self) -> None:
        rest, self._held_back = self._held_back, b""
        is_shared = self._whole_lines and self._target is not self._buffer
        self._emit(rest + b"\n" if rest and is_shared else rest)

    def text(self) -> str:
        return self._buffer.getvalue().decode(errors="replace")

    def _emit(self, data: bytes) -> None:
        if data:
            with self._lock:
                self._target.write(data)
                self._target.flush()
