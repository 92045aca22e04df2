"""The shape of a volume's tree, on the host.

The tree is OpenVDB's. A *leaf* has 8^3 voxels, a *lower* node 16^3 slots for leaves, an *upper* node 32^3 for
lower nodes, and the root is a hash table of upper nodes. A slot with no child is a *tile*: one value for all
of its span. Every slot is a *link* in one array:

    links   | the root's | each upper node's | each lower node's |

A link above 0 is where its child's links start, or in a lower node one more than its leaf's number. Any other
is minus the number of its tile in the volume's *palette*, whose first entry is the inactive background.
Nodes and leaves are in the order of a depth-first walk.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snodes.errors import ArgumentError

Host = NDArray[Any]
SPANS, SIDES = (4096, 128, 8), (32, 16, 8)
"""The voxels across an upper node, a lower node and a leaf, and their slots."""
UPPER, LOWER, LEAF = (side**3 for side in SIDES)
MOST_LEAVES, MOST_LINKS = 2**24, 2**30
KEY_BITS, MIXER = 20, 0x9E3779B97F4A7C15
NOWHERE = np.zeros((0, 3), np.int64)


class Tiles(NamedTuple):
    origins: Host = NOWHERE
    spans: Host = np.zeros(0, np.int64)
    numbers: Host = np.zeros(0, np.int64)
    """In the palette."""

    def __add__(self, other: Any) -> Tiles:
        return Tiles(*map(np.concatenate, zip(self, other, strict=True)))


def _keys(places: Host) -> Host:
    """Never zero, and in the order of (x, y, z)."""
    x, y, z = ((places >> 12) + (1 << KEY_BITS - 1)).astype(np.int64).T
    return np.asarray(((1 << KEY_BITS | x) << KEY_BITS | y) << KEY_BITS | z)


def _key_places(keys: Host) -> Host:
    digits = keys[:, None] >> np.array([2, 1, 0]) * KEY_BITS & (1 << KEY_BITS) - 1
    return np.asarray(digits - (1 << KEY_BITS - 1) << 12)


def _slots(places: Host, depth: int) -> Host:
    side = SIDES[depth]
    x, y, z = (places >> (SPANS[depth] // side).bit_length() - 1 & side - 1).T
    return np.asarray((x * side + y) * side + z)


def _distinct(slots: Host, count: int) -> tuple[Host, Host, Host]:
    """As `np.unique` with the index and the inverse, for numbers below `count`. It needs no sort."""
    (is_used := np.zeros(count, bool))[slots] = True
    used, ranks = np.flatnonzero(is_used), np.empty(count, np.int32)
    ranks[used] = np.arange(len(used))
    np.minimum.at(firsts := np.full(len(used), len(slots)), inverse := ranks[slots], np.arange(len(slots)))
    return used, firsts, inverse


def slot_places(origins: Host, slots: Host, depth: int) -> Host:
    """Where these slots begin, in nodes with these origins."""
    side = SIDES[depth]
    digits = np.stack([slots // side**2, slots // side % side, slots % side], axis=-1)
    return np.asarray(origins + digits * (SPANS[depth] // side))


def _hash_table(keys: Host) -> tuple[Host, Host]:
    """The table, of which at most a quarter is used, and each key's row."""
    table, rows = np.zeros(4 << len(keys).bit_length(), np.int64), np.zeros(len(keys), np.int64)
    for number, key in enumerate(keys.tolist()):
        row = key * MIXER % 2**64 >> 32
        while table[row := row % len(table)]:
            row += 1
        table[row], rows[number] = key, row
    return table, rows


def refuse_too_many(leaves: float) -> None:
    if not leaves <= MOST_LEAVES:
        raise ArgumentError(
            f"this would take {leaves:.3g} leaves of 8^3 voxels, and the most is 2^24; use larger voxels"
        )


@dataclass
class Outline:
    keys: Host
    links: Host
    origins: tuple[Host, Host, Host]
    """Of the upper nodes, the lower nodes and the leaves."""

    @classmethod
    def of(cls, leaves: Host, tiles: Tiles = Tiles()) -> tuple[Outline, Host]:  # noqa: B008
        """Also gives where each of its leaves came in `leaves`, which may repeat. The smaller thing wins."""
        places = np.concatenate([tiles.origins, leaves]).astype(np.int32).T.copy().T
        keys = np.unique((own := _keys(places))[np.flatnonzero(np.diff(own, prepend=0))])
        (table, rows), slots = _hash_table(keys), np.searchsorted(keys, own)
        tables, origins, chosen = [np.zeros(len(table), np.int32)], [], np.arange(len(places))
        for depth, span in enumerate(SPANS):
            ending = np.flatnonzero(tiles.spans[chosen[: np.searchsorted(chosen, len(tiles.spans))]] == span)
            if len(ending):
                tables[-1][slots[ending] if depth else rows[slots[ending]]] = -tiles.numbers[chosen[ending]]
                chosen, slots = np.delete(chosen, ending), np.delete(slots, ending)
            parents, firsts, nodes = _distinct(slots, len(tables[-1]))
            parents = parents if depth else rows[parents]
            origins.append((places[chosen[firsts]] & -span).astype(np.int64, order="C"))
            if span == 8:
                break
            start, size = sum(map(len, tables)), SIDES[depth] ** 3
            if start + len(parents) * size > MOST_LINKS:
                raise ArgumentError("this volume is too scattered: its tree would take more than 4 GiB")
            tables.append(np.repeat(tables[-1][parents], size))
            tables[-2][parents] = start + np.arange(len(parents)) * size
            slots = nodes * size + _slots(places, depth)[chosen]
        refuse_too_many(len(parents))
        tables[-1][parents] = 1 + np.arange(len(parents))
        outline = cls(table, np.concatenate(tables), (origins[0], origins[1], origins[2]))
        return outline, chosen[firsts] - len(tiles.spans)

    @property
    def leaves(self) -> Host:
        return self.origins[2]

    def nodes(self, depth: int) -> Host:
        """The links of the upper or of the lower nodes, a row each."""
        start = len(self.keys) + depth * len(self.origins[0]) * UPPER
        count, size = len(self.origins[depth]), SIDES[depth] ** 3
        return self.links[start : start + count * size].reshape(count, size)

    def root(self) -> tuple[Host, Host]:
        """The places of the root's slots in order, and their links."""
        rows = np.flatnonzero(self.keys)
        rows = rows[np.argsort(self.keys[rows])]
        return _key_places(self.keys[rows]), self.links[rows]

    def _tiles_by_depth(self) -> Iterator[Tiles]:
        places, links = self.root()
        yield Tiles(places[links < 0], np.full((links < 0).sum(), SPANS[0]), -links[links < 0])
        for depth in (0, 1):
            node, slot = np.nonzero((links := self.nodes(depth)) < 0)
            places = slot_places(self.origins[depth][node], slot, depth)
            yield Tiles(places, np.full(len(slot), SPANS[depth + 1]), -links[node, slot])

    def tiles(self) -> Tiles:
        """Those that are not the background."""
        return sum(self._tiles_by_depth(), Tiles())

    def room_for_tiles(self) -> Tiles:
        """One blank tile in each node that has tiles, so that an outline with these has those nodes too."""
        places, links = self.root()
        found = [places[links < 0], *(self.origins[n][(self.nodes(n) < 0).any(axis=1)] for n in (0, 1))]
        spans = np.repeat(SPANS, [len(each) for each in found])
        return Tiles(np.concatenate(found), spans, 0 * spans)
