"""What every shape can do: be moved, turned, combined with another, and filled with points.

A shape's `_surface(x)` gives how far outside it a point is, and the outward direction, of any length. The
distance is exact at the surface, and may be too small away from it. Kernels are given `_ready` shapes, which
hold any fields that they need. What the user holds has none, and so outlives `init`.
"""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import snodes as sn
from snodes.physics import checks
from snodes.physics.checks import Array, ArrayArgument, Vector

_MOST_POINTS = 2**30
_SLAB = 2**22
_NUDGE = np.array([2**0.5, 3**0.5, 5**0.5]) * -3e-4
"""In spacings. A point of the lattice on a face goes to one side of it, the same as for a `Box`."""
_OVERCUT = 1e-4
"""In spacings. A cut that is flush with a face must leave no film over the opening."""
_FAR = 1024
"""In spacings. Beyond this, a function of the world's coordinates is given them in double precision."""


def lattice_sides(low: Any, high: Any, spacing: float) -> list[Array]:
    """The odd multiples of half the spacing. All shapes share them, so bodies that touch do not overlap."""
    spacing = checks.number("spacing", spacing)
    first, stop = (np.floor(np.divide(corner, spacing) + 0.5 + 1e-6) for corner in (low, high))
    if not math.prod(map(float, np.maximum(stop - first, 0))) <= _MOST_POINTS:
        raise sn.ArgumentError(f"a spacing of {spacing:g} would give more than 2**30 points")
    return [(np.arange(a, b) + 0.5) * spacing for a, b in zip(first, stop, strict=True)]


def lattice(sides: list[Array]) -> Array:
    return np.stack(np.meshgrid(*sides, indexing="ij", copy=False), axis=-1).reshape(-1, len(sides))


def plain(vector: Any) -> Vector:
    return tuple(map(float, vector))


def rotation(angle: float, axis: Vector) -> Array:
    """Anticlockwise, as seen from the tip of the axis, by so many radians."""
    cross = np.cross(np.eye(3), np.divide(axis, math.hypot(*axis)))
    matrix = np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross
    return np.where(np.abs(matrix) < 1e-15, 0, matrix)


class Shape:
    """A region of space. `a | b` joins two, `a & b` is what they share, and `a - b` cuts `b` out of `a`."""

    def fill(self, spacing: float) -> Array:
        """The points of a lattice that lie inside, one row each."""
        return self._points(checks.number("spacing", spacing), lines=False)

    def moved(self, offset: Any) -> "Shape":
        """The same shape, that much farther along each axis."""
        return self._moved(np.array(checks.vector("offset", offset, self._dimensions())))

    def turned(self, degrees: float, about: Any = None, axis: Any = (0, 0, 1)) -> "Shape":
        """Turned anticlockwise round `axis`, through the point `about`: by default, the shape's middle."""
        n, axis = self._dimensions(), checks.vector("axis", axis, 3)
        if not any(axis) or (n == 2 and any(axis[:2])):
            raise sn.ArgumentError(f"a {n}D shape cannot turn round the axis {axis}")
        if about is None and not self._is_bounded():
            raise sn.ArgumentError("this shape is endless, so give a point to turn it `about`")
        about = self._bounds().mean(axis=0) if about is None else np.array(checks.vector("about", about, n))
        turn = rotation(math.radians(checks.number("degrees", degrees, -math.inf)), axis)[:n, :n]
        return self._placed(turn, about - turn @ about)

    def __or__(self, other: "Shape") -> "Shape":
        return self._with("|", other)

    def __and__(self, other: "Shape") -> "Shape":
        return self._with("&", other)

    def __sub__(self, other: "Shape") -> "Shape":
        return self._with("-", other)

    def _with(self, sign: str, other: Any) -> "Shape":
        if not isinstance(other, Shape):
            raise sn.ArgumentError(
                f"`{sign}` combines two shapes, not {other!r:.80}; `Solid` makes one of a mesh or a volume"
            )
        if other._dimensions() != self._dimensions():
            raise sn.ArgumentError(f"`{sign}` cannot combine a 2D shape with a 3D one")
        is_chain = isinstance(self, Combined) and self.sign == sign
        return Combined(sign, (*self.parts, other) if is_chain else (self, other))  # type: ignore[attr-defined]

    def _bounds(self) -> Array:
        """The low and the high corner of a box that holds it, as two rows. They may be infinite."""
        raise NotImplementedError

    def _dimensions(self) -> int:
        return int(self._bounds().shape[1])

    def _longest_side(self) -> float:
        return float(np.ptp(self._bounds(), axis=0).max())

    def _is_bounded(self) -> bool:
        return bool(np.isfinite(self._bounds()).all())

    def _thickness(self) -> float | None:
        """Of a convex shape whose `_surface` gives a tangent plane. Any other has None."""
        return None

    def _placed(self, turn: Array, offset: Array) -> "Shape":
        """With each point x at `turn @ x + offset`."""
        return Placed(self, tuple(map(plain, turn)), plain(offset))

    def _placed_from_its_middle(self, turn: Array, offset: Array) -> "Shape":
        """Turned as a whole, with its own coordinates kept small."""
        middle = self._bounds().mean(axis=0)
        return Shape._placed(self._moved(-middle), turn, turn @ middle + offset)

    def _moved(self, offset: Array) -> "Shape":
        return self._placed(np.eye(len(offset)), offset)

    def _ready(self, spacing: float) -> "Shape":
        return self

    _surface: Any

    def _points(self, spacing: float, lines: bool) -> Array:
        """With `lines`, a part that is thinner than the spacing gets a layer of points too."""
        if not self._is_bounded():
            raise sn.ArgumentError("this shape is endless; cut it to size with `shape & Box(low, high)`")
        low, high = self._bounds()
        first, *rest = lattice_sides(low - spacing, high + spacing, spacing)
        sieve, middle = _Sieve(self._ready(spacing)._moved(-(low + high) / 2), spacing), (low + high) / 2
        found, rows = [np.empty((0, len(low)))], _SLAB // max(math.prod(map(len, rest)), 1) + 1
        for start in range(0, len(first), rows):
            points = lattice([first[start : start + rows], *rest])
            are_in = np.zeros(len(points), np.int8)
            sieve.mark(points - middle + spacing * _NUDGE[: len(low)], lines, are_in)
            found.append(points[are_in > 0])
        return np.concatenate(found)


