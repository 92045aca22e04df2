"""The structures of NanoVDB 32, as NumPy's record types. Each is padded to a multiple of 32 bytes."""

from typing import Any, NamedTuple

import numpy as np

from snodes.volumes.formats.contents import FOG, LEVEL_SET, STAGGERED

Record = np.dtype[Any]
MAGIC, GRID_MAGIC, FILE_MAGIC = b"NanoVDB0", b"NanoVDB1", b"NanoVDB2"
MAJOR, VERSION = 32, 32 << 21 | 3 << 10 | 3
"""What is written is the oldest, since old readers refuse newer magics."""
UNPACKED, ZIP, BLOSC, BLOSC_PIECE = 0, 1, 2, 2**30
KINDS, TOPOLOGY = {1: LEVEL_SET, 2: FOG, 3: STAGGERED}, 6
MASK, BOOL, QUANTISED, INDEX, ON_INDEX = 8, 11, {13: 4, 14: 8, 15: 16, 16: None}, 19, 20
"""Types of value. A quantised one has so many bits, or a number that each leaf gives."""
_PLAIN = {
    1: "f4",
    2: "f8",
    3: "i2",
    4: "i4",
    5: "i8",
    6: "3f4",
    7: "3f8",
    9: "f2",
    10: "u4",
    17: "4f4",
    18: "4f8",
}
_SPECIAL = {BOOL: "?", MASK: "?", INDEX: "u8", ON_INDEX: "u8"} | dict.fromkeys(QUANTISED, "f4")
TYPES = {number: np.dtype(code) for number, code in (_PLAIN | _SPECIAL).items()}

HEADER = np.dtype([("magic", "S8"), ("version", "u4"), ("grids", "u2"), ("codec", "u2")])
_COUNTS = [("nodes", "3u4"), ("tiles", "3u4"), ("voxels", "u8")]
DESCRIPTION = np.dtype([
    ("size", "u8"), ("packed", "u8"), ("hash", "u8"), ("voxels", "u8"), ("type", "u4"), ("kind", "u4"),
    ("world", "f8", (2, 3)), ("box", "i4", (2, 3)), ("voxel_size", "3f8"), ("name_bytes", "u4"),
    ("nodes", "3u4"), ("roots", "u4"), ("tiles", "3u4"), ("codec", "u2"), ("", "u2"), ("version", "u4"),
])  # fmt: skip
GRID = np.dtype([
    ("magic", "S8"), ("checksum", "2u4"), ("version", "u4"), ("flags", "u4"), ("number", "u4"),
    ("grids", "u4"), ("size", "u8"), ("name", "S256"), ("singles", "22f4"), ("doubles", "22f8"),
    ("world", "f8", (2, 3)), ("voxel_size", "3f8"), ("kind", "u4"), ("type", "u4"), ("blind_at", "i8"),
    ("blinds", "u4"), ("", "V20"), ("offsets", "4i8"), *_COUNTS,
])  # fmt: skip
"""The grid's header and then the tree's. Offsets and counts go from the leaves up."""
TREE_AT = 672
BLIND = np.dtype([
    ("at", "i8"), ("count", "u8"), ("size", "u4"), ("meaning", "u4"), ("kind", "u4"), ("type", "u4"),
    ("name", "S256"),
])  # fmt: skip


class Layout(NamedTuple):
    root: Record
    entry: Record
    nodes: tuple[Record, Record]
    leaf: Record
    """Of a quantised one, without its codes."""


def _record(*parts: list[tuple[str, Any]]) -> Record:
    """Each part starts at a multiple of 32."""
    names, formats, offsets, at = list[str](), list[Record](), list[int](), 0
    for part in parts:
        for name, kind in part:
            at += -at % (dtype := np.dtype(kind)).alignment
            names, formats, offsets, at = (
                [*names, name],
                [*formats, dtype],
                [*offsets, at],
                at + dtype.itemsize,
            )
        at += -at % 32
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": at})


def layout(number: int) -> Layout:
    value, box = TYPES[number], ("box", ("i4", (2, 3)))
    real = "u1" if value == "?" else f"f{max(value.base.itemsize, 4)}"
    extremes = [("min", value), ("max", value), ("mean", real), ("deviation", real)]
    slot = np.dtype(
        {
            "names": ["value", "child"],
            "formats": [value, "i8"],
            "offsets": [0, 0],
            "itemsize": -(-value.itemsize // 8) * 8,
        }
    )
    upper, lower = (
        _record(
            [box, ("flags", "u8"), ("active", ("u1", n // 8)), ("children", ("u1", n // 8)), *extremes],
            [("table", (slot, n))],
        )
        for n in (32**3, 16**3)
    )
    start = [("low", "3i4"), ("extent", "3u1"), ("flags", "u1"), ("active", "64u1")]
    if number in _PLAIN:
        leaf = _record([*start, *extremes], [("values", (value.base, (512, *value.shape)))])
    elif number in QUANTISED:
        leaf = _record([*start, ("least", "f4"), ("step", "f4")])
    else:
        leaf = _record([*start, ("bits", "64u1") if number == BOOL else ("first", "u8")])
    root = _record([box, ("entries", "u4"), ("background", value), *extremes])
    return Layout(
        root,
        _record([("key", "u8"), ("child", "i8"), ("active", "u4"), ("value", value)]),
        (upper, lower),
        leaf,
    )
