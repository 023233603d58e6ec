"""Shows and frees what a cluster's old sandboxes, jobs and images take."""
