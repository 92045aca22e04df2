"""Writes .nvdb files: a segment for each grid, unpacked, as every reader takes them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from snodes.errors import ArgumentError
from snodes.volumes.formats import nvdb_layout as nano
from snodes.volumes.formats import statistics
from snodes.volumes.formats.contents import STAGGERED, UNKNOWN, Bytes, Contents, Tree, as_bytes, masks_of
from snodes.volumes.outline import SPANS, Host, slot_places

_WIDER = {"f2": "f4", "u1": "i4", "i1": "i4", "u2": "i4", "i2": "i4", "u4": "i8", "u8": "i8"}
_HAS_BOUNDS, _HAS_EXTREMES, _IN_LEVELS = 2, 4, 32
_LONGEST_NAME = 255


class _Facts(NamedTuple):
    """About the active voxels of each of some nodes or tiles. The extremes of vectors go by length."""

    has_any: Host
    box: Host
    least: Host
    most: Host


def _sizes(values: Host, axes: int) -> Host:
    return np.linalg.norm(values, axis=-1) if values.ndim > axes else values.astype(float)


def _leaf_facts(tree: Tree) -> _Facts:
    has_any, lows, highs = statistics.boxes(tree.outline.leaves, tree.active)
    sizes, rows = _sizes(tree.values, 2), np.arange(len(has_any))
    ends = (np.where(tree.active, sign * sizes, np.inf).argmin(axis=1) for sign in (1, -1))
    return _Facts(has_any, np.stack([lows, highs], axis=1), *(tree.values[rows, each] for each in ends))


def _places(origins: Host, depth: int, nodes: Host, slots: Host) -> Host:
    return slot_places(origins[nodes], slots, depth)


def _gathered(tree: Tree, links: Host, places: Callable[..., Host], span: int, children: _Facts) -> _Facts:
    """Of the nodes that have these rows of links, to tiles of this span."""
    node, slot = np.nonzero((links < 0) & tree.palette_active[np.maximum(-links, 0)])
    lows, values = places(node, slot), tree.palette[-links[node, slot]]
    tiles = _Facts(np.ones(len(node), bool), np.stack([lows, lows + span - 1], axis=1), values, values)
    parts = _Facts(*map(np.concatenate, zip(tiles, children, strict=True)))
    owners = np.append(node, np.nonzero(links > 0)[0])[parts.has_any]
    parts, blank = (
        _Facts(*(each[parts.has_any] for each in parts)),
        np.repeat(tree.palette[:1], len(links), axis=0),
    )
    found = _Facts(
        np.isin(range(len(links)), owners),
        np.tile(statistics.NO_BOUNDS, (len(links), 1, 1)),
        blank,
        blank.copy(),
    )
    np.minimum.at(found.box[:, 0], owners, parts.box[:, 0])
    np.maximum.at(found.box[:, 1], owners, parts.box[:, 1])
    for target, source, sign in ((found.least, parts.least, 1), (found.most, parts.most, -1)):
        order = np.argsort(sign * _sizes(source, 1))
        chosen, firsts = np.unique(owners[order], return_index=True)
        target[chosen] = source[order[firsts]]
    return found


def _leaves(tree: Tree, number: int, kind: nano.Record, facts: _Facts) -> Host:
    leaves = np.zeros(len(tree.values), kind)
    leaves["low"], leaves["active"] = facts.box[:, 0], masks_of(tree.active)
    leaves["extent"], leaves["flags"] = (
        (facts.box[:, 1] - facts.box[:, 0]) * facts.has_any[:, None],
        facts.has_any * _HAS_BOUNDS,
    )
    if number == nano.BOOL:
        leaves["bits"] = masks_of(tree.values)
    elif number != nano.MASK:
        leaves["values"], leaves["min"], leaves["max"] = tree.values, facts.least, facts.most
    return leaves


def _tree(tree: Tree, number: int, head: Any) -> list[Host]:
    """The root, its entries, and each level's nodes. It fills in the head's offsets and counts."""
    layout, outline, facts = nano.layout(number), tree.outline, _leaf_facts(tree)
    (places, root_links), counts = outline.root(), [len(each) for each in outline.origins]
    root, entries = np.zeros(1, layout.root), np.zeros(len(places), layout.entry)
    kinds = [*layout.nodes, layout.leaf]
    sizes = [
        root.nbytes + entries.nbytes,
        *(count * kind.itemsize for count, kind in zip(counts, kinds, strict=True)),
    ]
    starts = np.cumsum([nano.GRID.itemsize, *sizes])
    head["offsets"], head["nodes"], head["size"] = starts[3::-1] - nano.TREE_AT, counts[::-1], starts[-1]
    parts = [_leaves(tree, number, layout.leaf, facts)]
    for depth in (1, 0):
        links, origins = outline.nodes(depth), outline.origins[depth]
        nodes, tiles, is_child = np.zeros(len(links), kinds[depth]), np.maximum(-links, 0), links > 0
        facts = _gathered(tree, links, functools.partial(_places, origins, depth), SPANS[depth + 1], facts)
        nodes["box"] = np.where(
            facts.has_any[:, None, None], facts.box, np.stack([origins, origins - 1], axis=1)
        )
        nodes["active"], nodes["children"] = masks_of(tree.palette_active[tiles]), masks_of(is_child)
        nodes["min"], nodes["max"], nodes["table"]["value"] = facts.least, facts.most, tree.palette[tiles]
        own = starts[depth + 1] + np.nonzero(is_child)[0] * nodes.itemsize
        nodes["table"]["child"][is_child] = (
            starts[depth + 2] + np.arange(len(own)) * kinds[depth + 1].itemsize - own
        )
        head["tiles"][1 - depth], parts = tree.palette_active[tiles].sum(), [nodes, *parts]
    facts = _gathered(tree, root_links[None], lambda _, slot: places[slot], SPANS[0], facts)
    root["box"], root["min"], root["max"] = facts.box, facts.least, facts.most
    root["entries"], root["background"], tiles = len(entries), tree.palette[:1], np.maximum(-root_links, 0)
    entries["key"] = ((places & 2**32 - 1) >> 12 << np.array([42, 21, 0])).sum(axis=1)
    entries["value"], entries["active"] = tree.palette[tiles], tree.palette_active[tiles]
    entries["child"][root_links > 0] = sizes[0] + np.arange(counts[0]) * kinds[0].itemsize
    head["tiles"][2] = entries["active"].sum()
    head["voxels"] = min(statistics.active_count(outline, tree.active, tree.palette_active), 2**64 - 1)
    return [root, entries, *parts]


def _storable(grid: Contents, lose: Callable[[str], None]) -> tuple[Tree, int, int]:
    """The tree, and the numbers of its type and its class."""
    tree, name = grid.tree, grid.name
    if grid.transform.frustum is not None:
        raise ArgumentError(f"a .nvdb file cannot hold {name!r}, which is a frustum; `resample` it first")
    if (
        wider := "f8"
        if tree.palette.ndim > 1 and tree.palette.dtype.kind != "f"
        else _WIDER.get(tree.palette.dtype.str[1:])
    ):
        tree = tree.retyped(np.dtype(wider), f"{name!r} is written as {np.dtype(wider)}", lose)
    wanted = np.dtype((tree.palette.dtype, tree.palette.shape[1:]))
    if not (
        number := nano.MASK if tree.is_mask else next((n for n, x in nano.TYPES.items() if x == wanted), 0)
    ):
        raise ArgumentError(f"a .nvdb file cannot hold {name!r}, of {wanted}")
    fits = wanted.base.kind == "f" and bool(wanted.shape) == (grid.kind == STAGGERED)
    if not fits and grid.kind != UNKNOWN:
        lose(f"{name!r} is no longer of the kind {grid.kind!r}, which its type cannot be")
    if lost := [key for key, x in grid.metadata.items() if x is not False]:
        lose(f"{name!r} loses its metadata: {', '.join(map(str, lost))}")
    kind = next((n for n, each in nano.KINDS.items() if each == grid.kind and fits), 0)
    return tree, number, nano.TOPOLOGY if tree.is_mask else kind


def _segment(grid: Contents, lose: Callable[[str], None]) -> list[Bytes]:
    (tree, number, kind), transform, name = _storable(grid, lose), grid.transform, as_bytes(grid.name)
    if len(short := name.partition(b"\0")[0][:_LONGEST_NAME]) < len(name):
        lose(f"the name {grid.name[:40]!r} is cut to {len(short)} bytes")
    heads, abouts = np.zeros(1, nano.GRID), np.zeros(1, nano.DESCRIPTION)
    head, about = heads[0], abouts[0]
    parts = _tree(tree, number, head)
    low, high = parts[0]["box"][0].astype(float)
    corners = transform.to_world(np.array(list(itertools.product(*zip(low, high + 1, strict=True)))))
    head["world"] = (
        (corners.min(axis=0), corners.max(axis=0))
        if head["voxels"]
        else ([np.finfo(float).max] * 3, [np.finfo(float).min] * 3)
    )
    head["singles"] = head["doubles"] = [
        *transform.linear.ravel(),
        *transform.inverse.ravel(),
        *transform.shift,
        1,
    ]
    head["magic"], head["checksum"], head["version"], head["grids"] = nano.MAGIC, 2**32 - 1, nano.VERSION, 1
    head["flags"] = _HAS_BOUNDS | _IN_LEVELS | _HAS_EXTREMES * (tree.palette.dtype != bool)
    head["name"], head["voxel_size"], head["kind"], head["type"] = short, transform.voxel_size, kind, number
    for key in ("size", "voxels", "type", "kind", "world", "voxel_size", "nodes", "tiles", "version"):
        about[key] = head[key]
    about["packed"], about["box"], about["name_bytes"], about["roots"] = (
        head["size"],
        parts[0]["box"][0],
        len(short) + 1,
        1,
    )
    about["hash"] = functools.reduce(lambda h, c: (67 * h + c + (h >> 56)) % 2**64, short, 0)
    start = np.array([(nano.MAGIC, nano.VERSION, 1, nano.UNPACKED)], nano.HEADER)
    return [
        start.tobytes(),
        abouts.tobytes(),
        short + b"\0",
        *(each.view(np.uint8).data for each in [heads, *parts]),
    ]


def write(grids: Sequence[Contents], metadata: dict[str, Any], lose: Callable[[str], None]) -> list[Bytes]:
    if metadata:
        lose(f"the file's own metadata is lost: {', '.join(metadata)}")
    if not grids:
        return [np.array([(nano.MAGIC, nano.VERSION, 0, nano.UNPACKED)], nano.HEADER).tobytes()]
    return [part for grid in grids for part in _segment(grid, lose)]
