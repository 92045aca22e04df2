"""Level sets of balls. They are sorted into cells as wide as they reach, so a voxel looks in at most 27."""

import itertools
import math
from typing import Any

import numpy as np

import snodes as sn
from snodes.errors import ArgumentError
from snodes.volumes.booleans import tidied
from snodes.volumes.cells import scratch
from snodes.volumes.grids import (
    DVEC3,
    IVEC3,
    Array,
    Grid,
    Real,
    Template,
    Voxels,
    Whole,
    from_corner,
    on_device,
)
from snodes.volumes.outline import LEAF, Host, refuse_too_many

_NEAREST_FIRST = np.array(sorted(itertools.product((-1, 0, 1), repeat=3), key=np.linalg.norm))
_BALL = sn.types.vector(4, sn.f32)
"""Its centre from its cell's corner, and its radius."""


@sn.kernel
def _note_leaves(centres: Array, radii: Array, width: Real, cells: Template) -> None:
    for p in centres:
        reach = radii[min(p, radii.shape[0] - 1)] + width
        cells.note_box(sn.ceil(centres[p] - reach, sn.i32), sn.floor(centres[p] + reach, sn.i32))


@sn.kernel
def _sort(centres: Array, radii: Array, bits: Whole, cells: Template, balls: Array, enters: Template) -> None:
    for p in centres:
        cell = sn.floor(centres[p], sn.i32) >> bits
        if sn.static(enters):
            cells.enter(balls, cell, _BALL(centres[p] - (cell << bits), radii[min(p, radii.shape[0] - 1)]))
        else:
            cells.note(cell)


@sn.func
def _nearest(balls: Template, rows: Any, point: Any, least: Any, largest: Any, are_alike: Template) -> Any:
    square = sn.f32(1e30)
    for row in range(rows[0], rows[1]):
        found = (point - balls[row].xyz).norm_sqr()
        if sn.static(are_alike):
            square = min(square, found)
        else:
            least = min(least, sn.sqrt(found) - balls[row].w)
    return min(least, sn.sqrt(square) - largest)


@sn.kernel
def _measure(
    balls: Array, largest: Real, are_alike: Template, bits: Whole, cells: Template, steps: Array, grid: Voxels
) -> None:
    for leaf, n in sn.ndrange(grid.values.shape[0], LEAF):
        least = grid.palette[0]
        for k in range(27):
            cell = (grid.leaves[leaf] >> bits) + steps[k]
            rows = cells.rows(cell)  # Here it is the same for a whole leaf, and so is the loop over it.
            point = sn.cast(grid.leaves[leaf] - (cell << bits) + from_corner(n), sn.f32)
            if (
                sn.max(-point, point - (1 << bits), 0).norm_sqr() < (least + largest) ** 2
                and least > -grid.palette[0]
            ):
                least = _nearest(balls, rows, point, least, largest, are_alike)
        grid.values[leaf, n] = least


def level_set(centres: Host, radii: Host, width: float, size: float) -> Grid:
    """All in voxels of this size. There is one radius, or one for each."""
    largest = float(radii.max(initial=0))
    refuse_too_many(((largest + width) / 4) ** 3)
    if max(centres.max(initial=0), -centres.min(initial=0)) > 2**30:
        raise ArgumentError("a particle may be 2^30 voxels from the origin; use larger voxels")
    given, reach = (on_device(centres, DVEC3), on_device(radii, sn.f32)), width + 0.01
    with scratch() as cells:
        _note_leaves(*given, reach, cells)
        grid = Grid.level_set(cells.leaves(), reach)
    bits = max(math.ceil(math.log2(largest + reach)), 3)
    with scratch() as cells:
        _sort(*given, bits, cells, sn.ndarray(_BALL, 0), False)
        _sort(*given, bits, cells, balls := cells.make_room(_BALL), True)
        _measure(balls, largest, radii.size == 1, bits, cells, on_device(_NEAREST_FIRST, IVEC3), grid.arrays)
    return tidied(grid, width * size, size)
