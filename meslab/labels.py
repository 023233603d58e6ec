"""The labels that meslab puts on its own tasks."""

# Asks the embedded executor, which has no cgroups, to hold the task to its memory by watching it.
ENFORCE_MEMORY = "meslab.enforce_memory"
