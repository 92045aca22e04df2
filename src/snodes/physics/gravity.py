"""The acceleration that every particle feels."""

import math
from typing import Any

import snodes as sn
from snodes.physics.checks import Vector


class Gravity:
    """Kernels read it from a field, so it can change without a compilation or a new capture."""

    def __init__(self, value: Vector) -> None:
        self.dimensions, self.first, self.strongest = len(value), value, 0.0
        """`first` is the value that the run began with, and `strongest` the greatest that it has felt."""
        self.field: Any = sn.Vector.field(len(value), float, shape=())
        self.set(value)

    def set(self, value: Vector) -> None:
        self.value, self.strength = value, math.hypot(*value)
        self.field[None] = value

    @sn.func
    def vector(self) -> Any:
        return sn.Vector(self.field[None])
