"""Moves voxels between grids and ordinary fields."""

from typing import Any

import numpy as np

import snodes as sn
from snodes.volumes import signs
from snodes.volumes.cells import scratch
from snodes.volumes.formats import statistics
from snodes.volumes.grids import Array, Grid, Template, Voxels, find, from_corner, is_on, voxel
from snodes.volumes.outline import LEAF, Host, Outline, Tiles, refuse_too_many


@sn.kernel
def _scatter(grid: Voxels, field: Template) -> None:
    for leaf, n in sn.ndrange(grid.values.shape[0], LEAF):
        if grid.active[leaf, n]:
            field[grid.leaves[leaf] + from_corner(n)] = grid.values[leaf, n]


def to_field(grid: Grid) -> Any:
    field, (uppers, lowers, leaves) = (
        sn.field(grid.element, background=grid.palette[0].tolist()),
        grid.outline.origins,
    )
    node = (
        sn.FieldsBuilder()
        .hash(sn.ijk, capacity=len(uppers) + 1)
        .pointer(sn.ijk, 32, capacity=len(lowers) + 1)
    )
    node.pointer(sn.ijk, 16, capacity=len(leaves) + 1).bitmasked(sn.ijk, 8).place(field)
    _scatter(grid.arrays, field)
    return field


@sn.kernel
def _note(field: Template, cells: Template) -> None:
    for at in sn.grouped(field):
        cells.count[at >> 3] = 1


@sn.kernel
def _gather(field: Template, shift: Template, under: Voxels, grid: Voxels) -> None:
    """What is active in a leaf of `under` is so no longer, unless it is in the field."""
    for leaf, n in sn.ndrange(grid.values.shape[0], LEAF):
        at, link = grid.leaves[leaf] + from_corner(n), find(under, grid.leaves[leaf])[0]
        if sn.is_active(field.parent(), at - sn.Vector(shift)):
            grid.values[leaf, n], grid.active[leaf, n] = field[at], 1
        elif link > 0 and is_on(under, link, n):
            grid.values[leaf, n] = under.palette[0]
        else:
            grid.values[leaf, n], grid.active[leaf, n] = voxel(under, link, n), is_on(under, link, n)


def over(field: Any, under: Grid, is_level_set: bool = False) -> Grid:
    """The field's active cells, and elsewhere the inactive voxels and the tiles of a grid."""
    with scratch() as cells:
        _note(field, cells)
        leaves = np.concatenate([cells.leaves(), under.leaves])
    tiles = signs.room_inside(leaves) if is_level_set else under.outline.tiles()
    grid = Grid(Outline.of(leaves, tiles)[0], under.element, under.palette, under.palette_active)
    _gather(field, tuple(field.snode._shift), under.arrays, grid.arrays)
    if is_level_set:
        signs.sign_by_neighbours(grid)
    return grid


@sn.kernel
def _copy(old: Voxels, links: Array, grid: Voxels) -> None:
    for leaf in links:
        links[leaf] = find(old, grid.leaves[leaf])[0]
    for leaf, n in sn.ndrange(links.shape[0], LEAF):
        grid.values[leaf, n], grid.active[leaf, n] = voxel(old, links[leaf], n), is_on(old, links[leaf], n)


def copied(old: Grid, leaves: Host, keeps_tiles: bool = True, element: Any = None) -> Grid:
    """The same voxels, in these leaves."""
    outline = Outline.of(leaves, old.outline.tiles() if keeps_tiles else Tiles())[0]
    grid = Grid(outline, element or old.element, old.palette, old.palette_active)
    _copy(old.arrays, sn.ndarray(sn.i32, len(grid.leaves)), grid.arrays)
    return grid


def active_tiles(grid: Grid) -> Tiles:
    return statistics.active_tiles(grid.outline, grid.palette_active)


def leaves_of(tiles: Tiles) -> Host:
    refuse_too_many(((tiles.spans / 8) ** 3).sum())
    parts = [
        (tiles.origins[tiles.spans == span, None] + 8 * np.argwhere(np.ones([span // 8] * 3))).reshape(-1, 3)
        for span in np.unique(tiles.spans)
    ]
    return np.concatenate([tiles.origins[:0], *parts])
