"""Regions of space, to fill with particles or to collide with."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import snodes as sn
from snodes.io import Mesh
from snodes.physics import checks
from snodes.physics.checks import Array

_MOST_POINTS = 2**30


def _lattice(low: Any, high: Any, spacing: float) -> Array:
    """The odd multiples of half the spacing. All shapes share them, so bodies that touch do not overlap."""
    spacing = checks.number("spacing", spacing)
    first, stop = (np.floor(np.divide(corner, spacing) + 0.5 + 1e-6) for corner in (low, high))
    if not math.prod(map(float, stop - first)) <= _MOST_POINTS:
        raise sn.ArgumentError(f"a spacing of {spacing:g} would give more than 2**30 points")
    sides = [(np.arange(a, b) + 0.5) * spacing for a, b in zip(first, stop, strict=True)]
    return np.stack(np.meshgrid(*sides, indexing="ij", copy=False), axis=-1).reshape(-1, len(sides))


@dataclass
class Box:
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
        return _lattice(self.low, self.high, spacing)

    def _thickness(self) -> float:
        return float(np.subtract(self.high, self.low).min())

    def _moved(self, offset: Array) -> "Box":
        return Box(self.low + offset, self.high + offset)

    @sn.func
    def _surface(self, x: Any) -> Any:
        """How far outside the point is, and the outward normal. Each is exact up to the surface."""
        below, above = sn.Vector(self.low) - x, x - sn.Vector(self.high)
        beyond = sn.max(below, above)
        return beyond.max(), (beyond == beyond.max()) * sn.select(above > below, 1.0, -1.0)


@dataclass
class Sphere:
    """A ball, or in 2D a disc."""

    centre: Any
    radius: float

    def __post_init__(self) -> None:
        self.centre, self.radius = checks.vector("centre", self.centre), checks.number("radius", self.radius)

    def fill(self, spacing: float) -> Array:
        """The points of a lattice that lie inside, one row each."""
        points = _lattice(np.subtract(self.centre, self.radius), np.add(self.centre, self.radius), spacing)
        return np.asarray(points[np.linalg.norm(points - self.centre, axis=1) < self.radius])

    def _thickness(self) -> float:
        return 2 * self.radius

    def _moved(self, offset: Array) -> "Sphere":
        return Sphere(self.centre + offset, self.radius)

    @sn.func
    def _surface(self, x: Any) -> Any:
        arm = x - sn.Vector(self.centre)
        return arm.norm() - self.radius, arm


@dataclass
class Plane:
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

    def _moved(self, offset: Array) -> "Plane":
        """It gets the point that is nearest to zero, where rounding is least."""
        nearest = np.dot(self.point + offset, self.normal) * np.array(self.normal)
        return Plane(nearest, self.normal)

    @sn.func
    def _surface(self, x: Any) -> Any:
        return (x - sn.Vector(self.point)).dot(sn.Vector(self.normal)), sn.Vector(self.normal)


Solid = Box | Sphere | Mesh


def checked(name: str, shape: Any, kinds: tuple[type, ...], dimensions: int) -> Any:
    if not isinstance(shape, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise sn.ArgumentError(f"`{name}` must be a {wanted}, not {shape!r:.80}")
    own = 3 if isinstance(shape, Mesh) else len(next(iter(vars(shape).values())))
    if own != dimensions:
        raise sn.ArgumentError(f"this {type(shape).__name__} is {own}D, but the solver is {dimensions}D")
    return shape


def points_of(shape: Any, spacing: float, dimensions: int) -> Array:
    """The particles of a solid, or of an array that lists them."""
    if isinstance(shape, Solid | Plane):
        points = checked("shape", shape, (Box, Sphere, Mesh), dimensions).fill(spacing)
    else:
        points = checks.points("shape", shape, dimensions)
    if not len(points):
        raise sn.ArgumentError(f"this shape holds no particle at a spacing of {spacing:g}; use a finer one")
    return np.asarray(points)
