"""Cleans a running cluster, for `meslab reset` and between tests. `steps` is the entry point."""
