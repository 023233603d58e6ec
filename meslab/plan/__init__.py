"""Spec and host facts in, nodes out. Nothing here does I/O."""
