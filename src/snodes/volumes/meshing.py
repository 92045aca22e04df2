"""Marching cubes. A voxel owns the cube above it, and the vertices on the three edges that leave it upwards.

Few voxels have any. So counting is done on bits, for a line of eight along z at once. It lists the vertices
and the triangles, and then a thread works out each.
"""

from typing import Annotated, Any

import numpy as np

import snodes as sn
from snodes.volumes import cubes
from snodes.volumes.bands import Sides, crossed_leaves, line_beside, sides_of, signed
from snodes.volumes.grids import (
    DVEC3,
    IVEC3,
    Array,
    Double,
    Grid,
    Template,
    Voxels,
    from_corner,
    is_on,
    link_beside,
    on_device,
    voxel,
    within_leaf,
)
from snodes.volumes.outline import Host, Outline
from snodes.volumes.transforms import Mapping, Transform, moved

_NEAREST_END = 1e-4
"""So that no two vertices are at one place."""
_PAIR = sn.types.vector(2, sn.i32)
_LINE = sn.types.vector(4, sn.i32)
"""The number of its first vertex, a bit for each of its 24 edges that has one, the number of its first
triangle, and a bit for each of its cubes that has any."""


@sn.func
def _case(rows: Template, leaf: Any, line: Any, z: Any) -> Any:
    first = line + (line >> 3)
    return sum((rows[leaf, first + step] >> z & 3) << 2 * k for k, step in enumerate((0, 1, 9, 10)))


@sn.func
def _lowest(bits: Any) -> Any:
    return sn.cast(31 - sn.math.clz(sn.i32(bits & -bits)), sn.i32)


