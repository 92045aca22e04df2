"""Meshes in, and pictures out. These need the `examples` extra."""

from snodes.io.film import Film
from snodes.io.meshes import Mesh

__all__ = ["Film", "Mesh"]
