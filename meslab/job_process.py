"""Migrates a cluster's jobs, when a job of the release before the queue starts the next job.

That release starts this module by name, as `job_process CLUSTER JOB`.
"""

import os
import sys

from meslab.api.cluster import connect

if __name__ == "__main__":
    os.closerange(3, 1024)  # the job's lock, which says that a process runs the job
    connect(sys.argv[1]).jobs(state="queued")
