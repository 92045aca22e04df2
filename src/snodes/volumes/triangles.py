"""Level sets of meshes. A voxel takes the exact distance to the nearest of the triangles that reach its leaf.

It is inside where the mesh's *winding number* is not zero. For a closed mesh that is a count of the crossings
below the voxel, which are found in whole numbers so that none is lost at an edge. `winding.py` does the rest.
"""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

import snodes as sn
from snodes.errors import ArgumentError
from snodes.volumes import signs, winding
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
    find,
    from_corner,
    on_device,
    within_leaf,
)
from snodes.volumes.outline import LEAF, Host, refuse_too_many

_LONGEST_EDGE, _WIDEST, _MOST_TRIANGLES = 48, 2**20, 2**27
_BITS = 24
"""Of a voxel, in whole numbers. An area within a short triangle then fits in 64 bits."""
_FACTS = sn.types.matrix(9, 3, sn.f32)
"""Rows for the three edges, for their normals within the plane, for one over their squared lengths, for the
unit normal, and for the centre, from the first corner."""


class Closure(enum.Enum):
    oriented = enum.auto()
    unoriented = enum.auto()
    open = enum.auto()


def _mixed(words: Host) -> Host:
    words = words * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray((words ^ words >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(1))


def _closure(corners: Host) -> Closure:
    """A closed mesh has each edge as often one way as the other, so a hash of them sums to nothing."""
    x, y, z = np.moveaxis((corners + 0.0).view(np.uint64), -1, 0)
    starts = _mixed(
        _mixed(_mixed(x ^ x >> np.uint64(32)) + (y ^ y >> np.uint64(32))) + (z ^ z >> np.uint64(32))
    )
    ends = np.roll(starts, 1, axis=1)
    forth, back = _mixed(_mixed(starts) + ends), _mixed(_mixed(ends) + starts)
    if forth.sum() == back.sum():
        return Closure.oriented
    return Closure.open if np.bitwise_xor.reduce(forth ^ back, axis=None) else Closure.unoriented


def _shortened(corners: Host) -> Host:
    """Halves longest edges until none is long. The triangles on both its sides cut an edge alike."""
    done = []
    while len(corners):
        edges = corners[:, [1, 2, 0]] - corners
        lengths = np.einsum("ijk,ijk->ij", edges, edges)
        is_long = lengths.max(axis=1) > _LONGEST_EDGE**2
        done.append(corners[~is_long] if is_long.any() else corners)
        turns = (lengths[is_long].argmax(axis=1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(corners[is_long], turns[..., None], axis=1).swapaxes(0, 1)
        corners = np.concatenate(
            [np.stack([a, (a + b) / 2, c], axis=1), np.stack([(a + b) / 2, b, c], axis=1)]
        )
        if len(corners) > _MOST_TRIANGLES:
            raise ArgumentError("this mesh has too many long triangles for voxels so small")
    return np.concatenate(done)


@sn.kernel
def _describe(corners: Array, facts: Array, radii: Array) -> None:
    for t in facts:
        a, b, c = corners[t, 0], corners[t, 1], corners[t, 2]
        edges, centre = [b - a, c - b, a - c], (min(a, b, c) + max(a, b, c)) / 2
        normal = edges[0].cross(edges[1])
        normal = normal / normal.norm() if normal.norm() > 1e-12 else normal * 0
        inverses = DVEC3([1 / max(edge.norm_sqr(), 1e-24) for edge in edges])
        facts[t] = sn.cast(
            sn.Matrix.rows([*edges, *[normal.cross(x) for x in edges], inverses, normal, centre - a]), sn.f32
        )
        radii[t] = sn.cast(max((a - centre).norm(), (b - centre).norm(), (c - centre).norm()) + 1e-4, sn.f32)


@sn.func
def _distance(facts: Any, point: Any) -> Any:
    """The point is measured from the first corner."""
    starts, is_over, least = [point, point - facts[0, :], point + facts[2, :]], True, sn.f32(1e30)
    for k in sn.static(range(3)):
        along = max(min(starts[k].dot(facts[k, :]) * facts[6, k], 1), 0)
        least = min(least, (starts[k] - along * facts[k, :]).norm_sqr())
        is_over &= starts[k].dot(facts[3 + k, :]) > 0
    return sn.sqrt(point.dot(facts[7, :]) ** 2 if is_over else least)


@sn.kernel
def _list(corners: Array, facts: Array, width: Real, cells: Template, items: Array, enters: Template) -> None:
    for t in facts:
        a, b, c = corners[t, 0], corners[t, 1], corners[t, 2]
        low, high = sn.ceil(min(a, b, c) - width, sn.i32) >> 3, sn.floor(max(a, b, c) + width, sn.i32) >> 3
        for cell in sn.grouped(sn.ndrange((low.x, high.x + 1), (low.y, high.y + 1), (low.z, high.z + 1))):
            if _distance(facts[t], sn.cast(DVEC3(cell * 8) + 3.5 - a, sn.f32)) < width + 6.07:
                if sn.static(enters):
                    cells.enter(items, cell, t)
                else:
                    cells.note(cell)


@sn.kernel
def _measure(corners: Array, facts: Array, radii: Array, cells: Template, items: Array, grid: Voxels) -> None:
    for leaf, n in sn.ndrange(grid.values.shape[0], LEAF):
        least, (start, stop) = grid.palette[0], cells.rows(grid.leaves[leaf] >> 3)
        for row in range(start, stop):
            t = items[row]
            point = sn.cast(grid.leaves[leaf] - corners[t, 0], sn.f32) + from_corner(n)
            if (point - facts[t][8, :]).norm_sqr() < (least + radii[t]) ** 2:
                least = min(least, _distance(facts[t], point))
        grid.values[leaf, n] = least


@sn.func
def _side(a: Any, b: Any) -> Any:
    """Twice the area of (0, a, b), and its sign. A tie goes as if 0 were a hair along x, and less along y."""
    area = a.x * b.y - a.y * b.x
    lead = area if area else a.y - b.y if a.y != b.y else b.x - a.x
    return area, sn.cast(lead > 0, sn.i32) - sn.cast(lead < 0, sn.i32)


@sn.kernel
def _count_crossings(corners: Array, grid: Voxels, crossings: Array) -> None:
    for t in range(corners.shape[0]):
        a, b, c = [sn.round(corners[t, k].xy * (1 << _BITS), sn.i64) for k in range(3)]
        low, high = sn.cast(-(-min(a, b, c) >> _BITS), sn.i32), sn.cast(max(a, b, c) >> _BITS, sn.i32)
        for x, y in sn.ndrange((low.x, high.x + 1), (low.y, high.y + 1)):
            line = sn.Vector([x, y], sn.i64) << _BITS
            (u, first), (v, second), (w, third) = [
                _side(p - line, q - line) for p, q in ((b, c), (c, a), (a, b))
            ]
            if first and first == second and second == third:
                z = (u * corners[t, 0].z + v * corners[t, 1].z + w * corners[t, 2].z) / (u + v + w)
                at = IVEC3(x, y, sn.ceil(z, sn.i32))
                crossings[find(grid, at)[0] - 1, within_leaf(at)] += first


def _distances(corners: Any, width: float) -> Grid:
    facts, radii = sn.ndarray(_FACTS, corners.shape[0]), sn.ndarray(sn.f32, corners.shape[0])
    _describe(corners, facts, radii)
    with scratch() as cells:
        _list(corners, facts, width, cells, sn.ndarray(sn.i32, 0), False)
        leaves, items = cells.leaves(), cells.make_room(sn.i32)
        _list(corners, facts, width, cells, items, True)
        grid = Grid.level_set(leaves, width, signs.room_inside(leaves))
        _measure(corners, facts, radii, cells, items, grid.arrays)
    return grid


def level_set(corners: Host, width: float, size: float) -> Grid:
    """The corners, of shape (n, 3, 3), and the width are in voxels, of this size."""
    low, high = (each(corners.reshape(-1, 3).T.copy(), axis=1) for each in (np.min, np.max))
    if (extent := (high - low).max()) > _WIDEST or max(-low.min(), high.max()) > 2**30:
        raise ArgumentError(
            "a mesh may be 2^20 voxels across, and 2^30 from the origin; use larger voxels, or move it"
        )
    sides = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    refuse_too_many(min(np.linalg.norm(sides, axis=1).sum() / 128, np.prod((high - low) / 8 + 1)))
    closure = _closure(corners)
    if closure is Closure.open and extent:  # Seams may repeat a vertex with other last digits.
        snapped = np.round((corners - low) * (2**22 / extent)) * (extent / 2**22) + low
        corners = corners if (closure := _closure(snapped)) is Closure.open else snapped
    pieces = on_device(_shortened(corners), DVEC3)
    grid = _distances(pieces, reach := max(width, 1.5) + 0.01)
    if closure is Closure.open:
        grid = winding.signed(grid, corners, reach)
    else:
        _count_crossings(pieces, grid.arrays, crossings := sn.ndarray(sn.i32, grid.arrays.values.shape))
        signs.sign_by_crossings(grid, crossings, closure is Closure.unoriented)
    return tidied(grid, width * size, size)
