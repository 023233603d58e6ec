"""Clients for the HTTP APIs of Mesos. Their URLs come from Driver.url."""
