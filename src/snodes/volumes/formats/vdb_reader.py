"""Reads .vdb files of versions 222 to 225.

A grid is its metadata, its transform, its nodes depth first, and then its leaves' values. A node's values
are a *block*: a code that says what the inactive ones are, and then a compressed array of the others.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from snodes.volumes.formats.contents import (
    KINDS,
    UNKNOWN,
    Bytes,
    Codec,
    Contents,
    Cursor,
    Damaged,
    TileList,
    Tree,
    Unheld,
    bits_of,
)
from snodes.volumes.formats.vdb_headers import (
    ACTIVE_MASK,
    BLOSC,
    HALF_MARK,
    TYPES,
    ZIP,
    read_metadata,
    read_transform,
)
from snodes.volumes.outline import LEAF, NOWHERE, SIDES, Host, slot_places

_OLDEST, _NEWEST, _EVERY_VALUE = 222, 225, 6
_OWN_VALUES, _HAS_SELECTOR = (0, 0, 1, 0, 1, 2, 0), (False, False, False, True, True, True, False)
"""For each code: how many inactive values follow it, and whether a mask then chooses between two."""
_LENGTH = struct.Struct("<q")
_OF_ONE_FILE = ("name", "class", "file_bbox_min", "file_bbox_max", "file_voxel_count", "file_mem_bytes")


class _TreeReader:
    def __init__(self, cursor: Cursor, kind: str, flags: int, is_half: bool) -> None:
        self._cursor, self._kind, self._flags = cursor, kind, flags
        self._type = TYPES["bool" if kind == "mask" else kind]
        self._is_half = is_half and self._type.base in ("f4", "f8")
        self._stored = np.dtype(("f2", self._type.shape)) if self._is_half else self._type
        self._codec = Codec(bool(flags & BLOSC)) if flags & (ZIP | BLOSC) else None
        self._leaves = [NOWHERE]

    def _values(self, data: Bytes, dtype: np.dtype[Any] | None = None) -> Host:
        return (
            np.frombuffer(data, np.uint8) != 0
            if self._type == "?"
            else np.frombuffer(data, dtype or self._type)
        )

    def read(self) -> Tree:
        cursor, size = self._cursor, self._type.itemsize
        if cursor.numbers("i") != 1:
            raise Damaged("it is damaged: a tree does not start as it must")
        background = self._values(cursor.take(size))[0, ...]
        self._tiles, opposite = TileList(background), ~background if self._type == "?" else -background
        self._usual = background.tobytes(), np.asarray(opposite).tobytes()
        tiles, children = cursor.numbers("II")
        rows = cursor.array(np.uint8, tiles, 13 + size)
        places = self._on_the_root(rows[:, :12].copy().view("i4"))
        self._tiles.add(places, 0, self._values(rows[:, 12:-1].tobytes()), rows[:, -1] != 0)
        uppers = []
        for _ in range(children):
            first, origin = len(self._leaves), self._on_the_root(cursor.array("i4", 3))
            self._node(origin, 0)
            uppers.append((origin.tolist(), self._leaves[first:]))
        leaves = np.concatenate(
            [NOWHERE, *(x for _, each in sorted(uppers, key=lambda x: x[0]) for x in each)]
        )
        return self._tiles.tree(leaves, *self._leaf_data(len(leaves)), self._kind == "mask")

    @staticmethod
    def _on_the_root(places: Host) -> Host:
        if (places & 4095).any():
            raise Damaged("it is damaged: a node is not where one can be")
        return places.astype(np.int64)

    def _node(self, origin: Host, depth: int) -> None:
        cursor, count = self._cursor, SIDES[depth] ** 3
        is_child = bits_of(cursor.array(np.uint8, count // 8))
        (values,), (active,) = self._blocks(1, count)
        tiles = np.flatnonzero(self._tiles.matter(values, active) & ~is_child)
        self._tiles.add(slot_places(origin, tiles, depth), depth + 1, values[tiles], active[tiles])
        children = slot_places(origin, np.flatnonzero(is_child), depth)
        if depth:
            cursor.take(len(children) * LEAF // 8)  # Their masks come again with their values.
            self._leaves.append(children)
        for child in () if depth else children:
            self._node(child, 1)

    def _leaf_data(self, count: int) -> tuple[Host, Host]:
        if self._type != "?":
            return self._blocks(count, LEAF)
        rows = self._cursor.array(np.uint8, count, 76 if self._kind == "mask" else 140)
        return bits_of(rows[:, :64] if self._kind == "mask" else rows[:, 76:]), bits_of(rows[:, :64])

    def _blocks(self, count: int, slots: int) -> tuple[Host, Host]:
        """So many masks, each with its block. Gives their values, and which are active."""
        take, size, mask_bytes = self._cursor.take, self._type.itemsize, slots // 8
        (background, opposite), no_selector = self._usual, bytes(mask_bytes)
        masks, selectors, pairs, arrays, are_whole = [], [], [], [], []
        for _ in range(count):
            head = take(mask_bytes + 1)
            if (code := head[-1]) > _EVERY_VALUE:
                raise Damaged(f"it is damaged: a block of values has the code {code}")
            own = (
                bytes(take(size * _OWN_VALUES[code]))
                if _OWN_VALUES[code]
                else opposite
                if code & 1
                else background
            )
            pairs.append(own if len(own) > size else own + background)
            selectors.append(take(mask_bytes) if _HAS_SELECTOR[code] else no_selector)
            masks.append(head[:-1])
            are_whole.append(is_whole := code == _EVERY_VALUE or not self._flags & ACTIVE_MASK)
            arrays.append(self._array(slots if is_whole else int.from_bytes(head[:-1]).bit_count()))
        active, chosen = (
            bits_of(np.frombuffer(b"".join(each), np.uint8).reshape(count, mask_bytes))
            for each in (masks, selectors)
        )
        inactive = self._values(b"".join(pairs)).reshape(count, 2, 1, *self._type.shape)
        values = np.where(
            chosen.reshape(chosen.shape + (1,) * len(self._type.shape)), inactive[:, 1], inactive[:, 0]
        )
        values[active | np.array(are_whole, bool)[:, None]] = self._values(b"".join(arrays), self._stored)
        return values, active

    def _array(self, count: int) -> Bytes:
        take, size = self._cursor.take, count * self._stored.itemsize
        if not self._codec or (self._is_half and not count):
            return take(size)
        (length,) = _LENGTH.unpack(take(8))
        if length <= 0 and length != -size:
            raise Damaged(f"it is damaged: an array has {-length:,} bytes, not {size:,}")
        return self._codec.unpack(take(length), size) if length > 0 else take(size)


def _grid(cursor: Cursor, unique_name: str, tree_type: str, shared: Tree | None) -> Contents:
    kind = (re.fullmatch(r"Tree_(\w+)_5_4_3(_HalfFloat)?", tree_type) or ["", ""])[1]
    if kind != "mask" and (kind not in TYPES or TYPES[kind].shape not in ((), (3,))):
        raise Unheld("it holds points" if kind.startswith("pt") else f"it is a {tree_type[:60]!r}")
    flags, metadata, transform = cursor.numbers("I"), read_metadata(cursor), read_transform(cursor)
    is_half = metadata.get(HALF_MARK) is True
    tree = shared or _TreeReader(cursor, kind, flags, is_half).read()
    name, group = metadata.get("name"), metadata.get("class")
    return Contents(
        name if isinstance(name, str) else unique_name.partition("\x1e")[0],
        group if isinstance(group, str) and group in KINDS else UNKNOWN,
        transform,
        tree,
        {key: x for key, x in metadata.items() if key not in (*_OF_ONE_FILE, "file_compression")},
    )


def read(data: Bytes, pass_over: Callable[[str, Unheld], None]) -> tuple[list[Contents], dict[str, Any]]:
    """The grids, and the file's own metadata."""
    version = (cursor := Cursor(data, 8)).numbers("I")
    if not _OLDEST <= version <= _NEWEST:
        advice = "too old; have OpenVDB write it again" if version < _OLDEST else "too new"
        raise Damaged(f"its version, {version}, is {advice}. Versions {_OLDEST} to {_NEWEST} can be read")
    has_offsets, metadata, grids, trees = (
        cursor.numbers("8x?36x"),
        read_metadata(cursor),
        [],
        dict[str, Tree](),
    )
    for _ in range(cursor.numbers("I")):
        name, tree_type, parent, end = cursor.text(), cursor.text(), cursor.text(), cursor.numbers("16xq")
        start = cursor.at
        if has_offsets:
            Cursor(data, start).take(end - start)
        try:
            if parent and parent not in trees:
                raise Unheld(f"it shares the voxels of {parent[:60]!r}, which was not read")
            grids.append(_grid(cursor, name, tree_type, trees.get(parent) if parent else None))
            trees[name] = grids[-1].tree
        except Unheld as reason:
            pass_over(
                name.partition("\x1e")[0],
                reason if has_offsets else Unheld(f"{reason}. No later grid can be found"),
            )
            if not has_offsets:
                break
        cursor.at = end if has_offsets else cursor.at
    return grids, metadata
