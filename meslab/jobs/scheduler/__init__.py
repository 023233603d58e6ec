"""The process that runs one cluster's job queue. docs/architecture.md describes it.

On ssh and ec2 it runs on a host's own Python, so of other packages it may import only PACKAGES.

launcher     starts the process, and connects clients to it
process      runs the event loop, and exits when the queue is idle
server       reads the clients' requests, which `requests` answers
table        holds the unfinished jobs in order, and records what happens to them
database     stores the jobs and their tasks
framework    takes offers and status updates from Mesos, through a subscription
offer_book   answers the offers, as `allocation` shares them out among the jobs
tracker      follows each launched task until it has an outcome
pruning      removes old jobs
review       tells waiting jobs what they wait for
"""

PACKAGES = ("meslab", "platformdirs", "urllib3")
PROTOCOL = 2
"""The version of the requests. A scheduler exits when a client has a later version."""
MAX_JOBS = 20_000
"""How many unfinished jobs a queue may have."""
