"""Smooths and resamples volumes that are not level sets."""

import itertools
from typing import Annotated, Any

import numpy as np

import snodes as sn
from snodes.volumes import bands, fields
from snodes.volumes.cells import scratch
from snodes.volumes.grids import (
    DVEC3,
    IVEC3,
    Array,
    Grid,
    Template,
    Voxels,
    beside,
    find,
    from_corner,
    is_on,
    voxel,
    within_leaf,
)
from snodes.volumes.outline import LEAF, Outline
from snodes.volumes.reading import sample
from snodes.volumes.transforms import Mapping, Transform, moved

_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
_MOST_SAMPLES = 16
"""Along each side of a new voxel."""


@sn.kernel
def _dilate(grid: Voxels, around: Array, axis: Template, source: Array, out: Array) -> None:
    for leaf, n in sn.ndrange(source.shape[0], LEAF):
        below, above = [beside(source, grid.palette_active, around, leaf, n, (axis, way)) for way in (-1, 1)]
        out[leaf, n] = below | source[leaf, n] | above


@sn.kernel
def _find_needed(grid: Voxels, needed: Array) -> None:
    for leaf, n in sn.ndrange(needed.shape[0], LEAF):
        if grid.active[leaf, n] or sn.Vector([grid.values[leaf, n] != grid.palette[0]]).any():
            needed[leaf] = 1


def _without_blanks(grid: Grid) -> Grid:
    _find_needed(grid.arrays, needed := sn.ndarray(sn.u8, len(grid.leaves)))
    return fields.copied(grid, grid.leaves[needed.to_numpy() != 0])


def _boxes(grid: Grid) -> tuple[Any, Any]:
    """The lowest and the highest voxel of each leaf and each tile."""
    tiles = grid.outline.tiles()
    lows, spans = (
        np.concatenate([grid.leaves, tiles.origins]),
        np.append(np.full(len(grid.leaves), 8), tiles.spans),
    )
    return lows, lows + spans[:, None] - 1


def smoothed(old: Grid) -> Grid:
    lows, highs = _boxes(old)
    with scratch() as cells:
        cells.note_boxes(lows - 1, highs + 1)
        grid = fields.copied(old, cells.leaves(), keeps_tiles=False)
    bands.blur(grid)
    arrays, spare = grid.arrays, sn.ndarray(sn.u8, grid.arrays.active.shape)
    for axis in range(3):
        _dilate(arrays, grid.around, axis, arrays.active, spare)
        arrays.active, spare = spare, arrays.active
    return _without_blanks(grid)


@sn.func
def _mean(
    old: Template, maps: Template, centre: Any, counts: Any, order: Template, is_staggered: Template
) -> Any:
    """Over a new voxel, and whether any of the old ones there is active."""
    total, is_active = sn.cast(old.palette[0], sn.f64) * 0, False
    for step in sn.grouped(sn.ndrange(counts.x, counts.y, counts.z)):
        at = moved(maps[1], moved(maps[0], centre + (DVEC3(step) + 0.5) / counts - 0.5))
        total += sample(old, None, at, order, is_staggered, False)
        cell = sn.floor(at + 0.5, sn.i32)
        is_active |= is_on(old, find(old, cell)[0], within_leaf(cell))
    return total / (counts.x * counts.y * counts.z), is_active


@sn.kernel
def _resample(
    old: Voxels,
    to_world: Mapping,
    to_old: Mapping,
    counts: Annotated[Any, IVEC3],
    is_staggered: Template,
    grid: Voxels,
) -> None:
    for leaf, n in sn.ndrange(grid.values.shape[0], LEAF):
        centre, is_active = DVEC3(grid.leaves[leaf] + from_corner(n)), False
        if sn.static(not sn.types.is_real(grid.values.dtype)):
            cell = sn.floor(moved(to_old, moved(to_world, centre)) + 0.5, sn.i32)
            link = find(old, cell)[0]
            grid.values[leaf, n], is_active = (
                voxel(old, link, within_leaf(cell)),
                is_on(old, link, within_leaf(cell)),
            )
        elif sn.static(is_staggered):
            for axis in range(3):
                face = centre - DVEC3([axis == k for k in range(3)]) / 2
                found, is_there = _mean(old, (to_world, to_old), face, counts, 1, True)
                grid.values[leaf, n][axis], is_active = found[axis], is_active or is_there
        else:
            grid.values[leaf, n], is_active = _mean(old, (to_world, to_old), centre, counts, 1, False)
        differs = abs(sn.cast(grid.values[leaf, n], sn.f64) - old.palette[0]) > 1e-6 * abs(old.palette[0])
        grid.active[leaf, n] = is_active or (
            sn.types.is_real(grid.values.dtype) and sn.Vector([differs]).any()
        )


def resampled(old: Grid, source: Transform, target: Transform, is_staggered: bool) -> Grid:
    lows, highs = _boxes(old)
    corners = target.to_index(source.to_world(np.where(_CORNERS[:, None], highs + 1, lows - 1)))
    if not (abs(corners) < 2**30).all():
        raise sn.ArgumentError("a volume reaches 2^30 voxels from the origin; use larger voxels")
    with scratch() as cells:
        cells.note_boxes(np.floor(corners.min(axis=0)).astype(int), np.ceil(corners.max(axis=0)).astype(int))
        grid = Grid(Outline.of(cells.leaves())[0], old.element, old.palette[:1])
    ratios = target.voxel_size / source.voxel_size.min()
    counts = np.clip(np.ceil(ratios - 1e-6), 1, _MOST_SAMPLES).astype(int).tolist()
    _resample(old.arrays, target.mapping(), source.mapping(backwards=True), counts, is_staggered, grid.arrays)
    return _without_blanks(grid)
