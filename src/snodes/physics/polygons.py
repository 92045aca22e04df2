"""Shapes with straight sides, and the prisms that they make in 3D."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import snodes as sn
from snodes.physics import checks
from snodes.physics.checks import Array
from snodes.physics.regions import Shape, plain

_MOST_CORNERS = 4096


def _cross(a: Array, b: Array) -> Any:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


@dataclass
class Polygon(Shape):
    """Its `corners` are (x, y) pairs, in order either way round. With `z=(low, high)` it is a 3D prism."""

    corners: Any
    z: Any = None

    def __post_init__(self) -> None:
        corners = checks.points("corners", self.corners, 2).astype(float)
        corners = corners[(corners != np.roll(corners, -1, axis=0)).any(axis=1)]
        if not 3 <= len(corners) <= _MOST_CORNERS:
            raise sn.ArgumentError(
                f"a polygon has 3 to {_MOST_CORNERS} different corners, not {len(corners)}"
            )
        starts = corners - corners[0]
        sides = np.roll(starts, -1, axis=0) - starts
        slack = 1e-24 * np.ptp(starts) ** 4
        for n, (start, side) in enumerate(zip(starts, sides, strict=True)):
            arms = starts - start
            straddle = _cross(side, arms) * _cross(side, arms + sides) < -slack
            if (meet := straddle & (_cross(sides, arms) * _cross(sides, arms - side) < -slack)).any():
                raise sn.ArgumentError(
                    f"the polygon's sides from {plain(corners[n])} and {plain(corners[meet.argmax()])} cross"
                )
        if (area := _cross(starts, sides).sum()) ** 2 <= slack:
            raise sn.ArgumentError("this polygon has no area")
        self.corners = tuple(map(plain, corners if area > 0 else corners[::-1]))
        if self.z is not None:
            self.z = checks.vector("z", self.z, 2)
            if self.z[0] >= self.z[1]:
                raise sn.ArgumentError(f"a prism's `z` must be a low and a high, not {self.z}")

    def _bounds(self) -> Array:
        flat = np.stack([np.min(self.corners, axis=0), np.max(self.corners, axis=0)])
        return flat if self.z is None else np.column_stack([flat, self.z])

    def _ready(self, spacing: float) -> Shape:
        middle = self._bounds().mean(axis=0)
        return _Outline(self.corners - middle[:2], self._bounds() - middle)._moved(middle)


class _Outline(Shape):
    """A polygon round the origin, with its corners in a field, anticlockwise."""

    def __init__(self, corners: Array, bounds: Array) -> None:
        self._high = plain(bounds[1])
        self._corners: Any = sn.Vector.field(2, float, shape=len(corners) + 1)
        self._corners.from_numpy(np.concatenate([corners, corners[:1]]))

    def _bounds(self) -> Array:
        return np.stack([np.negative(self._high), self._high])

    @sn.func
    def _flat(self, x: Any) -> Any:
        least, outward, at_corner, sign = math.inf, x, False, 1.0
        for n in range(self._corners.shape[0] - 1):
            a, b = self._corners[n], self._corners[n + 1]
            along = (x - a).dot(b - a) / sn.max((b - a).norm_sqr(), 1e-30)
            arm = x - a - sn.math.clamp(along, 0, 1) * (b - a)
            if arm.norm_sqr() < least:
                least, at_corner = arm.norm_sqr(), not 0 <= along <= 1
                outward = sn.select(at_corner, arm, sn.Vector([b.y - a.y, a.x - b.x]))
            if (a.y > x.y) != (b.y > x.y) and ((b - a).cross(x - a) > 0) == (b.y > a.y):
                sign = -sign
        return sign * sn.sqrt(least), sn.select(at_corner, sign, 1.0) * outward

    @sn.func
    def _surface(self, x: Any) -> Any:
        height, outward = self._flat(sn.Vector([x.x, x.y]))
        if sn.static(len(self._high) == 2):
            return height, outward
        else:
            beyond, cap = abs(x.z) - self._high[2], sn.Vector([0, 0, x.z])
            return sn.max(height, beyond), sn.select(beyond > height, cap, sn.Vector([*outward, 0]))
