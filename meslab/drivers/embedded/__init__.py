"""Nodes as processes of the user, from Apache's own binary. docs/embedded.md explains how."""
