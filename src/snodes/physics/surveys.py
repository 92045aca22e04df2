"""What a free body needs to know of its shape: its volume and inertia, and points on its surface."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

import snodes as sn
from snodes.physics.checks import Array, ArrayArgument
from snodes.physics.regions import Shape, lattice, lattice_sides

_FIRST_CELLS, _MOST_CELLS, _MOST_HALVINGS = 32, 1_000_000, 12


@dataclass(eq=False)
class Survey:
    """Of a shape that is ready for kernels, and lies near the origin."""

    shape: Shape

    @sn.kernel
    def _measure(self, points: ArrayArgument, found: ArrayArgument) -> None:
        n = sn.static(self.shape._dimensions())
        for p in range(points.shape[0]):
            found[p, n], outward = self.shape._surface(sn.Vector([float(points[p, a]) for a in range(n)]))
            for axis in sn.static(range(n)):
                found[p, axis] = outward.normalized(1e-30)[axis]

    def at(self, points: Array) -> tuple[Array, Array]:
        """How far outside each point is, and the normals."""
        found = np.zeros((len(points), points.shape[1] + 1))
        self._measure(np.ascontiguousarray(points), found)
        return found[:, -1], found[:, :-1]

    def _cells(self, side: float) -> Array:
        low, high = self.shape._bounds()
        return lattice(lattice_sides(low - side, high + side, side))

    def moments(self) -> tuple[float, Array, Array]:
        """The integrals of 1, x and x x^T. Cells on the surface are halved, and at last count in part."""
        side = self.shape._longest_side() / _FIRST_CELLS
        n, cells = self.shape._dimensions(), self._cells(side)
        children = np.array([*itertools.product((-0.25, 0.25), repeat=n)])
        sums: list[Any] = [0.0, 0.0, 0.0]
        for halvings in itertools.count():
            heights = self.at(cells)[0]
            are_cut = np.abs(heights) < side * n**0.5 / 2
            is_last = halvings == _MOST_HALVINGS or not 0 < are_cut.sum() * 2**n <= _MOST_CELLS
            volumes = np.clip(0.5 - heights / side, 0, 1) * (is_last | ~are_cut) * side**n
            own = volumes.sum() * side**2 / 12 * np.eye(n)
            parts = volumes.sum(), volumes @ cells, cells.T * volumes @ cells + own
            sums = [a + b for a, b in zip(sums, parts, strict=True)]
            if is_last:
                break
            cells, side = (cells[are_cut, None] + side * children).reshape(-1, n), side / 2
        return float(sums[0]), sums[1], sums[2]

    def skin(self, spacing: float) -> Array:
        """Points on the surface, about so far apart. Those that start beyond a corner end on it."""
        spacing = min(spacing, self.shape._longest_side() / 8)
        points = self._cells(spacing)
        points = points[np.abs(self.at(points)[0] - spacing / 2) <= 0.501 * spacing]
        for _ in range(4):
            heights, normals = self.at(points)
            points = points - np.maximum(heights, 0)[:, None] * normals
        return np.asarray(points[self.at(points)[0] < 0.02 * spacing])
