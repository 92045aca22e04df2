"""Works on the *band* of a surface: the leaves near it, in which values are in voxels and negative inside.

Distances are found again from the voxels next to the surface, which keep it in place (Russo and Smereka, "A
remark on computing distance functions", 2000). From there they spread by second-order upwind differences.
"""

import math
from typing import Annotated, Any

import numpy as np

import snodes as sn
from snodes.volumes.booleans import tidied
from snodes.volumes.cells import scratch
from snodes.volumes.grids import (
    INSIDE,
    IVEC3,
    Array,
    Double,
    Grid,
    Leaves,
    Template,
    Voxels,
    Whole,
    beside,
    each_slot,
    find,
    first_value,
    link_beside,
    slot_of,
    voxel,
)
from snodes.volumes.outline import LEAF, Host

_LONGEST_MOVE = 4
"""In voxels. A longer offset is several, so that the band stays thin."""
_HUGE = 1e30


@sn.func
def signed(value: Any, level: Any, scale: Any) -> Any:
    """Negative inside. What is not a number is outside."""
    real = sn.static(sn.f64 if _is_wide(value) else sn.f32)
    found = sn.cast((sn.cast(value, real) - sn.cast(level, real)) * sn.cast(scale, real), sn.f32)
    return max(found, sn.f32(-_HUGE)) if found < _HUGE else sn.f32(_HUGE)


def _is_wide(value: Any) -> bool:
    return value.dtype is not sn.f32


@sn.kernel
def _find_sides(grid: Voxels, level: Double, scale: Double, lines: Array, tiles: Array) -> None:
    for leaf, line in sn.ndrange(lines.shape[0], 64):
        row = [signed(grid.values[leaf, line * 8 + z], level, scale) for z in range(8)]
        lines[leaf, line] = sum(sn.cast(row[z] < 0, sn.i32) << z for z in range(8))
    for n in tiles:
        tiles[n] = 255 if signed(grid.palette[n], level, scale) < 0 else 0


Sides = sn.types.argpack(lines=sn.types.ndarray(), tiles=sn.types.ndarray())
"""A bit for each voxel that is inside: a byte for each of a leaf's 64 lines along z, and for each tile."""


def sides_of(grid: Grid, level: float = 0, scale: float = 1) -> Any:
    sides = Sides(sn.ndarray(sn.i32, (len(grid.leaves), 64)), sn.ndarray(sn.i32, len(grid.palette)))
    _find_sides(grid.arrays, level, scale, sides.lines, sides.tiles)
    return sides


@sn.func
def line_beside(sides: Template, around: Template, leaf: Any, at: Any) -> Any:
    link = link_beside(around, leaf, at)
    return sides.lines[link - 1, (at.x & 7) * 8 + (at.y & 7)] if link > 0 else sides.tiles[-link]


@sn.kernel
def _find_crossings(sides: Annotated[Any, Sides], around: Array, planes: Array) -> None:
    """A leaf gets a bit for each of its 24 planes in which a voxel has a neighbour on the other side."""
    for leaf, line in sn.ndrange(planes.shape[0], 64):
        x, y, own = line >> 3, line & 7, sides.lines[leaf, line]
        below, above = [line_beside(sides, around, leaf, IVEC3(x, y, z)) for z in (-1, 8)]
        differs = own ^ (own << 1 & 255 | below >> 7) | own ^ (own >> 1 | above << 7 & 128)
        for u, v in sn.static([(-1, 0), (1, 0), (0, -1), (0, 1)]):
            differs |= own ^ line_beside(sides, around, leaf, IVEC3(x + u, y + v, 0))
        if differs:
            planes[leaf] |= 1 << x | 256 << y | differs << 16


