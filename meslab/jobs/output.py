"""Brings a running task's stdout and stderr to the user."""

import io
import threading
from typing import BinaryIO

from meslab.clients.endpoint import UnreachableError
from meslab.clients.sandbox import SandboxFile

_QUICKEST, _SLOWEST = 0.02, 0.25
_LONGEST_LINE = 1 << 16


class Sink:
    """Where one of a task's streams goes: on to a file, or else into memory."""

    def __init__(self, target: BinaryIO | None, lock: threading.Lock, whole_lines: bool) -> None:
        self._kept = io.BytesIO()
        self._target = self._kept if target is None else target
        self._lock = lock
        self._whole_lines = whole_lines  # so that tasks side by side do not tear each other's
        self._held = b""

    def write(self, piece: bytes) -> int:
        data = self._held + piece
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if not self._whole_lines or len(data) - end > _LONGEST_LINE:
            end = len(data)
        self._held = data[end:]
        self._pass_on(data[:end])
        return len(piece)

    def finish(self) -> None:
        shared = self._target is not self._kept
        self._pass_on(self._held + b"\n" if self._held and shared else self._held)
        self._held = b""

    def text(self) -> str:
        return self._kept.getvalue().decode(errors="replace")

    def _pass_on(self, data: bytes) -> None:
        if data:
            with self._lock:
                self._target.write(data)
                self._target.flush()


def follow(streams: list[tuple[SandboxFile, Sink]], ended: threading.Event) -> bool:
    """Copies until the task has ended and all is read. False if the agent was gone by then."""
    pause = _QUICKEST
    try:
        while True:
            last_round = ended.is_set()
            try:
                copied = sum(sink.write(file.read()) for file, sink in streams)
            except UnreachableError:
                if ended.is_set():  # until then, it is for the master to say that it is lost
                    return False
                copied = 0
            if last_round and not copied:
                return True
            pause = _QUICKEST if copied else min(pause * 1.5, _SLOWEST)
            ended.wait(0 if copied else pause)
    finally:
        for _, sink in streams:
            sink.finish()
