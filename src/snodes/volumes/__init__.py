"""Sparse volumes with a place in the world: their files, distance fields, meshes and rays."""

from snodes.volumes.files import read, write
from snodes.volumes.volume import Volume

__all__ = ["Volume", "read", "write"]
