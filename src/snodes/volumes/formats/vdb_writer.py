"""Writes .vdb files, with Blosc and with inactive values left out, as OpenVDB does unless told otherwise."""

from __future__ import annotations

import struct
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from snodes.errors import ArgumentError
from snodes.volumes.formats import statistics
from snodes.volumes.formats.contents import Bytes, Codec, Contents, Tree, masks_of
from snodes.volumes.formats.vdb_headers import (
    ACTIVE_MASK,
    BLOSC,
    HALF_MARK,
    HALF_SUFFIX,
    MAGIC,
    name_of,
    string,
    write_metadata,
    write_transform,
)
from snodes.volumes.outline import Host

_WIDER = {"u1": "i4", "i1": "i4", "u2": "i4", "i2": "i4", "u4": "i8", "u8": "i8", "f2": "f4"}
_LEAST_PACKED = 48
"""In bytes. OpenVDB itself packs nothing shorter."""


class _TreeWriter:
    def __init__(self, tree: Tree, is_half: bool) -> None:
        self._tree, self._is_half, self._codec = tree, is_half, Codec(is_blosc=True)
        self._background = tree.palette[0, ...]

    def _blocks(self, values: Host, active: Host, is_child: Host | None = None) -> Iterator[bytes]:
        """For each row, its mask and its block: with a selector if two values serve all that are inactive."""
        rows, size, is_vector = np.arange(len(values)), self._background.nbytes, values.ndim > 2
        words, left = values.view(f"u{values.itemsize}"), ~(active if is_child is None else active | is_child)
        picks = []
        for _ in range(2):
            is_same = words == words[rows, (first := left.argmax(axis=1)), None]
            is_same = (is_same.all(axis=2) if is_vector else is_same) & left
            picks.append((values[rows, first].tobytes(), is_same.any(axis=1).tolist()))
            left &= ~is_same
        is_whole = np.asarray(left.any(axis=1))
        kept = active | is_whole[:, None]
        data = (
            values[kept]
            .astype("f2" if self._is_half else values.dtype, copy=False)
            .reshape(-1)
            .view("u1")
            .data
        )
        ends = np.cumsum(np.count_nonzero(kept, axis=1)) * (
            2 * self._background.size if self._is_half else size
        )
        masks, selectors, background, start = (
            masks_of(active),
            masks_of(is_same),
            self._background.tobytes(),
            0,
        )
        for row, (end, has_all) in enumerate(zip(ends.tolist(), is_whole.tolist(), strict=True)):
            own = [each[row * size : (row + 1) * size] for each, is_there in picks if is_there[row]]
            if has_all or own in ([], [background]):
                head = b"\6" if has_all else b"\0"
            else:
                head = b"\2" + own[0] if len(own) == 1 else b"".join([b"\5", *own, selectors[row].data])
            yield b"".join([masks[row].data, head, self._framed(data[start:end])])
            start = end

    def _framed(self, data: Bytes) -> bytes:
        if len(data) > _LEAST_PACKED and len(frame := self._codec.pack(data)) < len(data):
            return struct.pack("<q", len(frame)) + frame
        return b"" if self._is_half and not data else struct.pack("<q", -len(data)) + data

    def _nodes(self, depth: int) -> Iterator[tuple[bytes, int]]:
        """Each one's own bytes, and how many children it has."""
        for links in self._tree.outline.nodes(depth)[:, None]:
            tiles, is_child = np.maximum(-links, 0), links > 0
            (block,) = self._blocks(self._tree.palette[tiles], self._tree.palette_active[tiles], is_child)
            yield masks_of(is_child).tobytes() + block, int(is_child.sum())

    def topology(self) -> Iterator[Bytes]:
        tree, (places, links) = self._tree, self._tree.outline.root()
        yield (
            struct.pack("<i", 1)
            + self._background.tobytes()
            + struct.pack("<II", (links < 0).sum(), (links > 0).sum())
        )
        for place, link in zip(places[links < 0], links[links < 0], strict=True):
            yield (
                struct.pack("<3i", *place)
                + tree.palette[-link].tobytes()
                + tree.palette_active[-link].tobytes()
            )
        lowers, masks, done = self._nodes(1), masks_of(tree.active), 0
        for place, (upper, count) in zip(places[links > 0], self._nodes(0), strict=True):
            yield struct.pack("<3i", *place) + upper
            for _ in range(count):
                lower, leaves = next(lowers)
                yield lower + masks[done : (done := done + leaves)].tobytes()

    def leaves(self) -> Iterator[Bytes]:
        tree = self._tree
        if tree.values.dtype != bool:
            return self._blocks(tree.values, tree.active)
        columns = [masks_of(tree.active), tree.outline.leaves.astype("i4").view("u1"), masks_of(tree.values)]
        return iter([np.hstack(columns[: 2 if tree.is_mask else 3]).tobytes()])


