"""Readers of mesh files. Each turns bytes into triangles, or raises a `ValueError` that names the cause."""

from snodes.io.formats import obj, ply, stl

READERS = {".obj": obj.read, ".ply": ply.read, ".stl": stl.read}
