"""A volume's voxels on the device, and how a kernel finds them.

They are in ndarrays and not in fields, so that each tool is compiled once, and not once for each volume.
"""

from __future__ import annotations

import contextvars
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np

import snodes as sn
from snodes.volumes.outline import KEY_BITS, LEAF, LOWER, MIXER, UPPER, Host, Outline, Tiles

Template = Annotated[Any, sn.template()]
Array = Annotated[Any, sn.types.ndarray()]
Real = Annotated[float, sn.f32]
Double = Annotated[float, sn.f64]
Whole = Annotated[int, sn.i32]
IVEC3, VEC3, DVEC3 = (sn.types.vector(3, dtype) for dtype in (sn.i32, sn.f32, sn.f64))
_LEAF_ROWS = sn.types.ndarray()
_LEAF_ROWS._row = LEAF
Leaves = Annotated[Any, _LEAF_ROWS]
_Arrays = sn.types.argpack(
    **dict.fromkeys(["keys", "links", "nodes", "leaves"], sn.types.ndarray()),
    **dict.fromkeys(["values", "active"], _LEAF_ROWS),
    **dict.fromkeys(["palette", "palette_active"], sn.types.ndarray()),
    uppers=sn.i32,
)
Voxels = Annotated[Any, _Arrays]
"""`values` and `active` have a row for each leaf. `nodes` and `leaves` are origins."""
INSIDE = -1
"""In a level set that a tool has made, the link of a tile that is inside. The others are 0."""


def on_device(array: Host, dtype: Any) -> Any:
    (result := sn.ndarray(dtype, array.shape[: array.ndim - len(getattr(dtype, "shape", ()))])).from_numpy(
        array
    )
    return result


class Grid:
    """It starts with zeros in its leaves. Whoever makes it may fill it, and then nothing changes it."""

    def __init__(self, outline: Outline, element: Any, palette: Host, palette_active: Any = None) -> None:
        self._outline, self.element, self.leaves = outline, element, outline.leaves
        self.palette = palette
        self.palette_active = np.zeros(len(palette), bool) if palette_active is None else palette_active
        self.arrays = _Arrays(
            on_device(outline.keys, sn.i64),
            on_device(outline.links, sn.i32),
            on_device(np.concatenate(outline.origins[:2]), IVEC3),
            on_device(outline.leaves, IVEC3),
            sn.ndarray(element, (len(outline.leaves), LEAF)),
            sn.ndarray(sn.u8, (len(outline.leaves), LEAF)),
            on_device(palette, element),
            on_device(self.palette_active, sn.u8),
            len(outline.origins[0]),
        )

    @classmethod
    def level_set(cls, leaves: Host, background: float, room: Tiles = Tiles(), dtype: Any = sn.f32) -> Grid:  # noqa: B008
        return cls(Outline.of(leaves, room)[0], dtype, np.array([background, -background], dtype.numpy))

    @cached_property
    def outline(self) -> Outline:
        """With the tiles that kernels have set."""
        return replace(self._outline, links=self.arrays.links.to_numpy())

    @cached_property
    def around(self) -> Any:
        """For each leaf, the links of the 27 round it. A kernel may ask for this while it is compiled."""
        return contextvars.Context().run(self.links_round, self)

    def links_round(self, other: Grid) -> Any:
        """The same for the leaves of another grid."""
        _find_around(self.arrays, other.arrays.leaves, around := sn.ndarray(sn.i32, (len(other.leaves), 27)))
        return around

    @cached_property
    def columns(self) -> tuple[Any, Any]:
        """The leaves in the order of (x, y, z), and where each run with one x and y starts in that order."""
        order = np.lexsort(self.leaves.T[::-1])
        starts = np.flatnonzero(np.diff(self.leaves[order, :2], axis=0).any(axis=1)) + 1
        return on_device(order, sn.i32), on_device(np.concatenate([[0], starts, [len(order)]]), sn.i32)


@sn.func
def _slot(at: Any, shift: Template, bits: Template) -> Any:
    x, y, z = at >> shift & (1 << bits) - 1
    return (x << bits | y) << bits | z


@sn.func
def _digits(slot: Any, bits: Template) -> Any:
    return IVEC3(slot >> 2 * bits, slot >> bits, slot) & (1 << bits) - 1


@sn.func
def within_leaf(at: Any) -> Any:
    return _slot(at, 0, 3)


@sn.func
def within_lower(at: Any) -> Any:
    return _slot(at, 3, 4)


@sn.func
def from_corner(n: Any) -> Any:
    """Where voxel n of a leaf is within it."""
    return _digits(n, 3)


