"""Finds and removes the sandboxes of an agent's ended tasks."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import PurePosixPath

from meslab.clients.sandbox import DISPATCHER
from meslab.lifecycle.housekeeping.agents import AgentAccess, live_tasks

# Prints the time, the mounts, and then when each sandbox last changed. The folders of a
# dispatcher's tasks count as sandboxes too.
_LIST = r"""
printf '%s\0' "$(date +%s.%N)" "$(cut -d ' ' -f 5 /proc/self/mountinfo)"
shopt -s nullglob dotglob
for runs in "$1"/slaves/*/frameworks/*/executors/*/runs; do
  [[ $runs != "$1"/slaves/latest/* ]] || continue
  printf '%s\0' "$runs"/*
  [[ $runs != */executors/"$2"*/runs ]] || printf '%s\0' "$runs"/*/tasks/*
done | { grep -zv -e '/runs/latest$' -e '/runs/latest/tasks/[^/]*$' -e '^$' || true; } |
  { xargs -0 -r stat --printf '%.3Y %n\0' 2>/dev/null || true; }
"""
# A task that is not root may have made a folder read-only. Neither command follows a link.
_REMOVE = r"""
xargs -0 -r sh -c '
  rm -rf --one-file-system -- "$@" 2>/dev/null && exit
  find "$@" -xdev -type d -exec chmod u+rwx {} \; 2>/dev/null; rm -rf --one-file-system -- "$@"
' -
"""


def ended_sandboxes(
    agent: AgentAccess, unfinished_jobs: Callable[[], Collection[str]], min_age: float
) -> dict[str, int]:
    """Returns the size of each sandbox that nothing needs, by its path."""
    # The sandboxes are listed first, so that one which is made meanwhile is never taken for ended.
    now, mounts, *listed = agent.shell(_LIST, agent.node.flags["work_dir"], DISPATCHER)
    executors, jobs = agent.live_executors(), unfinished_jobs()
    containers = {executor["container"] for executor in executors}
    tasks = {task["id"] for executor in executors for task in live_tasks(executor)}
    # A persistent volume that Mesos has failed to unmount is still in its sandbox.
    needed = [PurePosixPath(_unescaped(mount)) for mount in mounts.split("\n")]
    found = []
    for changed, _, text in (each.partition(" ") for each in listed):
        path = PurePosixPath(text)
        is_task_folder = path.parent.name == "tasks"
        owner = path.name if is_task_folder else path.parent.parent.name
        is_live = path.name in (tasks if is_task_folder else containers)
        is_recent = min_age and float(now) - float(changed) < min_age
        # The scheduler may have yet to copy the output of a task whose job has not ended.
        if is_live or owner.partition(".")[0] in jobs or is_recent:
            needed.append(path)
        else:
            found.append(path)
    holders = {folder for path in needed for folder in (path, *path.parents)}
    free = {path for path in found if path not in holders}
    return agent.sizes(sorted(str(path) for path in free if free.isdisjoint(path.parents)))


def remove_sandboxes(agent: AgentAccess, paths: Sequence[str]) -> None:
    agent.shell(_REMOVE, stdin=paths)


def _unescaped(mount: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), mount)
