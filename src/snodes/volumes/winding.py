"""Winding numbers of meshes with holes: the solid angle that the triangles fill, over that of a sphere.

A far group of triangles counts as one small patch, as in Barill and others, "Fast winding numbers for soups
and clouds" (2018). The groups are a binary heap, in which each is halved along its longest side.
"""

import math
from typing import Any

import numpy as np

import snodes as sn
from snodes.volumes.bands import crossed_leaves, sides_of
from snodes.volumes.grids import (
    DVEC3,
    INSIDE,
    IVEC3,
    Array,
    Grid,
    Template,
    Voxels,
    each_slot,
    find,
    from_corner,
    on_device,
    slot_of,
    voxel,
)
from snodes.volumes.outline import LEAF, Host
from snodes.volumes.signs import negated, room_inside

_BUNCH, _FAR, _MOST_ROUNDS = 2, 2.2, 8


def _groups(corners: Host) -> tuple[Host, Host, Host]:
    """The triangles in order; each group's centre and the sum of its areas' vectors; and its radius."""
    depth = ((len(corners) - 1) // _BUNCH).bit_length()
    blanks = corners[np.linspace(0, len(corners) - 1, (_BUNCH << depth) - len(corners)).astype(int), :1]
    corners = np.concatenate([corners, blanks.repeat(3, axis=1)])
    middles, order = corners.mean(axis=1).T, np.arange(len(corners))[None]
    for _ in range(depth):
        places, half = middles[:, order], order.shape[1] // 2
        along = places[np.ptp(places, axis=2).argmax(axis=0), np.arange(len(order))]
        order = np.take_along_axis(order, along.argpartition(half), axis=1).reshape(-1, half)
    corners = corners[order.ravel()]
    areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
    weights = np.linalg.norm(areas, axis=1, keepdims=True) + 1e-30
    sums = np.hstack([corners.mean(axis=1) * weights, weights, areas]).reshape(-1, _BUNCH, 7).sum(axis=1)
    low, high = (each(corners.reshape(-1, 3 * _BUNCH, 3), axis=1) for each in (np.min, np.max))
    patches, radii = np.zeros((2 << depth, 2, 3)), np.zeros(2 << depth)
    while (count := len(sums)) >= 1:
        centres = sums[:, :3] / sums[:, 3:4]
        patches[count : 2 * count] = np.stack([centres, sums[:, 4:]], axis=1)
        radii[count : 2 * count] = np.linalg.norm(np.maximum(centres - low, high - centres), axis=1)
        sums, low, high = (
            sums[:-1:2] + sums[1::2],
            np.minimum(low[:-1:2], low[1::2]),
            np.maximum(high[:-1:2], high[1::2]),
        )
    return corners, patches, radii


@sn.func
def _is_inside(tree: Template, base: Any, offset: Any, spread: Any) -> Any:
    """At `base + offset`. The way through the heap is the same for all points within `spread` of `base`."""
    corners, patches, radii = tree
    angle, group = sn.f32(0), sn.i32(1)
    while group:
        towards = sn.cast(patches[group, 0] - base, sn.f32)
        is_far = towards.norm() > _FAR * radii[group] + spread
        if is_far:
            angle += (towards - offset).dot(sn.cast(patches[group, 1], sn.f32)) / (
                towards - offset
            ).norm() ** 3
        elif 2 * group >= radii.shape[0]:
            for t in range(_BUNCH):
                row = (group - radii.shape[0] // 2) * _BUNCH + t
                a, b, c = [sn.cast(corners[row, k] - base, sn.f32) - offset for k in range(3)]
                p, q, r = a.norm(), b.norm(), c.norm()
                volume = a.dot((b - a).cross(c - a))
                angle += (
                    2 * sn.atan2(volume, p * q * r + a.dot(b) * r + b.dot(c) * p + c.dot(a) * q)
                    if volume
                    else 0
                )
        if is_far or 2 * group >= radii.shape[0]:
            group = (group + 1) // ((group + 1) & -(group + 1))
            group = 0 if group == 1 else group
        else:
            group *= 2
    return abs(angle) > 2 * math.pi


@sn.kernel
def _sign(corners: Array, patches: Array, radii: Array, old: Voxels, is_first: bool, grid: Voxels) -> None:
    for leaf, n in sn.ndrange(grid.values.shape[0], LEAF):
        link, step = find(old, grid.leaves[leaf])[0], from_corner(n)
        found = voxel(old, link, n)
        if is_first or link <= 0:
            base, offset = DVEC3(grid.leaves[leaf] + IVEC3(step.x, step.y, 0)), sn.f32(step.z - 3.5)
            is_inside = _is_inside(
                (corners, patches, radii), base + DVEC3(0, 0, 3.5), sn.Vector([0, 0, offset], sn.f32), 3.5
            )
            found = negated(found) if is_inside else abs(found)
        grid.values[leaf, n] = found
    for row, column in each_slot(grid):
        slot, place, span, _ = slot_of(grid, row, column)
        if span and grid.links[slot] <= 0:
            link, old_span = find(old, place)
            if is_first or old_span > span:
                centre = DVEC3(place) + sn.cast(span - 1, sn.f64) / 2
                link = (
                    INSIDE
                    if _is_inside((corners, patches, radii), centre, sn.Vector([0, 0, 0], sn.f32), 0)
                    else 0
                )
            grid.links[slot] = link


def signed(grid: Grid, corners: Host, width: float) -> Grid:
    """Where the surface spans a hole, it adds leaves, so that it is as fine there as elsewhere."""
    tree = [*map(on_device, _groups(corners), (DVEC3, DVEC3, sn.f32))]
    leaves = grid.leaves
    for turn in range(_MOST_ROUNDS):
        old, grid = grid, Grid.level_set(leaves, width, room_inside(leaves))
        if turn and len(grid.leaves) == len(old.leaves):
            return old
        _sign(*tree, old.arrays, turn == 0, grid.arrays)
        leaves = np.concatenate([grid.leaves, crossed_leaves(grid, sides_of(grid), 1)])
    return grid