@dataclass(eq=False)
class _Sieve:
    shape: Shape
    spacing: float

    @sn.kernel
    def mark(self, points: ArrayArgument, lines: int, are_in: ArrayArgument) -> None:
        """A part is thin where its surface is there, but it has ended a spacing below that."""
        for p in range(points.shape[0]):
            x = sn.Vector([float(points[p, axis]) for axis in range(self.shape._dimensions())])
            height, outward = self.shape._surface(x)
            is_in = height < 0
            if lines and 0 <= height < self.spacing / 2:
                normal = outward.normalized(1e-30)
                just_in, deep = (x - (height + depth * self.spacing) * normal for depth in (2e-3, 0.99))
                is_in = self.shape._surface(just_in)[0] < 0 and self.shape._surface(deep)[0] > 0
            are_in[p] = sn.cast(is_in, sn.i8)


@dataclass
class Placed(Shape):
    """A shape whose point x is at `turn @ x + offset`. An offset over `reach` takes double precision."""

    shape: Shape
    turn: tuple[Vector, ...]
    offset: Vector
    reach: float = field(default=math.inf, repr=False)

    def _bounds(self) -> Array:
        """A corner at infinity counts only along the axes that it turns onto."""
        corners = np.array([*itertools.product(*self.shape._bounds().T)])[:, None]
        terms = np.where(np.equal(self.turn, 0), 0, corners) * np.array(self.turn)
        return np.asarray(np.stack([terms.min(axis=0), terms.max(axis=0)]).sum(axis=2) + self.offset)

    def _thickness(self) -> float | None:
        return self.shape._thickness()

    def _placed(self, turn: Array, offset: Array) -> Shape:
        both = tuple(map(plain, turn @ self.turn))
        return Placed(self.shape, both, plain(turn @ self.offset + offset), self.reach)

    def _ready(self, spacing: float) -> Shape:
        return self.shape._ready(spacing)._placed(np.array(self.turn), np.array(self.offset))

    @sn.func
    def _surface(self, x: Any) -> Any:
        real = sn.static(sn.f64 if math.hypot(*self.offset) > self.reach else float)
        turn = sn.Matrix(self.turn, real)
        height, outward = self.shape._surface(turn.transpose() @ (x - sn.Vector(self.offset, real)))
        return float(height), sn.cast(turn @ outward, float)


def in_the_world(shape: Shape, spacing: float) -> Shape:
    """For one that cannot be moved to the solver's origin, as its coordinates are the user's own."""
    n = shape._dimensions()
    return Placed(shape, tuple(map(plain, np.eye(n))), (0.0,) * n, _FAR * spacing)


@dataclass
class Combined(Shape):
    sign: str
    parts: tuple[Shape, ...]
    overcut: float = field(default=0.0, repr=False)

    def _bounds(self) -> Array:
        lows, highs = np.stack([part._bounds() for part in self.parts], axis=1)
        if self.sign == "|":
            return np.stack([lows.min(axis=0), highs.max(axis=0)])
        counted = slice(1 if self.sign == "-" else None)
        return np.stack([lows[counted].max(axis=0), highs[counted].min(axis=0)])

    def _placed(self, turn: Array, offset: Array) -> Shape:
        """Each part is placed alone, so that none keeps large coordinates."""
        if np.array_equal(turn, np.eye(len(turn))):
            return Combined(self.sign, tuple(part._moved(offset) for part in self.parts), self.overcut)
        if self._is_bounded():  # Planes that are turned would no longer bound it.
            return self._placed_from_its_middle(turn, offset)
        return Combined(self.sign, tuple(part._placed(turn, offset) for part in self.parts), self.overcut)

    def _ready(self, spacing: float) -> Shape:
        return Combined(self.sign, tuple(part._ready(spacing) for part in self.parts), _OVERCUT * spacing)

    @sn.func
    def _surface(self, x: Any) -> Any:
        height, outward = self.parts[0]._surface(x)
        for part in sn.static(self.parts[1:]):
            other, across = part._surface(x)
            if sn.static(self.sign == "-"):
                other, across = self.overcut - other, -across
            if (other < height) == sn.static(self.sign == "|"):
                height, outward = other, across
        return height, outward