@sn.func
def find(grid: Template, at: Any, least: Any = 8) -> Any:
    """The link of the leaf or the tile that has this voxel, and its span. It stops at the `least` span."""
    x, y, z = sn.cast((at >> 12) + (1 << KEY_BITS - 1), sn.i64)
    key, last = ((x | 1 << KEY_BITS) << KEY_BITS | y) << KEY_BITS | z, grid.keys.shape[0] - 1
    row = sn.cast(sn.cast(key, sn.u64) * sn.u64(MIXER) >> 32, sn.i32) & last
    held = grid.keys[row]
    while held != key and held != 0:
        row = row + 1 & last
        held = grid.keys[row]
    link, span = grid.links[row], sn.i32(4096)
    if link > 0 and least < 4096:
        link, span = grid.links[link + _slot(at, 7, 5)], 128
        if link > 0 and least < 128:
            link, span = grid.links[link + within_lower(at)], 8
    return link, span


@sn.func
def voxel(grid: Template, link: Any, n: Any) -> Any:
    return grid.values[link - 1, n] if link > 0 else grid.palette[-link]


@sn.func
def is_on(grid: Template, link: Any, n: Any) -> Any:
    return (grid.active[link - 1, n] if link > 0 else grid.palette_active[-link]) != 0


@sn.func
def value_at(grid: Template, at: Any) -> Any:
    return voxel(grid, find(grid, at)[0], within_leaf(at))


def each_slot(grid: Any) -> Any:
    """For a kernel's loop, whose pairs go to `slot_of`. Its first rows are the root's."""
    return sn.ndrange(
        (grid.links.shape[0] - grid.keys.shape[0]) // LOWER + (grid.keys.shape[0] - 1) // LOWER + 1, LOWER
    )


@sn.func
def slot_of(grid: Template, row: Any, column: Any) -> Any:
    """Its place among the links, its origin and its span, and its node's origin and its number in that.

    A row of the root that is not in use has no span.
    """
    rest = row - (grid.keys.shape[0] - 1) // LOWER - 1
    slot, parts = row * LOWER + column, sn.static(UPPER // LOWER)
    is_upper = rest < grid.uppers * parts
    node = (
        grid.nodes[max(rest // parts if is_upper else rest - grid.uppers * (parts - 1), 0)]
        if rest >= 0
        else IVEC3(0)
    )
    number = (rest % parts * LOWER if is_upper else 0) + column
    place = node + (_digits(number, 5) * 128 if is_upper else _digits(number, 4) * 8)
    span = sn.i32(128 if is_upper else 8)
    if rest < 0:
        key = grid.keys[slot] if slot < grid.keys.shape[0] else 0
        digits = sn.Vector([key >> 2 * KEY_BITS, key >> KEY_BITS, key]) & (1 << KEY_BITS) - 1
        place, span = sn.cast(digits - (1 << KEY_BITS - 1) << 12, sn.i32), 4096 if key else 0
    start = row * LOWER if rest < 0 else grid.keys.shape[0] + rest * LOWER
    return start + column, place, span, (node, 0 if rest < 0 else 4096 if is_upper else 128, number)


@sn.func
def first_value(grid: Template, place: Any, home: Template) -> Any:
    """At the origin of another grid's slot. The slots of a node share most of the way there."""
    node, span, number = home
    link = find(grid, node, span)[0]
    if link > 0 and span:
        link = grid.links[link + number]
    found = grid.palette[max(-link, 0)]
    if link > 0 or not span:
        found = value_at(grid, place)
    return found


@sn.kernel
def _find_around(grid: Voxels, leaves: Array, around: Array) -> None:
    for leaf, n in around:
        around[leaf, n] = find(grid, leaves[leaf] + IVEC3(n // 9, n // 3 % 3, n % 3) * 8 - 8)[0]


@sn.func
def link_beside(around: Template, leaf: Any, at: Any) -> Any:
    """Of a voxel that is at most 8 outside the leaf, counted from its corner."""
    x, y, z = at >> 3
    return around[leaf, x * 9 + y * 3 + z + 13]


@sn.func
def beside(values: Template, palette: Template, around: Template, leaf: Any, n: Any, step: Template) -> Any:
    """The value so many voxels from voxel n of a leaf. `step` is an axis and a distance."""
    axis, distance = sn.static(step)
    stride, link = (
        sn.static(8 ** (2 - axis)),
        around[leaf, 13 + 3 ** (2 - axis) * (1 if distance > 0 else -1)],
    )
    found = palette[max(-link, 0)]
    if 0 <= from_corner(n)[axis] + distance < 8:
        found = values[leaf, n + distance * stride]
    elif link > 0:
        found = values[link - 1, n + (distance - 8 if distance > 0 else distance + 8) * stride]
    return found
