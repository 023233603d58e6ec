"""The process that runs one cluster's job queue. docs/architecture.md describes it.

On ssh and ec2 it runs on a host's own Python, so of other packages it may import only PACKAGES.

launcher     starts the process, and connects clients to it
server       answers the clients' requests
table        holds the unfinished jobs in order, and records what happens to them
database     stores the jobs and their tasks
framework    takes offers and status updates from Mesos, through a subscription
allocation   decides which tasks an offer goes to, and what is saved up
"""

PACKAGES = ("meslab", "platformdirs", "urllib3")
PROTOCOL = 1
"""The version of the requests. A scheduler exits when a client has a later version."""
MAX_JOBS = 20_000
"""How many unfinished jobs a queue may have."""
