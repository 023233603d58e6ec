"""Parses, calls the library, and prints. Commands import the library late, to keep --help quick."""
