"""Finds what is inside a closed band, by going up each column of leaves along z."""

from typing import Annotated, Any

import numpy as np

import snodes as sn
from snodes.volumes.grids import (
    INSIDE,
    IVEC3,
    Array,
    Grid,
    Voxels,
    Whole,
    each_slot,
    slot_of,
)
from snodes.volumes.outline import Host, Tiles

_MOST_ROOT_TILES = 4096
Corner = Annotated[Any, IVEC3]


def room_inside(leaves: Host) -> Tiles:
    """A large body may hold slots of the root that have no leaves."""
    if not len(leaves):
        return Tiles()
    low, high = (leaves.min(axis=0) >> 12) + 1, leaves.max(axis=0) >> 12
    if np.prod(np.maximum(high - low, 0), dtype=float) > _MOST_ROOT_TILES or (high <= low).any():
        return Tiles()
    places = np.argwhere(np.ones(high - low)) + low << 12
    return Tiles(places, np.full(len(places), 4096), np.zeros(len(places), int))


@sn.func
def negated(distance: Any) -> Any:
    return -max(abs(distance), sn.f32(1e-20))


@sn.kernel
def _sign_by_crossings(grid: Voxels, order: Array, starts: Array, crossings: Array, mask: Whole) -> None:
    for column, line in sn.ndrange(starts.shape[0] - 1, 64):
        winding = sn.i32(0)
        for row, z in sn.ndrange((starts[column], starts[column + 1]), 8):
            leaf, n = order[row], line * 8 + z
            winding += crossings[leaf, n]
            if winding & mask:
                grid.values[leaf, n] = negated(grid.values[leaf, n])


def sign_by_crossings(grid: Grid, crossings: Any, by_parity: bool) -> None:
    """`crossings` counts those just below each voxel, upward faces less downward ones."""
    _sign_by_crossings(grid.arrays, *grid.columns, crossings, 1 if by_parity else -1)
    fill_tiles(grid)


@sn.kernel
def _sign_by_neighbours(grid: Voxels, order: Array, starts: Array) -> None:
    for column, line in sn.ndrange(starts.shape[0] - 1, 64):
        since = sn.i32(-1)
        for step in range(8 * starts[column], 8 * starts[column + 1]):
            leaf, n = order[step >> 3], line * 8 + (step & 7)
            if grid.active[leaf, n]:
                if grid.values[leaf, n] < 0 and since >= 0:
                    for between in range(since, step):
                        grid.values[order[between >> 3], line * 8 + (between & 7)] = grid.palette[-INSIDE]
                since = step + 1 if grid.values[leaf, n] < 0 else -1


def sign_by_neighbours(grid: Grid) -> None:
    """An inactive voxel is inside if the active ones below it and above it both are."""
    _sign_by_neighbours(grid.arrays, *grid.columns)
    fill_tiles(grid)


@sn.func
def _is_before(a: Any, b: Any) -> Any:
    return a.x < b.x or (a.x == b.x and (a.y < b.y or (a.y == b.y and a.z < b.z)))


@sn.kernel
def _fill_tiles(grid: Voxels, order: Array, low_corner: Corner, high_corner: Corner) -> None:
    for row, column in each_slot(grid):
        slot, place, span, _ = slot_of(grid, row, column)
        if span and (low_corner < place).all() and (place < high_corner).all() and grid.links[slot] <= 0:
            low, high = sn.i32(0), order.shape[0]
            while low < high:
                middle = low + high >> 1
                low, high = (
                    (middle + 1, high) if _is_before(grid.leaves[order[middle]], place) else (low, middle)
                )
            if 0 < low < order.shape[0]:
                below, above = order[low - 1], order[low]
                is_between = (grid.leaves[below].xy == grid.leaves[above].xy).all()
                if is_between and grid.values[below, 7] < 0 and grid.values[above, 0] < 0:
                    grid.links[slot] = INSIDE


def fill_tiles(grid: Grid) -> None:
    """Likewise a tile, by the leaves below it and above it."""
    if len(grid.leaves):
        _fill_tiles(grid.arrays, grid.columns[0], grid.leaves.min(axis=0) - 1, grid.leaves.max(axis=0) + 1)