def _storable(grid: Contents, lose: Callable[[str], None]) -> tuple[Tree, str]:
    tree = grid.tree
    if not name_of(tree.palette[0, ...]) and (wider := _WIDER.get(tree.palette.dtype.str[1:])):
        tree = tree.retyped(np.dtype(wider), f"{grid.name!r} is written as {np.dtype(wider)}", lose)
    if not (kind := name_of(tree.palette[0, ...])) or tree.palette.shape[1:] not in ((), (3,)):
        raise ArgumentError(
            f"a .vdb file cannot hold {grid.name!r}, of {tree.palette.shape[1:]} x {tree.palette.dtype}"
        )
    return tree, "mask" if tree.is_mask else kind


def write(grids: Sequence[Contents], metadata: dict[str, Any], lose: Callable[[str], None]) -> list[Bytes]:
    stored, names = [_storable(grid, lose) for grid in grids], [grid.name for grid in grids]
    version = 225 if any(kind == "half" for _, kind in stored) else 224
    parts: list[Bytes] = [MAGIC + struct.pack("<III?", version, 13 if version > 224 else 10, 0, True)]
    parts += [str(uuid.uuid4()).encode(), write_metadata(metadata), struct.pack("<i", len(grids))]
    at, written = sum(map(len, parts)), dict[object, str]()
    for number, (grid, (tree, kind)) in enumerate(zip(grids, stored, strict=True)):
        is_plain = grid.name and names.count(grid.name) == 1
        unique = grid.name if is_plain else f"{grid.name}\x1e{names[:number].count(grid.name)}"
        is_marked = bool(grid.metadata.get(HALF_MARK))
        is_half, parent = is_marked and tree.palette.dtype in ("f4", "f8"), written.get((tree, is_marked), "")
        if is_half and not np.array_equal(tree.values.astype("f2"), tree.values, equal_nan=True):
            lose(f"{grid.name!r} is rounded to halves, as its `{HALF_MARK}` asks")
        written.setdefault((tree, is_marked), unique)
        low, high = statistics.bounds(tree.outline, tree.active, tree.palette_active) or statistics.NO_BOUNDS
        own = {"name": grid.name, "class": grid.kind, "file_compression": "blosc + active values"}
        own |= {"file_voxel_count": statistics.active_count(tree.outline, tree.active, tree.palette_active)}  # type: ignore[dict-item]
        facts = {**grid.metadata, **own, "file_bbox_min": low, "file_bbox_max": high}
        facts |= {HALF_MARK: is_marked} if HALF_MARK in facts else {}
        head = string(unique) + string(f"Tree_{kind}_5_4_3{HALF_SUFFIX * is_marked}") + string(parent)
        writer = _TreeWriter(tree, is_half)
        nodes: list[Bytes] = [
            struct.pack("<I", BLOSC | ACTIVE_MASK),
            write_metadata(facts),
            write_transform(grid.transform),
        ]
        nodes += () if parent else writer.topology()
        leaves = [] if parent else list(writer.leaves())
        start = at + len(head) + 24
        at = (middle := start + sum(map(len, nodes))) + sum(map(len, leaves))
        parts += [head, struct.pack("<3q", start, 0 if parent else middle, at), *nodes, *leaves]
    return parts
