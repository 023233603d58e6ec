"""Where nodes run. Nothing is imported here, since the embedded runtime starts through it."""
