"""The entry point that installed `snodes` scripts import."""

from snodes.app.command import examples, main

__all__ = ["examples", "main"]
