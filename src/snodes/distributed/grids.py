"""Moves blocks of fields between ranks. A *ghost* is a cell that a rank holds but does not own."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from snodes.distributed.curve import Array, Curve
from snodes.errors import ArgumentError
from snodes.fields.bricks import Bricks, Packer, Putting, groups_of
from snodes.fields.field import Field
from snodes.ir.statements import int32, when
from snodes.layout.actions import Deactivate
from snodes.layout.domains import Cells
from snodes.layout.level import Level
from snodes.layout.packing import write_backgrounds
from snodes.layout.storage import places_in

Share = TypeVar("Share")
Messages = Mapping[int, list[tuple[int, Share]]]
"""For each rank, some packers' numbers with a share for each."""


def check(curve: Curve, fields: Sequence[Any]) -> None:
    for field in fields:
        if not isinstance(field, Field) or len(field._places()[0].shift) != curve.dimensions:
            raise ArgumentError(f"expected a field with {curve.dimensions} indices, not {field!r}")
        if any(place.level.keeper for place in field._places()):
            raise ArgumentError("lists cannot be shared between ranks; use `migrate` for particles")


class Grid:
    """Fields that travel together."""

    def __init__(self, curve: Curve, fields: Sequence[Field]) -> None:
        check(curve, fields)
        self._curve, self._network, self._fields = curve, curve.network, fields
        self._places = places = list(dict.fromkeys(place for field in fields for place in field._places()))
        groups = [[places[n] for n in group] for group in groups_of(places)]
        self._packers = [
            Packer(fields[0]._routines, group[0].level, group[0].shift, group, curve.block)
            for group in groups
        ]

    def _by_owner(self, numbers: Sequence[Array]) -> Messages[Array]:
        """From some bricks' numbers for each packer, those of each other rank."""
        found = defaultdict(list)
        for n, (packer, wanted) in enumerate(zip(self._packers, numbers, strict=True)):
            owners = self._curve.owners(packer.corners(wanted))
            for rank in np.flatnonzero(np.bincount(owners)).tolist():
                if rank != self._network.rank:
                    found[rank].append((n, wanted[owners == rank]))
        return found

    def _pack(self, wanted: Messages[Array], are_live: bool = True) -> Messages[Bricks]:
        outgoing = defaultdict(list)
        for n, packer in enumerate(self._packers):
            if shares := {rank: x for rank, message in wanted.items() for m, x in message if m == n}:
                for rank, bricks in zip(
                    shares, packer.pack_each(list(shares.values()), are_live), strict=True
                ):
                    outgoing[rank].append((n, bricks))
        return outgoing

    def _joined(self, messages: Messages[Bricks]) -> Iterator[tuple[Packer, Bricks]]:
        """So that the launches do not grow with the neighbours."""
        alike = defaultdict(list)
        for message in messages.values():
            for n, bricks in message:
                alike[n, bricks.masks is None].append(bricks)
        for (n, _), (first, *others) in alike.items():
            yield self._packers[n], first.followed_by(others)

    def _unpack(self, messages: Messages[Bricks], how: Putting = "store") -> None:
        for packer, bricks in self._joined(messages):
            packer.unpack(bricks, how)

    def add_ghosts(self) -> None:
        outgoing = self._pack(self._by_owner([packer.live() for packer in self._packers]))
        self._unpack(self._network.exchange(outgoing), "add")
        for packer, bricks in self._joined(outgoing):
            packer.unpack(bricks, "erase")

    def refresh_ghosts(self, reach: int | None) -> None:
        wanted = [x.live() if reach is None else self._around_own(x, reach) for x in self._packers]
        requests = self._network.exchange(self._by_owner(wanted))
        received = self._network.exchange(self._pack(requests, are_live=False))
        self.drop_ghosts()
        self._unpack(received)

    def _own(self, packer: Packer) -> Array:
        live = packer.live()
        return live[self._curve.is_own(packer.corners(live))]

    def _around_own(self, packer: Packer, reach: int) -> Array:
        curve, numbers = self._curve, self._own(packer)
        corners = packer.corners(numbers)
        numbers = numbers[
            ~(curve.is_own(corners - reach) & curve.is_own(corners + packer.extents - 1 + reach))
        ]
        for along, extent in zip(np.eye(curve.dimensions, dtype=np.int32), packer.extents, strict=True):
            steps = np.arange(-math.ceil(reach / extent), math.ceil(reach / extent) + 1, dtype=np.int32)
            numbers = np.unique((numbers[:, None] + steps[:, None] * along).reshape(-1, len(along)), axis=0)
        return numbers

    def move(self, starts: Array) -> None:
        """Cuts the curve anew, and hands each owned block to its new owner."""
        own = [self._own(packer) for packer in self._packers]
        self.drop_ghosts()
        self._curve.cut(starts)
        received = self._network.exchange(self._pack(self._by_owner(own)))
        self.drop_ghosts()
        self._unpack(received)

    def _removable(self, level: Level, shift: Sequence[int]) -> tuple[Level, list[int]] | None:
        """The last sparse level and its cells' extents, if each has one owner and no other field."""
        node = next((each for each in reversed(level.path) if each.sparse), None)
        if node is None or node.axes != level.axes:
            return None
        extents = [level.span(axis) // node.span(axis) for axis in level.axes]
        is_aligned = not any(
            math.gcd(self._curve.block, by) % n for n, by in zip(extents, shift, strict=True)
        )
        is_ours = all(p in self._places and p.shift == shift for p in places_in(*node.below()))
        return (node, extents) if is_aligned and is_ours else None

    def drop_ghosts(self) -> None:
        """Deactivates them where that harms nothing else, and otherwise erases their values."""

        def body() -> None:
            for level, shift in dict.fromkeys((place.level, place.shift) for place in self._places):
                node, extents = (removable := self._removable(level, shift)) or (level, [1] * len(shift))
                with Cells(node).parallel() as cell:
                    at = [x * int32(n) + int32(by) for x, n, by in zip(cell, extents, shift, strict=True)]
                    with when(~self._curve.holds(at, at)):
                        if removable:
                            Deactivate(node, (0,) * len(cell)).perform(cell)
                        else:
                            write_backgrounds(
                                (x for x in self._places if (x.level, x.shift) == (level, shift)), at
                            )

        if self._places:
            self._fields[0]._routines.run(("drop_ghosts", self._curve, *self._places), body)
