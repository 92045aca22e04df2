"""Smooths a fog, and moves any volume to other voxels."""

import itertools
from typing import Annotated, Any

import numpy as np

import snodes as sn
from snodes.volumes import bands, fields, signs
from snodes.volumes.cells import scratch
from snodes.volumes.grids import (
    DVEC3,
    INSIDE,
    IVEC3,
    Array,
    Grid,
    Leaves,
    Template,
    Voxels,
    beside,
    each_slot,
    find,
    from_corner,
    is_on,
    slot_of,
    value_at,
    voxel,
    within_leaf,
)
from snodes.volumes.outline import LEAF, Outline
from snodes.volumes.reading import sample
from snodes.volumes.transforms import Mapping, Transform, moved

_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
_MOST_GROWTH = 2.1
_MOST_SAMPLES = 16
"""Along each side of a new voxel."""


@sn.kernel
def _dilate(grid: Voxels, around: Array, axis: Template, source: Leaves, out: Leaves) -> None:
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
        total += sample(old, (maps[2], None), at, order, is_staggered, False)
        cell = sn.floor(at + 0.5, sn.i32)
        is_active |= is_on(old, find(old, cell)[0], within_leaf(cell))
    return total / (counts.x * counts.y * counts.z), is_active


@sn.kernel
def _resample(
    old: Voxels,
    around: Array,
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
                found, is_there = _mean(old, (to_world, to_old, around), face, counts, 1, True)
                grid.values[leaf, n][axis], is_active = found[axis], is_active or is_there
        else:
            grid.values[leaf, n], is_active = _mean(old, (to_world, to_old, around), centre, counts, 1, False)
        differs = abs(sn.cast(grid.values[leaf, n], sn.f64) - old.palette[0]) > 1e-6 * abs(old.palette[0])
        grid.active[leaf, n] = is_active or (
            sn.types.is_real(grid.values.dtype) and sn.Vector([differs]).any()
        )


def _covering(lows: Any, highs: Any, source: Transform, target: Transform) -> Any:
    """The new leaves that these boxes of old voxels have a say in."""
    corners = target.to_index(source.to_world(np.where(_CORNERS[:, None], highs + 1, lows - 1)))
    if not (abs(corners) < 2**30).all():
        raise sn.ArgumentError("a volume reaches 2^30 voxels from the origin; use larger voxels")
    with scratch() as cells:
        cells.note_boxes(np.floor(corners.min(axis=0)).astype(int), np.ceil(corners.max(axis=0)).astype(int))
        return cells.leaves()


def resampled(old: Grid, source: Transform, target: Transform, is_staggered: bool) -> Grid:
    grid = Grid(Outline.of(_covering(*_boxes(old), source, target))[0], old.element, old.palette[:1])
    counts = np.clip(np.ceil(target.voxel_size / source.voxel_size.min() - 1e-6), 1, _MOST_SAMPLES).astype(
        int
    )
    maps = target.mapping(), source.mapping(backwards=True)
    _resample(old.arrays, old.around, *maps, counts.tolist(), is_staggered, grid.arrays)
    return _without_blanks(grid)


@sn.kernel
def _resample_band(old: Voxels, around: Array, to_world: Mapping, to_old: Mapping, grid: Voxels) -> None:
    for leaf, n in sn.ndrange(grid.values.shape[0], LEAF):
        at = moved(to_old, moved(to_world, grid.leaves[leaf] + from_corner(n)))
        grid.values[leaf, n] = sample(old, (around, None), at, 1, False, False)
    for row, column in each_slot(grid):
        slot, place, span, _ = slot_of(grid, row, column)
        if span and grid.links[slot] <= 0:
            at = moved(to_old, moved(to_world, place + span // 2))
            grid.links[slot] = INSIDE if value_at(old, sn.floor(at + 0.5, sn.i32)) < 0 else 0


def resampled_level_set(old: Grid, source: Transform, target: Transform, width: float) -> Grid:
    """Much larger voxels would miss the band, so it goes there by steps. `width` is in the new voxels."""
    size, goal = float(source.voxel_size.max()), float(target.voxel_size[0])
    if source.has_cubes and old.palette[0] < min(1.4 * goal, 2.9 * size):
        old = bands.redistanced(old, size, 3, 0)
    if goal > _MOST_GROWTH * size:
        between = Transform(target.linear * (2 * size / goal), target.shift)
        return resampled_level_set(resampled_level_set(old, source, between, 3), between, target, width)
    near = bands.crossed_leaves(old, bands.sides_of(old), 0)
    leaves = _covering(near, near + 7, source, target)
    grid = Grid.level_set(leaves, float(old.palette[0]), signs.room_inside(leaves))
    _resample_band(old.arrays, old.around, target.mapping(), source.mapping(backwards=True), grid.arrays)
    return bands.redistanced(grid, goal, width, 0)