@sn.kernel
def _note_crossings(grid: Voxels, planes: Array, tiles: Array, reach: Whole, cells: Template) -> None:
    for leaf in planes:
        if planes[leaf]:
            bits = IVEC3(planes[leaf] >> IVEC3(0, 8, 16) & 255)
            low, high = 31 - sn.math.clz(bits & -bits), 31 - sn.math.clz(bits)
            cells.note_box(grid.leaves[leaf] + low - reach, grid.leaves[leaf] + high + reach)
    for row, column in each_slot(grid):
        slot, place, span, _ = slot_of(grid, row, column)
        if span and grid.links[slot] < 0 and tiles[-grid.links[slot]] != tiles[0]:  # A tile may meet a tile.
            for face, u, v in sn.ndrange(6, span // 8, span // 8):
                steps, axis = IVEC3(span if face & 1 else -8, 8 * u, 8 * v), face >> 1
                at = place + (steps if axis == 0 else steps.yxz if axis == 1 else steps.yzx)
                link = find(grid, at)[0]
                if link <= 0 and tiles[-link] == tiles[0]:
                    cells.note_box(at - 1 - reach, at + 8 + reach)


def crossed_leaves(grid: Grid, sides: Any, reach: int) -> Host:
    """Those within `reach` of a voxel that is next to the surface."""
    _find_crossings(sides, grid.around, planes := sn.ndarray(sn.i32, len(grid.leaves)))
    with scratch() as cells:
        _note_crossings(grid.arrays, planes, sides.tiles, reach, cells)
        return cells.leaves()


@sn.kernel
def _copy(grid: Voxels, level: Double, scale: Double, links: Array, out: Voxels) -> None:
    for leaf in links:
        links[leaf] = find(grid, out.leaves[leaf])[0]
    for leaf, n in sn.ndrange(links.shape[0], LEAF):
        out.values[leaf, n] = signed(voxel(grid, links[leaf], n), level, scale)
    for row, column in each_slot(out):
        slot, place, span, home = slot_of(out, row, column)
        if span and signed(first_value(grid, place, home), level, scale) < 0 and out.links[slot] <= 0:
            out.links[slot] = INSIDE


def band(grid: Grid, reach: float, level: float, scale: float) -> Grid:
    """Its values are those of `grid`, less `level`, times `scale`. Its tiles are at plus or minus `reach`."""
    leaves = crossed_leaves(grid, sides_of(grid, level, scale), math.ceil(reach - 0.02))
    result = Grid.level_set(leaves, reach, grid.outline.room_for_tiles() + _room_where_leaves_were(grid))
    _copy(grid.arrays, level, scale, sn.ndarray(sn.i32, len(leaves)), result.arrays)
    return result


def _room_where_leaves_were(grid: Grid) -> tuple[Host, Host, Host]:
    lowers = grid.outline.origins[1]
    return lowers, np.full(len(lowers), 8), np.zeros(len(lowers), int)


@sn.kernel
def _blur(grid: Voxels, around: Array, axis: Template, source: Leaves, out: Leaves) -> None:
    for leaf, n in sn.ndrange(source.shape[0], LEAF):
        below, above = [beside(source, grid.palette, around, leaf, n, (axis, way)) for way in (-1, 1)]
        out[leaf, n] = (below + source[leaf, n] + above) / 3


def blur(grid: Grid) -> None:
    """Each voxel of a grid that is still being made becomes the mean of the 27 round it."""
    arrays, spare = grid.arrays, sn.ndarray(grid.element, grid.arrays.values.shape)
    for axis in range(3):
        _blur(arrays, grid.around, axis, arrays.values, spare)
        arrays.values, spare = spare, arrays.values


@sn.kernel
def _seed(grid: Voxels, around: Array, out: Leaves) -> None:
    """The voxels next to the surface get their distance, and become the active ones. The rest are far."""
    for leaf, n in sn.ndrange(out.shape[0], LEAF):
        own, slopes, is_next = grid.values[leaf, n], sn.Vector([0.0] * 3, sn.f32), False
        for axis in sn.static(range(3)):
            pair = sn.Vector(
                [beside(grid.values, grid.palette, around, leaf, n, (axis, way)) for way in (-1, 1)]
            )
            crosses = (pair < 0) != (own < 0)
            slopes[axis] = max(abs(pair[1] - pair[0]) / 2, sn.select(crosses, abs(pair - own), 0).max())
            is_next |= crosses.any()
        steepest = max(slopes.max(), sn.f32(1e-37))
        distance = abs(own) / steepest / (slopes / steepest).norm() if is_next else grid.palette[0]
        out[leaf, n], grid.active[leaf, n] = -max(distance, sn.f32(1e-20)) if own < 0 else distance, is_next


@sn.func
def _upwind(terms: Any, far: Any) -> Any:
    """Solves sum(weight * max(u - t, 0) ** 2) = 1, given a row (t, weight) for each axis."""
    for i, j in sn.static([(0, 1), (1, 2), (0, 1)]):
        p, q = terms[i, :], terms[j, :]
        terms[i, :], terms[j, :] = sn.select(q[0] < p[0], q, p), sn.select(q[0] < p[0], p, q)
    found, a, b, c = sn.select(terms[0, 1] > 1, sn.f32(2 / 3), sn.f32(1)), terms[0, 1], sn.f32(0), sn.f32(-1)
    for axis in sn.static(range(1, 3)):  # With no branch, the two roots are worked out side by side.
        t, weight = terms[axis, 0] - terms[0, 0], terms[axis, 1]
        a, b, c = a + weight, b + weight * t, c + weight * t * t
        found = sn.select(t < found, (b + sn.sqrt(max(b * b - a * c, 0))) / a, found)
    return min(found + terms[0, 0], far)


@sn.kernel
def _spread(grid: Voxels, around: Array, source: Leaves, out: Leaves) -> None:
    for leaf, n in sn.ndrange(source.shape[0], LEAF):
        own, terms = source[leaf, n], sn.Matrix.zero(sn.f32, 3, 2)
        sign = sn.f32(-1) if own < 0 else sn.f32(1)
        for axis in sn.static(range(3)):
            a, b, c, d = [
                sign * beside(source, grid.palette, around, leaf, n, (axis, k)) for k in (-2, -1, 1, 2)
            ]
            near, beyond = (b, a) if b < c else (c, d)
            is_smooth = (beyond < near) & (near < grid.palette[0])
            terms[axis, 0] = near + (near - beyond) * sn.f32(1 / 3) if is_smooth else near
            terms[axis, 1] = sn.f32(2.25) if is_smooth else sn.f32(1)
        out[leaf, n] = sn.select(grid.active[leaf, n], own, sign * _upwind(terms, grid.palette[0]))


def _measure(near: Grid) -> None:
    """Makes a band's values the distances to its surface."""
    arrays, spare = near.arrays, sn.ndarray(sn.f32, near.arrays.values.shape)
    _seed(arrays, near.around, spare)
    for _ in range(math.ceil(3**0.5 * (near.palette[0] - 0.25))):
        arrays.values, spare = spare, arrays.values
        _spread(arrays, near.around, arrays.values, spare)
    arrays.values = spare


def redistanced(
    grid: Grid, size: float, width: float, level: float, move: float = 0, blurs: bool = False
) -> Grid:
    """A level set whose surface lies `move` voxels outside that of `grid` at `level`. `size` is a voxel's."""
    turns = max(math.ceil(abs(move) / _LONGEST_MOVE), 1)
    for _ in range(turns):
        near = band(grid, max(width + abs(move) / turns, 3 * blurs) + 0.01, level, 1 / size)
        if blurs:
            blur(near)
        _measure(near)
        grid, level = tidied(near, width * abs(size), abs(size), move / turns * abs(size)), 0
        size = abs(size)
    return grid
