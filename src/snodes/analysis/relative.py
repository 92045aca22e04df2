"""Finds the accesses whose index is the loop's cell plus a little, and the box that holds them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from snodes.analysis.anchors import Terms, as_sum, limits
from snodes.analysis.effects import ACCESSES, indices_of, storage_of
from snodes.ir.nodes import Block, Op, TileBase, walk
from snodes.ir.types import i32
from snodes.layout.level import Level
from snodes.layout.storage import Place


class Delta(NamedTuple):
    """An index less the loop's cell: a constant plus signed terms, with bounds on the whole."""

    constant: int
    terms: Terms
    low: int
    high: int


def delta(index: Op, cell: Op) -> Delta | None:
    """`index - cell`, if `index` is a short sum that holds `cell` exactly once."""
    constant, terms = as_sum(index, through=("hint",))
    if index.type is not i32 or (1, cell) not in terms:
        return None
    at = terms.index((1, cell))
    terms = terms[:at] + terms[at + 1 :]
    return Delta(constant, terms, *limits(constant, terms))


def is_at_cell(indices: Iterable[Op], cell: Iterable[Op], shift: Sequence[int]) -> bool:
    """Whether the indices are the loop's cell plus exactly `shift`."""
    return list(map(delta, indices, cell)) == [Delta(by, (), by, by) for by in shift]


def relative_accesses(body: Block, cell: Sequence[Op]) -> dict[Op, list[Delta]]:
    found = {}
    for op in walk(body):
        if op.code in ACCESSES and isinstance(storage_of(op), Place) and len(indices_of(op)) == len(cell):
            deltas = [each for each in map(delta, indices_of(op), cell) if each]
            if len(deltas) == len(cell):
                found[op] = deltas
    return found


@dataclass(eq=False)
class Cluster:
    """Accesses that always run together, at the indices `bases + low + steps`."""

    bases: Sequence[Op]
    low: Sequence[int]
    steps: dict[Op, tuple[int, ...]]
    tail: list[Op]
    """The accesses, and the ops that serve only to compute what they add."""
    cut: list[Op] | None = None
    """A few values that the amounts come from, if an iteration reaches the cluster at most once."""
    recipe: list[Op] = field(default_factory=list)
    """The ops that compute the amounts from those."""

    @property
    def span(self) -> list[int]:
        return [max(axis) for axis in zip(*self.steps.values(), strict=True)]


@dataclass
class TilePlan(TileBase):
    """Accesses to fields whose blocks coincide, and the box that holds them all for one block."""

    accumulates: bool
    accesses: dict[Op, list[Delta]]
    extents: Sequence[int]
    clusters: Sequence[Cluster] = ()
    """With these the tile is guarded, and the accesses' offsets are only guesses."""

    def __post_init__(self) -> None:
        places = dict.fromkeys(place for op in self.accesses if isinstance(place := storage_of(op), Place))
        levels = list(dict.fromkeys(place.level for place in places))
        self.places: list[Place] = sorted(places, key=lambda x: (levels.index(x.level), x.word.offset))
        self.cluster_of = {op: cluster for cluster in self.clusters for op in cluster.tail}
        by_axis = list(zip(*self.accesses.values(), strict=True))
        self.low = [min(each.low for each in deltas) for deltas in by_axis]
        """The tile's first index, from the block's."""
        spread = [
            max(each.high for each in deltas) - low for deltas, low in zip(by_axis, self.low, strict=True)
        ]
        self.shape = [extent + more for extent, more in zip(self.extents, spread, strict=True)]
        self.count = math.prod(self.shape)
        self.strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]

    @property
    def most_bytes(self) -> int:
        return self.count * (sum(place.dtype.size for place in self.places) * 4 // 3 + 4 * self.accumulates)

    @property
    def register_words(self) -> int:
        """What a thread that keeps to one cell needs, to hold its sums at fixed offsets."""
        fixed = {(self.constant_offset(op), storage_of(op)) for op in self.accesses}
        return sum(max(place.dtype.size // 4, 1) for offset, place in fixed if offset is not None)

    def most_overlapped(self, level: Level) -> int:
        """The most cells of one of the fields' ancestors that the tile can overlap."""
        place, total = self.places[0], 1
        for axis, shift, low, size, step in zip(
            place.level.axes, place.shift, self.low, self.shape, self.extents, strict=True
        ):
            width = place.level.span(axis) // level.span(axis)
            grain = math.gcd(step, width)
            total *= (width - grain + (low - shift) % grain + size - 1) // width + 1
        return total

    def constant_offset(self, op: Op) -> int | None:
        """How many cells into the tile an access is from the block's first cell, if that is fixed."""
        deltas = self.accesses[op]
        if any(each.terms for each in deltas):
            return None
        return self.offset([d.constant - low for d, low in zip(deltas, self.low, strict=True)])

    def offset(self, steps: Sequence[int]) -> int:
        return sum(step * stride for step, stride in zip(steps, self.strides, strict=True))
