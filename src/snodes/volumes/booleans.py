"""Makes a tidy level set from one or two others: active only in its band, and with no needless leaf."""

from typing import Any

import numpy as np

import snodes as sn
from snodes.volumes.grids import (
    INSIDE,
    IVEC3,
    Array,
    Double,
    Grid,
    Template,
    Voxels,
    each_slot,
    find,
    first_value,
    on_device,
    slot_of,
    voxel,
)
from snodes.volumes.outline import LEAF, Outline

UNION, INTERSECTION, DIFFERENCE = (1, 1), (-1, -1), (-1, 1)
"""With signs (s, t), the result is s * min(s * a, t * b)."""


@sn.func
def _combined(a: Any, b: Any, signs: Template) -> Any:
    return a if sn.static(signs is None) else signs[0] * min(signs[0] * a, signs[1] * b)


@sn.kernel
def _locate(a: Voxels, b: Voxels, places: Array, links: Array) -> None:
    for n in places:
        links[n, 0], links[n, 1] = find(a, places[n])[0], find(b, places[n])[0]


@sn.func
def _value(a: Template, b: Template, links: Template, leaf: Any, n: Any, how: Template) -> Any:
    signs, scale, shift = how
    found = _combined(voxel(a, links[leaf, 0], n), voxel(b, links[leaf, 1], n), signs)
    return found * sn.cast(scale, a.values.dtype) - sn.cast(shift, a.values.dtype)


@sn.kernel
def _extremes(
    a: Voxels, b: Voxels, links: Array, signs: Template, scale: Double, shift: Double, out: Array
) -> None:
    """For each leaf, eight partial minima and maxima."""
    for leaf, lane in sn.ndrange(links.shape[0], 16):
        low = high = _value(a, b, links, leaf, lane, (signs, scale, shift))
        for row in range(1, LEAF // 16):
            found = _value(a, b, links, leaf, row * 16 + lane, (signs, scale, shift))
            low, high = min(low, found), max(high, found)
        out[0, lane, leaf], out[1, lane, leaf] = low, high


@sn.kernel
def _fill(
    a: Voxels, b: Voxels, links: Array, signs: Template, scale: Double, shift: Double, out: Voxels
) -> None:
    for leaf, n in sn.ndrange(links.shape[0], LEAF):
        found, far = _value(a, b, links, leaf, n, (signs, scale, shift)), out.palette[0]
        out.values[leaf, n], out.active[leaf, n] = max(min(found, far), -far), abs(found) < far
    for row, column in each_slot(out):
        slot, place, span, home = slot_of(out, row, column)
        found = _combined(first_value(a, place, home), first_value(b, place, home), signs)
        if span and found * scale - shift < 0 and out.links[slot] <= 0:
            out.links[slot] = INSIDE


def combine(a: Grid, b: Grid, signs: Any, background: float, scale: float = 1, shift: float = 0) -> Grid:
    """With no `signs` it is `a` alone. The result is multiplied by `scale`, and then loses `shift`."""
    dtype = sn.f64 if sn.f64 in (a.element, b.element) else sn.f32
    places, room = a.leaves, a.outline.room_for_tiles()
    if b is not a:
        places, room = np.concatenate([places, b.leaves]), room + b.outline.room_for_tiles()
    _locate(a.arrays, b.arrays, on_device(places, IVEC3), links := sn.ndarray(sn.i32, (len(places), 2)))
    _extremes(
        a.arrays, b.arrays, links, signs, scale, shift, found := sn.ndarray(dtype, (2, 16, len(places)))
    )
    far, (lows, highs) = dtype.numpy.type(background), found.to_numpy()
    is_outside, is_inside = lows.min(axis=0) >= far, highs.max(axis=0) <= -far
    kept = np.flatnonzero(~is_outside & ~is_inside)
    room += (places[is_inside], np.full(is_inside.sum(), 8), np.zeros(is_inside.sum(), int))
    outline, order = Outline.of(places[kept], room)
    result = Grid(outline, dtype, np.array([far, -far]))
    chosen = on_device(links.to_numpy()[kept[order]], sn.i32)
    _fill(a.arrays, b.arrays, chosen, signs, scale, shift, result.arrays)
    return result


def tidied(grid: Grid, background: float, scale: float = 1, shift: float = 0) -> Grid:
    return combine(grid, grid, None, background, scale, shift)
