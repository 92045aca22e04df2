"""Where a solver measures positions from.

A float keeps about seven digits, so far from zero a step's small move is rounded away. Kernels therefore
work in *local* coordinates, from an origin that is kept near the particles.
"""

import numpy as np

import snodes as sn
from snodes.physics import checks
from snodes.physics.checks import Array

_NEAR = 1024
"""In spacings. The origin stays where it is while the scene comes this close to it."""
_STRIDE = 16
"""It moves by multiples of this many spacings, so that grids keep their place in the world."""
_FARTHEST = 4_000_000
"""Bins reach a little farther."""
_COARSEST = 1 / 400
"""The share of a spacing that rounding may take from a position before slow motion visibly suffers."""


def extent(points: Array) -> Array:
    """The low and the high corner, as two rows. They are infinite if there are no points."""
    columns = np.asarray(points, np.promote_types(points.dtype, np.float32)).T
    return np.array([(x.min(initial=np.inf), x.max(initial=-np.inf)) for x in columns], float).T


def joined(*extents: Array) -> Array:
    return np.stack([np.min(extents, axis=0)[0], np.max(extents, axis=0)[1]])


class Origin:
    """`at` is its place in the world, which it took at the time `since`. It is 0 along an axis that wraps."""

    def __init__(self, spacing: float, dimensions: int) -> None:
        self.at, self.since = np.zeros(dimensions), 0.0
        self.periods: tuple[float | None, ...] = (None,) * dimensions
        self.extent = extent(np.empty((0, dimensions)))
        """Of the scene in the world, when it was last seen."""
        self._spacing, self._has_warned = spacing, False
        self._rounding = float(np.finfo(sn.field(float).dtype.numpy).eps)

    @property
    def place(self) -> tuple[float, ...]:
        """`at`, as kernels take it."""
        return tuple(self.at.tolist())

    def wrapped(self, points: Array) -> Array:
        """Kernels wrap positions too, but only after they have been rounded."""
        for axis, length in enumerate(self.periods):
            if length and np.abs(points[:, axis]).max(initial=0) > length + _NEAR * self._spacing:
                points = points.astype(float)
                points[:, axis] %= length
        return points

    def local(self, points: Array) -> Array:
        return self.wrapped(points) - self.at if self.at.any() else self.wrapped(points)

    def world(self, points: Array) -> Array:
        """In double precision once the origin has moved, since no less can hold the sum."""
        return points + self.at if self.at.any() else points

    def best(self, scene: Array) -> Array:
        """The place for a scene with this extent. One stray particle does not draw it from the rest."""
        if not np.isfinite(scene).all():
            return self.at
        (low, high), stride = (scene - self.at) / self._spacing, _STRIDE * self._spacing
        moves = (np.maximum(low, -high) > _NEAR) | (np.maximum(-low, high) > _FARTHEST)
        moves &= [length is None for length in self.periods]
        return np.where(moves, np.round(scene.mean(axis=0) / stride) * stride, self.at)

    def check_reach(self, scene: Array) -> None:
        if np.abs(scene - self.best(scene)).max() > _FARTHEST * self._spacing:
            raise sn.ArgumentError(
                f"the scene would reach more than {_FARTHEST // 2:,} cells from the origin, even with that "
                "at its centre; check the units"
            )

    def _error(self, scene: Array) -> float:
        """How far rounding may move a position, here or as the user gives it."""
        if not np.isfinite(scene).all():
            return 0.0
        return float(max(np.abs(scene - self.at).max() * self._rounding, np.abs(scene).max() * 2.0**-52))

    def _is_news(self, scene: Array) -> bool:
        return not self._has_warned and self._error(scene) > _COARSEST * self._spacing

    def suits(self, scene: Array) -> bool:
        return np.array_equal(self.best(scene), self.at) and not self._is_news(scene)

    def warn_if_too_wide(self) -> None:
        if self._is_news(self.extent):
            self._has_warned = True
            low, high = (", ".join(f"{x:.8g}" for x in corner) for corner in self.extent)
            checks.warn(
                f"this scene, from ({low}) to ({high}), is too wide for its precision: positions are rounded "
                f"by up to {self._error(self.extent) / self._spacing:.2g} of the particles' spacing, so slow "
                "motion is lost. Use `init(default_fp=f64)`, or `within` to remove particles that stray"
            )
