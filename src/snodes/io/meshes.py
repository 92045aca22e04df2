"""Closed triangle meshes, and the points inside them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snodes.errors import ArgumentError
from snodes.extras import optional
from snodes.io.formats import READERS

_MOST_POINTS = 2**31
_PAIRS_AT_ONCE = 1 << 21
_NUDGE = np.array([2**0.5, 3**0.5]) * 1e-5
"""Keeps rays off the edges of meshes whose corners are round numbers."""


class Mesh:
    """A closed surface, as `triangles` of shape (n, 3, 3). Which way each of them faces does not matter."""

    def __init__(self, triangles: Any) -> None:
        self.triangles: NDArray[np.float64] = np.array(triangles, np.float64)
        if not self.triangles.size:
            raise ArgumentError("the mesh has no triangles")
        if self.triangles.shape[1:] != (3, 3) or not np.isfinite(self.triangles).all():
            raise ArgumentError("a mesh is an array of shape (n, 3, 3), of finite coordinates")
        low, high = self.bounds
        if not (high > low).all():
            raise ArgumentError("the mesh is flat, so it has no inside")
        # Seams repeat a vertex, so corners are matched by position.
        lattice = np.round((self.triangles.reshape(-1, 3) - low) / (high - low).max() * 2**22)
        corners = np.unique(lattice, axis=0, return_inverse=True)[1].reshape(-1, 3)
        edges = np.sort(np.stack([corners, np.roll(corners, 1, axis=1)], axis=2).reshape(-1, 2), axis=1)
        uses = np.unique(edges[edges[:, 0] != edges[:, 1]], axis=0, return_counts=True)[1]
        if loose := int((uses % 2).sum()):
            raise ArgumentError(f"the mesh is not closed: {loose} of its edges border a hole")

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Mesh:
        """From an OBJ, STL or PLY file, or any other that trimesh reads, such as GLB."""
        triangles = read_triangles(path)
        try:
            return cls(triangles)
        except ArgumentError as error:
            raise ArgumentError(f"{path}: {error}") from None

    @property
    def bounds(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The low and the high corner."""
        return self.triangles.min(axis=(0, 1)), self.triangles.max(axis=(0, 1))

    def fitted(self, centre: Any, size: float) -> Mesh:
        """The same shape, with this centre and this longest side."""
        low, high = self.bounds
        return Mesh((self.triangles - (low + high) / 2) * (size / (high - low).max()) + np.asarray(centre))

    def fill(self, spacing: float) -> NDArray[np.float64]:
        """The points inside whose coordinates are odd multiples of half the spacing, one row each."""
        low, high = self.bounds
        if not 0 < spacing < np.inf or np.prod(np.ceil((high - low) / spacing)) > _MOST_POINTS:
            raise ArgumentError(
                f"the spacing must be positive and give at most 2**31 points, which {spacing} does not"
            )
        first = (np.floor(low / spacing) + 0.5) * spacing
        counts = np.ceil((high - first) / spacing).astype(int) + 1
        flips = np.zeros((counts[0], counts[1], counts[2] + 1), np.uint8)
        for i, j, z in _crossings((self.triangles - first) / spacing):
            np.bitwise_xor.at(flips, (i, j, np.clip(np.ceil(z), 0, counts[2]).astype(int)), 1)
        inside = np.bitwise_xor.accumulate(flips, axis=2)[:, :, :-1]
        return np.asarray(first + np.argwhere(inside) * spacing)


def read_triangles(path: str | os.PathLike[str]) -> Any:
    if not Path(path).is_file():
        raise ArgumentError(f"{path}: there is no such file")
    reader = READERS.get(Path(path).suffix.lower())
    try:
        return reader(Path(path).read_bytes()) if reader else _through_trimesh(path)
    except ValueError as error:
        raise ArgumentError(f"{path}: this cannot be read as a mesh ({error})") from None


def _through_trimesh(path: str | os.PathLike[str]) -> Any:
    trimesh = optional("trimesh", "trimesh")
    try:
        return trimesh.load_mesh(os.fspath(path), process=False, skip_materials=True).triangles
    except Exception as error:  # Each of trimesh's readers fails in its own way.
        raise ValueError(error) from None


def _crossings(triangles: NDArray[np.float64]) -> Iterator[tuple[Any, Any, Any]]:
    """Where the lines along z through whole x and y meet the triangles."""
    flat = triangles[:, :, :2] - _NUDGE
    low = np.ceil(flat.min(axis=1)).astype(int)
    sizes = np.floor(flat.max(axis=1)).astype(int) - low + 1
    ends = np.cumsum(sizes.prod(axis=1))
    for start in range(0, int(ends[-1]), _PAIRS_AT_ONCE):
        pair = np.arange(start, min(start + _PAIRS_AT_ONCE, ends[-1]))
        which = np.searchsorted(ends, pair, side="right")
        line = low[which] + np.stack(np.divmod(ends[which] - 1 - pair, sizes[which, 1]), axis=1)
        corners = flat[which] - line[:, None]
        a, b = np.roll(corners, -1, axis=1), np.roll(corners, -2, axis=1)
        areas = a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
        hit = (areas > 0).all(axis=1) | (areas < 0).all(axis=1)
        yield (
            line[hit, 0],
            line[hit, 1],
            (areas[hit] * triangles[which[hit], :, 2]).sum(axis=1) / areas[hit].sum(axis=1),
        )
