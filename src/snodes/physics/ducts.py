"""A shape that is looked through along one direction, as inlets, outlets and absorbing zones are."""

import math
from typing import Any

import numpy as np

import snodes as sn
from snodes.io import Mesh
from snodes.physics import checks, shapes
from snodes.physics.checks import Array
from snodes.physics.regions import Shape, plain, rotation
from snodes.physics.solids import Solid

_CUTS = 9


class Duct:
    """It runs from `start` to `end` along its direction. A *lane* is a line of the lattice through it."""

    def __init__(self, shape: Any, direction: Any, spacing: float, periods: tuple[float | None, ...]) -> None:
        self._periods, dimensions = periods, len(periods)
        shape = shapes.checked("shape", shape, shapes.ANY, dimensions)
        self._shape: Shape = Solid(shape) if isinstance(shape, Mesh) else shape
        way = np.array(checks.vector("direction", direction, dimensions))
        if not way.any():
            raise sn.ArgumentError("a `direction` cannot be zero")
        self.way, self._spacing = way / np.linalg.norm(way), spacing
        axis, turn = _squared(self.way)
        upright = (
            self._shape if np.array_equal(turn, np.eye(dimensions)) else self._shape._placed(turn, 0 * way)
        )
        points = shapes.points_of(upright, spacing, dimensions)
        along = points @ turn @ self.way
        self.start, self.end = float(along.min() - spacing / 2), float(along.max() + spacing / 2)
        self._across = np.unique(points * (np.arange(dimensions) != axis), axis=0) @ turn
        self._middle = (points.min(axis=0) + points.max(axis=0)) / 2 @ turn
        self._direction = plain(self.way)
        self.place(np.zeros(dimensions))

    def lanes(self, *places: float) -> Array:
        """For each lane, its points in the world at these distances along the direction."""
        return np.asarray(self._across[:, None] + np.multiply.outer(places, self.way))

    def place(self, origin: Array) -> None:
        self._local: Any = self._shape._ready(self._spacing)._moved(-origin)
        self._centre = plain(self._middle - origin)
        self._start, self._length = self.start - float(origin @ self.way), self.end - self.start

    @sn.func
    def direction(self) -> Any:
        return sn.Vector(self._direction)

    @sn.func
    def _nearest_image(self, x: Any) -> Any:
        for axis, length in sn.static(enumerate(self._periods)):
            if sn.static(length is not None):
                x[axis] -= length * sn.round((x[axis] - self._centre[axis]) / length)
        return x

    @sn.func
    def past_start(self, x: Any) -> Any:
        return self._nearest_image(x).dot(self.direction()) - self._start

    @sn.func
    def past_end(self, x: Any) -> Any:
        return self.past_start(x) - self._length

    @sn.func
    def holds(self, x: Any) -> Any:
        return self._local._surface(self._nearest_image(x))[0] < self._spacing / 2

    @sn.func
    def is_in_line(self, x: Any) -> Any:
        """Whether some lane passes the point, as several cuts across the shape show."""
        found = False
        for cut in range(_CUTS):
            along = self._spacing / 2 + (self._length - self._spacing) * cut / (_CUTS - 1)
            found |= self.holds(x + (along - self.past_start(x)) * self.direction())
        return found


def _squared(way: Array) -> tuple[int, Array]:
    """The axis that is nearest to a direction, and the rotation that brings the direction onto it."""
    n, axis = len(way), int(np.abs(way).argmax())
    if np.count_nonzero(way) == 1:
        return axis, np.eye(n)
    hinge = np.cross(np.pad(way, (0, 3 - n)), np.eye(3)[axis] * np.sign(way[axis]))
    return axis, rotation(math.asin(np.linalg.norm(hinge)), plain(hinge))[:n, :n]
