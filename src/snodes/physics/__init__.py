"""MPM and SPH solvers, written with the public API alone."""

from snodes.physics.bodies import Body
from snodes.physics.hooks import Step
from snodes.physics.materials import Elastic, Material, Sand, Snow, Soil, Water
from snodes.physics.motions import Driven, Free
from snodes.physics.mpm import MPM
from snodes.physics.polygons import Polygon
from snodes.physics.recording import record
from snodes.physics.regions import Shape
from snodes.physics.shapes import Box, Cylinder, Plane, Sphere
from snodes.physics.solids import Solid
from snodes.physics.sph import SPH

__all__ = [
    "MPM",
    "SPH",
    "Body",
    "Box",
    "Cylinder",
    "Driven",
    "Elastic",
    "Free",
    "Material",
    "Plane",
    "Polygon",
    "Sand",
    "Shape",
    "Snow",
    "Soil",
    "Solid",
    "Sphere",
    "Step",
    "Water",
    "record",
]
