"""The points of a wall. Where it passes between those of the lattice, it gets the nearest."""

from typing import Any

import numpy as np

from snodes.io import Mesh
from snodes.physics.checks import Array
from snodes.physics.facets import halved
from snodes.physics.regions import Shape
from snodes.physics.shapes import Box, Sphere

_NUDGE = np.array([2**0.5, 3**0.5, 5**0.5]) * 1e-5
"""Keeps the lattice's lines off the edges of meshes whose corners are round numbers."""


def lined(shape: Shape | Mesh, spacing: float) -> Array:
    """A shape that is smaller than the spacing every way gets no more than it holds."""
    if isinstance(shape, Box) and np.subtract(shape.high, shape.low).max() >= spacing:
        low, high = np.array(shape.low), np.array(shape.high)
        layer = np.floor((low + high) / 2 / spacing) * spacing
        is_thin = high - low < spacing
        return Box(np.where(is_thin, layer, low), np.where(is_thin, layer + spacing, high)).fill(spacing)
    if not isinstance(shape, Box | Sphere | Mesh):
        return shape._points(spacing, lines=True)
    points = shape.fill(spacing)
    if isinstance(shape, Mesh) and np.ptp(shape.bounds, axis=0).max() >= spacing:
        inside = np.floor(points / spacing).astype(np.int64)
        missed = _missed(halved(shape.triangles / spacing - 0.5 + _NUDGE, 0.99), inside)
        points = np.concatenate([points, (missed + 0.5) * spacing])
    return points


def lined_evenly(shape: Shape | Mesh, spacing: float) -> Array:
    """On a lattice that is centred on the shape, so that a floating body's points do not lie to one side."""
    low, high = shape.bounds if isinstance(shape, Mesh) else shape._bounds()
    corner = (low + high) / 2 - np.maximum(np.round((high - low) / spacing), 1) * spacing / 2
    shift = np.round(corner / spacing) * spacing - corner
    moved = Mesh(shape.triangles + shift) if isinstance(shape, Mesh) else shape._moved(shift)
    return np.asarray(lined(moved, spacing) - shift)


def _are_among(cells: Array, others: Array) -> Array:
    def rows(x: Array) -> Any:
        return np.ascontiguousarray(x).view("V24").ravel()

    return np.isin(rows(cells), rows(others))


def _missed(triangles: Array, inside: Array) -> Array:
    """The nearer end of each link of the lattice that crosses the surface although both its ends are outside.

    The lattice's points are whole numbers. No triangle is wide enough to meet two lines along one axis.
    """
    found = []
    for axis in range(3):
        across = [(axis + 1) % 3, (axis + 2) % 3]
        point = np.ceil(triangles.min(axis=1))
        flat = (triangles - point[:, None])[..., across]
        a, b = np.roll(flat, -1, axis=1), np.roll(flat, -2, axis=1)
        areas = a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
        hit = (areas > 0).all(axis=1) | (areas < 0).all(axis=1)
        point = point[hit]
        point[:, axis] = (areas[hit] * triangles[hit, :, axis]).sum(axis=1) / areas[hit].sum(axis=1)
        # Rounding may put a face that lies on the lattice to either side, so there both neighbours count.
        slack = 1e-3 * (np.arange(3) == axis)
        ends = np.stack([np.floor(point - slack), np.ceil(point + slack), np.round(point)]).astype(np.int64)
        is_backed = _are_among(ends.reshape(-1, 3), inside).reshape(3, -1).any(axis=0)
        found.append(ends[2, ~is_backed])
    return np.unique(np.concatenate(found), axis=0)
