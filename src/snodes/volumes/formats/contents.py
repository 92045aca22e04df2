"""One grid of a file, and a cursor over a file's bytes."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from snodes.extras import optional
from snodes.volumes.outline import SPANS, Host, Outline, Tiles
from snodes.volumes.transforms import Transform

Bytes = bytes | memoryview
LEVEL_SET, FOG, STAGGERED, UNKNOWN = KINDS = ("level set", "fog volume", "staggered", "unknown")


class Damaged(ValueError):
    """Its text is the cause."""


class Unheld(Exception):
    """A grid of a sort that snodes cannot hold."""


@dataclass(eq=False)
class Tree:
    """`values` and `active` have a row for each leaf. The palette's first entry is the background."""

    outline: Outline
    values: Host
    active: Host
    palette: Host
    palette_active: Host
    is_mask: bool = False

    def retyped(self, dtype: np.dtype[Any], change: str, lose: Callable[[str], None]) -> Tree:
        values, palette = self.values.astype(dtype), self.palette.astype(dtype)
        is_exact = all(
            np.array_equal(a.astype(b.dtype), b, equal_nan=True) and (b.dtype != "u8" or (a >= 0).all())
            for a, b in ((values, self.values), (palette, self.palette))
        )
        lose(change if is_exact else f"{change}, which changes some of its values")
        return replace(self, values=values, palette=palette)


@dataclass
class Contents:
    name: str
    kind: str
    transform: Transform
    tree: Tree
    metadata: dict[str, Any] = field(default_factory=dict)


def same_bits(values: Host, other: Host) -> Host:
    """For each value, which may be a vector as `other` is."""
    word = f"u{values.itemsize}"
    equal = values.view(word) == np.array(other).view(word)
    return np.asarray(equal.all(axis=-1) if other.ndim else equal)


class TileList:
    """Gathers the tiles that are not the inactive background."""

    def __init__(self, background: Host) -> None:
        self._background, self._places, self._spans = background, [Tiles().origins], [Tiles().spans]
        self._values, self._active = [background[None]], [np.zeros(1, bool)]

    def matter(self, values: Host, active: Host) -> Host:
        return np.asarray(active | ~same_bits(values, self._background))

    def add(self, places: Host, depth: int, values: Host, active: Host) -> None:
        kept = self.matter(values, active)
        self._places.append(places[kept])
        self._spans.append(np.full(kept.sum(), SPANS[depth]))
        self._values.append(values[kept])
        self._active.append(active[kept])

    def tree(self, leaves: Host, values: Host, active: Host, is_mask: bool) -> Tree:
        places, spans = np.concatenate(self._places), np.concatenate(self._spans)
        outline, order = Outline.of(leaves, Tiles(places, spans, 1 + np.arange(len(spans))))
        if not np.array_equal(order, np.arange(len(leaves))):
            values, active = values[order], active[order]
        return Tree(
            outline, values, active, np.concatenate(self._values), np.concatenate(self._active), is_mask
        )


class Cursor:
    def __init__(self, data: Bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, size: int) -> Bytes:
        start, self.at = self.at, self.at + size
        if size < 0 or start < 0 or self.at > len(self.data):
            raise Damaged(
                f"it is truncated or damaged: {size:,} bytes are wanted at {start:,}, of {len(self.data):,}"
            )
        return self.data[start : self.at]

    def numbers(self, form: str) -> Any:
        """One number, or a tuple of several, in the letters of `struct`."""
        found = struct.unpack(f"<{form}", self.take(struct.calcsize(f"<{form}")))
        return found if len(found) > 1 else found[0]

    def array(self, dtype: Any, *shape: int) -> Host:
        size = np.dtype(dtype).itemsize * int(np.prod(shape, dtype=object))
        return np.frombuffer(self.take(size), dtype).reshape(shape)

    def text(self) -> str:
        return as_text(self.take(self.numbers("I")))


def as_text(data: Bytes) -> str:
    return str(data, "utf-8", "surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def bits_of(masks: Host) -> Host:
    return np.unpackbits(masks, axis=-1, bitorder="little").view(bool)


def masks_of(bits: Host) -> Host:
    return np.packbits(bits, axis=-1, bitorder="little")


class Codec:
    """Blosc, or else zlib. It checks a size before it unpacks anything."""

    def __init__(self, is_blosc: bool) -> None:
        self._blosc = optional("blosc", "blosc", "") if is_blosc else None

    def unpack(self, frame: Bytes, size: int) -> bytes:
        try:
            if self._blosc is None:
                found = zlib.decompressobj().decompress(frame, min(size + 1, 2**62))
            elif struct.unpack_from("<4xI4xI", frame) == (size, len(frame)):
                found = self._blosc.decompress(frame) if size else b""
            else:
                raise ValueError("its header has other sizes")
        except Exception as error:  # Blosc's error has no public class.
            raise Damaged(f"it is damaged: a piece cannot be unpacked ({error})") from None
        if len(found) != size:
            raise Damaged(f"it is damaged: a piece unpacks to {len(found):,} bytes, not {size:,}")
        return found

    def pack(self, data: Bytes) -> bytes:
        assert self._blosc
        return self._blosc.compress(data, 4, 9, self._blosc.SHUFFLE, "lz4")  # type: ignore[no-any-return]
