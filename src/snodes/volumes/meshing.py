"""Marching cubes. A voxel owns the cube above it, and the vertices on the three edges that leave it upwards."""

from typing import Any

import numpy as np

import snodes as sn
from snodes.volumes import cubes
from snodes.volumes.bands import band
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
    on_device,
)
from snodes.volumes.outline import LEAF, Host
from snodes.volumes.transforms import Mapping, Transform, moved

_NEAREST_END = 1e-4
"""So that no two vertices are at one place."""
_BITS = (4, 2, 1)


@sn.func
def _corner(links: Template, leaf: Any, n: Any, corner: Any) -> Any:
    """The link and the voxel at a corner of voxel n's cube."""
    x, y, z = from_corner(n) + (corner >> IVEC3(2, 1, 0) & 1)
    return links[leaf, (x >> 3) * 4 + (y >> 3) * 2 + (z >> 3)], ((x & 7) * 8 + (y & 7)) * 8 + (z & 7)


@sn.func
def _crossed(case: Any) -> Any:
    """A bit for each edge of its own that the surface crosses."""
    return sum(((case >> _BITS[axis] ^ case) & 1) << axis for axis in range(3))


@sn.kernel
def _classify(grid: Voxels, table: Array, active_only: bool, links: Array, rows: Array, cases: Array) -> None:
    """`rows` has a bit for each of a line's voxels and the next, if it is inside, and from 16 up if active."""
    for leaf, corner in links:
        links[leaf, corner] = find(
            grid, grid.leaves[leaf] + 8 * (sn.cast(corner, sn.i32) >> IVEC3(2, 1, 0) & 1)
        )[0]
    for leaf, line in sn.ndrange(rows.shape[0], 81):
        x, y, bits = line // 9, line % 9, sn.i32(0)
        for z in sn.static(range(9)):
            link, n = (
                links[leaf, (x >> 3) * 4 + (y >> 3) * 2 + (z >> 3)],
                ((x & 7) * 8 + (y & 7)) * 8 + (z & 7),
            )
            bits |= sn.cast(grid.values[link - 1, n] < 0 if link > 0 else link < 0, sn.i32) << z
            if active_only and link > 0:
                bits |= sn.cast(grid.active[link - 1, n], sn.i32) << 16 + z
        rows[leaf, line] = bits
    for leaf, n in sn.ndrange(rows.shape[0], LEAF):
        (x, y, z), case, active = from_corner(n), sn.i32(0), sn.i32(3)
        for k in sn.static(range(4)):
            bits = rows[leaf, (x + (k >> 1)) * 9 + y + (k & 1)] >> z
            case, active = case | (bits & 3) << 2 * k, active & bits >> 16
        count = sn.cast(table[case, 0], sn.i32) if active == 3 or not active_only else 0
        cases[leaf, n] = case | count << 8


@sn.kernel
def _number(cases: Array, firsts: Array, totals: Array) -> None:
    """Counts within each leaf: vertices in the low half of a word, and triangles in the high half."""
    for leaf in totals:
        total = sn.i32(0)
        for n in range(LEAF):
            firsts[leaf, n], case = total, sn.cast(cases[leaf, n], sn.i32)
            total += sn.math.popcnt(_crossed(case)) + (case >> 8 << 16)
        totals[leaf] = total


@sn.kernel
def _place_vertices(
    grid: Voxels, around: Array, cases: Array, firsts: Array, bases: Array, to_world: Mapping, out: Array
) -> None:
    for leaf, n in sn.ndrange(cases.shape[0], LEAF):
        crossed, row = _crossed(sn.cast(cases[leaf, n], sn.i32)), bases[leaf, 0] + (firsts[leaf, n] & 0xFFFF)
        for axis in sn.static(range(3)):
            if crossed >> axis & 1:
                own, other = (
                    grid.values[leaf, n],
                    beside(grid.values, grid.palette, around, leaf, n, (axis, 1)),
                )
                at = DVEC3(grid.leaves[leaf] + from_corner(n))
                at[axis] += max(min(own / (own - other), 1 - _NEAREST_END), _NEAREST_END)
                out[row] = moved(to_world, at)
                row += 1


@sn.kernel
def _join(
    table: Array, links: Array, cases: Array, firsts: Array, bases: Array, flips: bool, out: Array
) -> None:
    for leaf, n in sn.ndrange(cases.shape[0], LEAF):
        for k in range(3 * (cases[leaf, n] >> 8)):
            edge = sn.cast(table[cases[leaf, n] & 255, 1 + k], sn.i32)
            link, m = _corner(links, leaf, n, edge // 3)
            earlier = sn.math.popcnt(_crossed(sn.cast(cases[link - 1, m], sn.i32)) & (1 << edge % 3) - 1)
            row = bases[leaf, 1] + (firsts[leaf, n] >> 16) + k // 3
            out[row, 2 - k % 3 if flips else k % 3] = (
                bases[link - 1, 0] + (firsts[link - 1, m] & 0xFFFF) + earlier
            )


def mesh(
    grid: Grid, level: float, sign: int, transform: Transform, active_only: bool = False
) -> tuple[Any, Any]:
    """Ndarrays of vertices and triangles. Inside is where `sign * (value - level)` is negative."""
    near = band(grid, 1, level, sign)
    count, table = len(near.leaves), on_device(cubes.table(), sn.u8)
    links, rows, firsts, totals = (sn.ndarray(sn.i32, (count, *rest)) for rest in ([8], [81], [LEAF], []))
    _classify(near.arrays, table, active_only, links, rows, cases := sn.ndarray(sn.u16, (count, LEAF)))
    _number(cases, firsts, totals)
    counts = np.stack(np.divmod(totals.to_numpy().astype(np.int64), 1 << 16)[::-1], axis=1)
    if (sizes := counts.sum(axis=0)).max() >= 2**31:
        raise sn.OutOfMemoryError(f"a mesh of {sizes[1]:,} triangles is too large")
    bases = on_device(counts.cumsum(axis=0) - counts, sn.i32)
    vertices, triangles = sn.ndarray(DVEC3, sizes[0]), sn.ndarray(sn.i32, (sizes[1], 3))
    _place_vertices(near.arrays, near.around, cases, firsts, bases, transform.mapping(), vertices)
    _join(table, links, cases, firsts, bases, transform.mirrors, triangles)
    return vertices, triangles


def without_spare_vertices(vertices: Host, triangles: Host) -> tuple[Host, Host]:
    (is_used := np.zeros(len(vertices), bool))[triangles] = True
    return vertices[is_used], (is_used.cumsum() - 1).astype(np.int32)[triangles]