@sn.kernel
def _count(
    grid: Voxels,
    sides: Annotated[Any, Sides],
    around: Array,
    table: Array,
    active_only: bool,
    rows: Array,
    lines: Array,
    totals: Array,
) -> None:
    """`rows` has the sides of the 9^3 voxels of a leaf's cubes, and from bit 16 which are inactive."""
    for leaf, row in sn.ndrange(rows.shape[0], 81):
        at = IVEC3(row // 9, row % 9, 0)
        bits = (
            line_beside(sides, around, leaf, at)
            | (line_beside(sides, around, leaf, at + IVEC3(0, 0, 8)) & 1) << 8
        )
        for z in range(9 if active_only else 0):
            cell = at + IVEC3(0, 0, z)
            bits |= (
                sn.cast(not is_on(grid, link_beside(around, leaf, cell), within_leaf(cell)), sn.i32) << 16 + z
            )
        rows[leaf, row] = bits
    for leaf, line in sn.ndrange(rows.shape[0], 64):
        a, b, c, d = [rows[leaf, line + (line >> 3) + step] for step in (0, 1, 9, 10)]
        some, every = a | b | c | d, a & b & c & d
        mixed = (some | some >> 1) & ~(every & every >> 1) & ~(some >> 16 | some >> 17) & 255
        edges, count, left = (
            (a ^ c) & 255 | ((a ^ b) & 255) << 8 | ((a ^ a >> 1) & 255) << 16,
            sn.i32(0),
            mixed,
        )
        while left:
            count += table[_case(rows, leaf, line, _lowest(left)), 0]
            left &= left - 1
        lines[leaf, line] = _LINE(sn.math.popcnt(edges), edges, count, mixed)
    for leaf in totals:
        total = sn.Vector([0, 0], sn.i32)
        for line in range(64):
            found = lines[leaf, line]
            lines[leaf, line], total = _LINE(total[0], found[1], total[1], found[3]), total + found.xz
        totals[leaf] = total


@sn.kernel
def _list(rows: Array, table: Array, bases: Array, lines: Array, owners: Array, triangles: Array) -> None:
    for leaf, line in sn.ndrange(rows.shape[0], 64):
        vertex, edges, triangle, mixed = lines[leaf, line] + _LINE(bases[leaf][0], 0, bases[leaf][1], 0)
        lines[leaf, line][0] = vertex
        while edges:
            owners[vertex] = [leaf, line * 32 + _lowest(edges)]
            vertex, edges = vertex + 1, edges & edges - 1
        while mixed:
            case = _case(rows, leaf, line, _lowest(mixed))
            for k in range(table[case, 0]):
                triangles[triangle + k] = [leaf, line * 8 + _lowest(mixed), case * 8 + k]
            triangle, mixed = triangle + table[case, 0], mixed & mixed - 1


@sn.kernel
def _place(
    grid: Voxels, around: Array, leaves: Array, owners: Array, level: Double, to_world: Mapping, out: Array
) -> None:
    for n in out:
        leaf, edge = owners[n]
        at, step = IVEC3(edge >> 8, edge >> 5 & 7, edge & 7), IVEC3([edge >> 3 & 3 == k for k in range(3)])
        own, other = [
            signed(voxel(grid, link_beside(around, leaf, x), within_leaf(x)), level, 1)
            for x in (at, at + step)
        ]
        share = own / (own - other) if own != other else sn.f32(0.5)
        out[n] = moved(
            to_world, DVEC3(leaves[leaf] + at) + step * max(min(share, 1 - _NEAREST_END), _NEAREST_END)
        )


@sn.kernel
def _join(table: Array, around: Array, lines: Array, flips: bool, triangles: Array) -> None:
    for n in triangles:
        (leaf, cube, which), found = triangles[n], IVEC3(0)
        for k in sn.static(range(3)):
            edge = table[which >> 3, 1 + 3 * (which & 7) + k]
            at = from_corner(cube) + (edge // 3 >> IVEC3(2, 1, 0) & 1)
            first, edges = lines[link_beside(around, leaf, at) - 1, (at.x & 7) * 8 + (at.y & 7)].xy
            found[k] = first + sn.math.popcnt(edges & (1 << edge % 3 * 8 + (at.z & 7)) - 1)
        triangles[n] = found.zyx if flips else found


def mesh(grid: Grid, level: float, sign: int, transform: Transform, active_only: bool) -> tuple[Any, Any]:
    """Ndarrays of vertices and triangles. Inside is where `sign * (value - level)` is negative."""
    sides = sides_of(grid, level, sign)
    near = Grid(Outline.of(crossed_leaves(grid, sides, 1))[0], sn.u8, np.zeros(1, np.uint8))
    count, around, table = len(near.leaves), grid.links_round(near), on_device(cubes.table(), sn.i32)
    rows, lines, totals = (
        sn.ndarray(sn.i32, (count, 81)),
        sn.ndarray(_LINE, (count, 64)),
        sn.ndarray(_PAIR, count),
    )
    _count(grid.arrays, sides, around, table, active_only, rows, lines, totals)
    counts = totals.to_numpy().T.astype(np.int64, order="C")
    if (sizes := counts.sum(axis=1)).max() >= 2**31:
        raise sn.OutOfMemoryError(f"a mesh of {sizes[1]:,} triangles is too large")
    owners, vertices, triangles = (
        sn.ndarray(_PAIR, sizes[0]),
        sn.ndarray(DVEC3, sizes[0]),
        sn.ndarray(IVEC3, sizes[1]),
    )
    _list(rows, table, on_device((counts.cumsum(axis=1) - counts).T, _PAIR), lines, owners, triangles)
    _place(grid.arrays, around, near.arrays.leaves, owners, level, transform.mapping(), vertices)
    _join(table, near.around, lines, transform.mirrors, triangles)
    return vertices, triangles


def without_spare_vertices(vertices: Host, triangles: Host) -> tuple[Host, Host]:
    (is_used := np.zeros(len(vertices), bool))[triangles] = True
    return vertices[is_used], (is_used.cumsum() - 1).astype(np.int32)[triangles]
