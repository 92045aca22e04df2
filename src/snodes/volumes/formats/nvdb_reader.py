"""Reads .nvdb files of version 32. A grid is one *block* of memory, with offsets in place of pointers."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from snodes.volumes.formats import nvdb_layout as nano
from snodes.volumes.formats.contents import (
    UNKNOWN,
    Bytes,
    Codec,
    Contents,
    Cursor,
    Damaged,
    TileList,
    Tree,
    Unheld,
    as_text,
    bits_of,
)
from snodes.volumes.outline import LEAF, Host, slot_places
from snodes.volumes.transforms import Transform

_LONG_NAME, _CHECKED_IN_PIECES, _PIECE = 3, 32 << 21 | 6 << 10, 4096


def _records(block: Bytes, offsets: Host, kind: nano.Record) -> Host:
    """Nodes do not overlap, so a small block cannot stand for a large tree."""
    size, ordered = kind.itemsize, np.sort(offsets)
    if not len(offsets):
        return np.zeros(0, kind)
    if ordered[0] < 0 or ordered[-1] > len(block) - size or (np.diff(ordered) < size).any():
        raise Damaged("it is damaged: a node lies outside its grid, or on another")
    if (np.diff(offsets) == size).all():
        return np.frombuffer(block, kind, len(offsets), offsets[0])
    return np.lib.stride_tricks.sliding_window_view(np.frombuffer(block, np.uint8), size)[offsets].view(kind)[
        :, 0
    ]


def _plain(values: Host) -> Host:
    return values.view(np.uint8) != 0 if values.dtype == bool else np.array(values)


def _leaf_values(block: Bytes, number: int, offsets: Host, leaves: Host, active: Host) -> Host:
    if number in (nano.MASK, nano.BOOL):
        return active if number == nano.MASK else bits_of(leaves["bits"])
    if number in (nano.INDEX, nano.ON_INDEX):
        counted = active if number == nano.ON_INDEX else np.ones_like(active)
        return np.asarray(
            (leaves["first"][:, None] + counted.cumsum(axis=1, dtype="u8") - np.uint64(1)) * counted
        )
    if number not in nano.QUANTISED:
        return np.array(leaves["values"])
    widths = np.broadcast_to(nano.QUANTISED[number] or 1 << (leaves["flags"] >> 5), len(leaves))
    values = np.zeros((len(leaves), LEAF), np.float32)
    for width in np.unique(widths).tolist():
        if width > 16:
            raise Damaged(f"it is damaged: a leaf has {width} bits a voxel")
        kind = np.dtype([("codes", "u2", 32 * width)])
        words = _records(block, offsets[widths == width] + leaves.itemsize, kind)["codes"]
        values[widths == width] = (words[..., None] >> np.arange(0, 16, width) & (1 << width) - 1).reshape(
            -1, LEAF
        )
    return np.asarray(values * leaves["step"][:, None] + leaves["least"][:, None])


def _tree(block: Bytes, number: int, root_at: int) -> Tree:
    layout, cursor = nano.layout(number), Cursor(block, root_at)
    root = cursor.array(layout.root, 1)
    entries, tiles = (
        cursor.array(layout.entry, root["entries"][0]),
        TileList(_plain(root["background"])[0, ...]),
    )
    digits = entries["key"][:, None] >> np.array([42, 21, 0], "u8") & np.uint64(2**21 - 1)
    places, is_tile = (digits << np.uint64(12)).astype("i4").astype("i8"), entries["child"] == 0
    tiles.add(places[is_tile], 0, _plain(entries["value"][is_tile]), entries["active"][is_tile] != 0)
    places, offsets = places[~is_tile], root_at + entries["child"][~is_tile]
    for depth, kind in enumerate(layout.nodes):
        nodes = _records(block, offsets, kind)
        is_child, active, values = (
            bits_of(nodes["children"]),
            bits_of(nodes["active"]),
            _plain(nodes["table"]["value"]),
        )
        node, slot = np.nonzero(tiles.matter(values, active) & ~is_child)
        tiles.add(slot_places(places[node], slot, depth), depth + 1, values[node, slot], active[node, slot])
        node, slot = np.nonzero(is_child)
        places, offsets = (
            slot_places(places[node], slot, depth),
            offsets[node] + nodes["table"]["child"][node, slot],
        )
    leaves = _records(block, offsets, layout.leaf)
    active = bits_of(leaves["active"])
    return tiles.tree(
        places, _leaf_values(block, number, offsets, leaves, active), active, number == nano.MASK
    )


def _check(block: Bytes, head: Any) -> None:
    """Older checksums are of another sort, and are not looked at."""
    (low, high), rest = head["checksum"].tolist(), block[nano.GRID.itemsize :]
    if head["version"] <= _CHECKED_IN_PIECES or low == high == 2**32 - 1:
        return
    starts = range(0, len(rest) - _PIECE + 1, _PIECE)
    sums = [zlib.crc32(rest[at : at + _PIECE if at != starts[-1] else None]) for at in starts]
    if low != zlib.crc32(block[16 : nano.GRID.itemsize]) or high not in (
        2**32 - 1,
        zlib.crc32(np.array(sums, "u4").data),
    ):
        raise Damaged("it is damaged: a grid's checksum is wrong")


def _check_version(version: int) -> None:
    if (major := version >> 21) != nano.MAJOR:
        raise Damaged(
            f"its version, {major}, is too {'old' if major < nano.MAJOR else 'new'}. Only 32 can be read"
        )


def _grid(block: Bytes, pass_over: Callable[[str, Unheld], None]) -> Iterator[Contents]:
    head = Cursor(block).array(nano.GRID, 1)[0]
    if head["magic"] not in (nano.MAGIC, nano.GRID_MAGIC) or head["size"] != len(block):
        raise Damaged("it is damaged: a grid does not start as it must")
    _check_version(int(head["version"]))
    _check(block, head)
    name, number, cursor = (
        as_text(head["name"].partition(b"\0")[0]),
        int(head["type"]),
        Cursor(block, int(head["blind_at"])),
    )
    if number not in nano.TYPES or head["kind"] in (4, 5):
        return pass_over(name, Unheld(f"it holds points, or values of NanoVDB's type {number}"))
    for _ in range(head["blinds"]):
        start, blind = cursor.at, cursor.array(nano.BLIND, 1)[0]
        if blind["kind"] == _LONG_NAME:
            name = as_text(Cursor(block, start + int(blind["at"])).take(int(blind["count"]))).partition("\0")[
                0
            ]
        else:
            pass_over(
                f"{name}: {as_text(blind['name'])}", Unheld("it is an array that lies beside the voxels")
            )
    numbers = head["doubles"].copy()
    if not (transform := Transform(numbers[:9].reshape(3, 3), numbers[18:21])).is_sound():
        raise Damaged("it is damaged: a transform has no inverse")
    tree = _tree(block, number, nano.TREE_AT + int(head["offsets"][3]))
    yield Contents(name, nano.KINDS.get(int(head["kind"]), UNKNOWN), transform, tree)


def _segment(cursor: Cursor) -> Iterator[Bytes]:
    head, sizes = cursor.array(nano.HEADER, 1)[0], []
    if head["magic"] not in (nano.MAGIC, nano.FILE_MAGIC):
        raise Damaged("it is damaged: something that is no grid follows the last")
    _check_version(int(head["version"]))
    if head["codec"] not in (nano.UNPACKED, nano.ZIP, nano.BLOSC):
        raise Damaged(f"it is packed in a way, number {head['codec']}, that is not known")
    for _ in range(head["grids"]):
        about = cursor.array(nano.DESCRIPTION, 1)[0]
        cursor.take(int(about["name_bytes"]))
        sizes.append(int(about["size"]))
    for size in sizes:
        if head["codec"] == nano.UNPACKED:
            yield cursor.take(size)
            continue
        codec, piece = (
            Codec(head["codec"] == nano.BLOSC),
            nano.BLOSC_PIECE if head["codec"] == nano.BLOSC else size + 1,
        )
        yield memoryview(
            b"".join(
                codec.unpack(cursor.take(cursor.numbers("Q")), min(size - at, piece))
                for at in range(0, size, piece)
            )
        )


def _blocks(data: Bytes) -> Iterator[Bytes]:
    cursor = Cursor(data)
    while cursor.at < len(data):
        magic, early, late = (
            Cursor(data, cursor.at).numbers("8sI4xI") if len(data) > cursor.at + 16 else (b"", 0, 0)
        )
        if magic == nano.GRID_MAGIC or (magic == nano.MAGIC and early >> 21 != nano.MAJOR == late >> 21):
            yield cursor.take(max(Cursor(data, cursor.at + 32).numbers("Q"), nano.GRID.itemsize))
        else:
            yield from _segment(cursor)


def read(data: Bytes, pass_over: Callable[[str, Unheld], None]) -> tuple[list[Contents], dict[str, Any]]:
    return [grid for block in _blocks(data) for grid in _grid(block, pass_over)], {}
