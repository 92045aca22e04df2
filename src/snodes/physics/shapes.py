"""The convex shapes, and the checks of any shape that a solver is given."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import snodes as sn
from snodes.io import Mesh
from snodes.physics import checks
from snodes.physics.checks import Array
from snodes.physics.regions import Shape, lattice, lattice_sides
from snodes.physics.solids import Solid
from snodes.volumes import Volume


@dataclass
class Box(Shape):
    """The points from the corner `low` to the corner `high`."""

    low: Any
    high: Any

    def __post_init__(self) -> None:
        self.low = checks.vector("low", self.low)
        self.high = checks.vector("high", self.high, len(self.low))
        if not np.less(self.low, self.high).all():
            raise sn.ArgumentError(f"a box's `low` {self.low} must be below its `high` {self.high}")

    def fill(self, spacing: float) -> Array:
        """The points of a lattice that lie inside, one row each."""
        return lattice(lattice_sides(self.low, self.high, spacing))

    def _bounds(self) -> Array:
        return np.array([self.low, self.high])

    def _thickness(self) -> float:
        return float(np.subtract(self.high, self.low).min())

    def _placed(self, turn: Array, offset: Array) -> Shape:
        if np.count_nonzero(turn) == len(turn):
            return Box(*np.sort(self._bounds() @ turn.T + offset, axis=0))
        return self._placed_from_its_middle(turn, offset)

    @sn.func
    def _surface(self, x: Any) -> Any:
        """How far outside the point is, and the outward normal. Each is exact up to the surface."""
        below, above = sn.Vector(self.low) - x, x - sn.Vector(self.high)
        beyond = sn.max(below, above)
        return beyond.max(), (beyond == beyond.max()) * sn.select(above > below, 1.0, -1.0)


@dataclass
class Sphere(Shape):
    """A ball, or in 2D a disc."""

    centre: Any
    radius: float

    def __post_init__(self) -> None:
        self.centre, self.radius = checks.vector("centre", self.centre), checks.number("radius", self.radius)

    def fill(self, spacing: float) -> Array:
        """The points of a lattice that lie inside, one row each."""
        points = lattice(lattice_sides(self._bounds()[0], self._bounds()[1], spacing))
        return np.asarray(points[np.linalg.norm(points - self.centre, axis=1) < self.radius])

    def _thickness(self) -> float:
        return 2 * self.radius

    def _bounds(self) -> Array:
        return np.asarray(np.add.outer([-self.radius, self.radius], self.centre))

    def _placed(self, turn: Array, offset: Array) -> Shape:
        return Sphere(turn @ self.centre + offset, self.radius)

    @sn.func
    def _surface(self, x: Any) -> Any:
        arm = x - sn.Vector(self.centre)
        return arm.norm() - self.radius, arm


@dataclass
class Plane(Shape):
    """Everything behind a plane through `point`. The `normal` points to the free side."""

    point: Any
    normal: Any

    def __post_init__(self) -> None:
        self.point = checks.vector("point", self.point)
        normal = checks.vector("normal", self.normal, len(self.point))
        if not any(normal):
            raise sn.ArgumentError("a plane's `normal` cannot be zero")
        self.normal = tuple(x / math.hypot(*normal) for x in normal)

    def _thickness(self) -> float:
        return math.inf

    def _bounds(self) -> Array:
        ends = np.outer([-math.inf, math.inf], np.ones(len(self.point)))
        if np.count_nonzero(self.normal) == 1:
            axis = np.flatnonzero(self.normal)[0]
            ends[int(self.normal[axis] > 0), axis] = self.point[axis]
        return ends

    def _placed(self, turn: Array, offset: Array) -> Shape:
        """It gets the point that is nearest to zero, where rounding is least."""
        normal = turn @ self.normal
        return Plane(np.dot(turn @ self.point + offset, normal) * normal, normal)

    @sn.func
    def _surface(self, x: Any) -> Any:
        return (x - sn.Vector(self.point)).dot(sn.Vector(self.normal)), sn.Vector(self.normal)


@dataclass
class Cylinder(Shape):
    """In 3D, the points within `radius` of the line from `start` to `end`. Its ends are flat."""

    start: Any
    end: Any
    radius: float

    def __post_init__(self) -> None:
        self.start, self.end = checks.vector("start", self.start, 3), checks.vector("end", self.end, 3)
        self.radius, self._length = checks.number("radius", self.radius), math.dist(self.start, self.end)
        if not self._length:
            raise sn.ArgumentError("a cylinder's `start` and `end` must differ")

    def _bounds(self) -> Array:
        along = np.subtract(self.end, self.start) / self._length
        rim = self.radius * np.sqrt(np.maximum(1 - along**2, 0))
        return np.stack([np.minimum(self.start, self.end) - rim, np.maximum(self.start, self.end) + rim])

    def _thickness(self) -> float:
        return min(2 * self.radius, self._length)

    def _placed(self, turn: Array, offset: Array) -> Shape:
        return Cylinder(turn @ self.start + offset, turn @ self.end + offset, self.radius)

    @sn.func
    def _surface(self, x: Any) -> Any:
        start, end = sn.Vector(self.start), sn.Vector(self.end)
        arm, axis = x - (start + end) / 2, (end - start) / self._length
        along = arm.dot(axis) * axis
        beyond, outside = along.norm() - self._length / 2, (arm - along).norm() - self.radius
        return sn.max(beyond, outside), sn.select(beyond > outside, along, arm - along)


ANY = Shape, Mesh, Volume


def checked(name: str, shape: Any, kinds: tuple[type, ...], dimensions: int) -> Any:
    """Gives a `Shape`, or a `Mesh`, whose triangles the solvers use as they are."""
    if not isinstance(shape, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise sn.ArgumentError(f"`{name}` must be a {wanted}, not {shape!r:.80}")
    if (own := shape._dimensions() if isinstance(shape, Shape) else 3) != dimensions:
        raise sn.ArgumentError(f"this {type(shape).__name__} is {own}D, but the solver is {dimensions}D")
    if isinstance(shape, Solid) and isinstance(shape.source, Mesh) and Mesh in kinds:
        return shape.source
    return Solid(shape) if isinstance(shape, Volume) else shape


def points_of(shape: Any, spacing: float, dimensions: int) -> Array:
    """The particles of a shape, or of an array that lists them."""
    if isinstance(shape, ANY):
        points = checked("shape", shape, ANY, dimensions).fill(spacing)
    else:
        points = checks.points("shape", shape, dimensions)
    if not len(points):
        raise sn.ArgumentError(f"this shape holds no particle at a spacing of {spacing:g}; use a finer one")
    return np.asarray(points)
