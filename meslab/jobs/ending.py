"""Turns a task's last status into an exit code and a reason."""

import re
from typing import NamedTuple

from meslab.base.recordio import Json
from meslab.spec.values import format_value

TIMED_OUT = 124
OUTPUT_REMOVED = "The output is lost: the command removed its sandbox's files."
_KILLED = 128 + 9
_SIGRTMIN = 34

# Mesos reports a signal only by its strsignal() text. These are Linux's texts, from signal 1 on.
_SIGNALS = (
    "Hangup,Interrupt,Quit,Illegal instruction,Trace/breakpoint trap,Aborted,Bus error,"
    "Floating point exception,Killed,User defined signal 1,Segmentation fault,"
    "User defined signal 2,Broken pipe,Alarm clock,Terminated,Stack fault,Child exited,Continued,"
    "Stopped (signal),Stopped,Stopped (tty input),Stopped (tty output),Urgent I/O condition,"
    "CPU time limit exceeded,File size limit exceeded,Virtual timer expired,"
    "Profiling timer expired,Window changed,I/O possible,Power failure,Bad system call"
)
_AGENT_LOST = ("REASON_AGENT_REMOVED", "REASON_AGENT_DISCONNECTED", "REASON_AGENT_RESTARTED")


class Ending(NamedTuple):
    exit_code: int
    reason: str | None = None


def ending_of(status: Json, agent: str, mem: float) -> Ending:
    message, reason = status.get("message", ""), status.get("reason")
    if status["state"] == "TASK_FINISHED":
        return Ending(0)
    if reason == "REASON_CONTAINER_LIMITATION_MEMORY":
        limit = f"{format_value(float(mem))} MB of memory"
        cause = f"The command was killed for using more than its {limit}."
        return Ending(_KILLED, f"{cause} Raise the limit with --mem.")
    if reason in _AGENT_LOST:
        return Ending(1, f"The agent {agent} was lost ({message}). See `meslab logs {agent}`.")
    code = _exit_code(message)
    if status["state"] == "TASK_KILLED":
        return Ending(code or 1, "The command was killed through Mesos.")
    if code is None:
        return Ending(1, f"Mesos reported {status['state']} on {agent}: {message or reason}.")
    if code == _KILLED and "signal" in message:
        hint = "If memory ran out, ask for more with --mem."
        return Ending(code, f"The command was killed by SIGKILL. {hint}")
    sentence = f"{message.replace('Command', 'The command')}."
    return Ending(code, sentence if "signal" in message else None)


def _exit_code(message: str) -> int | None:
    if exited := re.fullmatch(r"Command exited with status (\d+)", message):
        return int(exited[1])
    words = message.removeprefix("Command terminated with signal ").removesuffix(" (core dumped)")
    if real_time := re.fullmatch(r"Real-time signal (\d+)", words):
        return 128 + _SIGRTMIN + int(real_time[1])
    names = _SIGNALS.split(",")
    return 128 + names.index(words) + 1 if words in names else None
