"""MPM and SPH solvers, written with the public API alone."""

from snodes.physics.materials import Elastic, Material, Sand, Snow, Water
from snodes.physics.mpm import MPM
from snodes.physics.recording import record
from snodes.physics.shapes import Box, Plane, Sphere
from snodes.physics.sph import SPH

__all__ = ["MPM", "SPH", "Box", "Elastic", "Material", "Plane", "Sand", "Snow", "Sphere", "Water", "record"]
