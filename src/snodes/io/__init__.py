"""Meshes in; pictures, time series and point clouds out. These need the `examples` extra."""

from snodes.app.command_line import CommandLine
from snodes.io.film import Film
from snodes.io.meshes import Mesh
from snodes.io.ply import write_ply
from snodes.io.resuming import resumable
from snodes.io.series import Series

__all__ = ["CommandLine", "Film", "Mesh", "Series", "resumable", "write_ply"]
