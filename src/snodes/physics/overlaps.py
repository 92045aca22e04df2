"""Finds the particles of liquid that lie inside a wall."""

import itertools

import numpy as np

from snodes.physics.checks import Array
from snodes.physics.origins import extent

_STRIDES = np.array([1, 8_388_617, 8_388_617**2], np.int64)
"""They turn a cell into one number. Two cells share one only if they are over 200,000 spacings apart."""


def are_covered(points: Array, wall: Array, spacing: float, periods: tuple[float | None, ...]) -> Array:
    """Whether each point shares a cell of the lattice with one of the wall's particles.

    A wall that has moved or turned lies across the lattice, so there a particle claims each cell that it
    reaches a quarter of the way into.
    """
    if not len(points) or not len(wall):
        return np.zeros(len(points), bool)
    (low, high), is_near = extent(wall), np.ones(len(points), bool)
    for axis in (axis for axis, length in enumerate(periods) if not length):
        is_near &= (points[:, axis] > low[axis] - 2 * spacing) & (points[:, axis] < high[axis] + 2 * spacing)

    def cells(x: Array) -> Array:
        found = np.floor(x / spacing).astype(np.int64)
        for axis, length in enumerate(periods):
            if length:
                found[:, axis] %= round(length / spacing)
        return np.asarray(found @ _STRIDES[: len(periods)])

    askew = wall[(np.abs(wall / spacing % 1 - 0.5) > 0.25).any(axis=1)]
    nudges = itertools.product((-spacing / 4, spacing / 4), repeat=len(periods))
    solid = np.unique(np.concatenate([cells(wall), *(cells(askew + nudge) for nudge in nudges)]))
    near = cells(points[is_near])
    is_near[is_near] = solid.take(np.searchsorted(solid, near), mode="clip") == near
    return is_near
