"""The programs that run inside an embedded node. They use the standard library alone.

starter               exits once it has forked the nodes
  supervisor          one for each node
    sh                for an agent with cards: shows other clusters that the cards are held
    daemon            Apache's master or agent, called through abi
      fetcher         mesos-fetcher
      switchboard     mesos-io-switchboard, one for each terminal or session
      launcher        mesos-containerizer, one for each container
        executor      mesos-executor, mesos-default-executor, a framework's own, or the dispatcher
          worker      under the dispatcher only, one for each running task
            the task
      launcher        one for each nested container: a task of a group, a check or a session
        the command
"""

NODE_VARIABLE = "MESLAB_NODE_FOLDER"  # the environment variable that names the node of a process
STARTER_NAME = "_" * 64
"""The starter's name in NODE_VARIABLE. It is long so that any node's name can overwrite it."""
PID_FILE = "pid"
LOG_FILE = "log"
CARDS_FILE = "cards.json"
"""The file in an agent's folder that says which physical GPUs its tasks may use."""
TASK_CARDS_FILE = "task-gpus"
"""The file in a sandbox that lists the devices of a fenced task."""
SUPERVISOR_NAME = "meslab-node"
ENFORCE_MEMORY = "meslab.enforce_memory"
"""The task label that asks the executor, which has no cgroups, to watch the task's memory."""
VARIABLES_IN_DATA = "meslab.variables_in_data"
"""The task label which says that `data` has further variables, as JSON. Mesos shows no `data`."""
WRAPPED_VARIABLE = "MESLAB_WRAPPED_VARIABLE_"
"""With a number, the name of a variable that holds NAME=VALUE for with_variables.py."""

PROGRAMS = {
    "mesos-containerizer": "launcher",
    "mesos-executor": "executor",
    "mesos-default-executor": "default_executor",
    "mesos-fetcher": "fetcher",
    "mesos-io-switchboard": "switchboard",
}
