"""Submits commands to a cluster's job queue, and follows them. scheduler/ runs the queue."""
