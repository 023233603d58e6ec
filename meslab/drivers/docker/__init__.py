"""Nodes as containers on a Docker engine."""
