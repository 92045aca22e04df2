"""Moves particles' data into the order of their bins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from snodes.errors import LayoutError
from snodes.fields.field import Field
from snodes.fields.nodes import SNode
from snodes.ir.statements import int32
from snodes.ir.types import UNSIGNED, i32, i64
from snodes.ir.values import Value, cast, maximum, narrow
from snodes.layout.domains import Box, Cells
from snodes.layout.kinds.dynamic import Dynamic
from snodes.layout.level import Level
from snodes.layout.pool import Buffer
from snodes.layout.storage import Place
from snodes.runtime.compiled import Routines
from snodes.runtime.session import session
from snodes.runtime.trees import release_buffers, when_dropped
from snodes.spatial.sorting import Sorter


def _places(carried: Any) -> list[Place]:
    if isinstance(carried, Field):
        return carried._places()
    if not isinstance(carried, SNode):
        raise LayoutError(f"`carry` takes fields and nodes, not {carried!r}")
    carried._level.layout.use()
    return [place for level in carried._level.below() for place in level.places]


class Carrier:
    def __init__(self, x: Field, carry: Sequence[Field | SNode]) -> None:
        self._owners = [x, *(carry if isinstance(carry, list | tuple) else [carry])]
        places = {place for each in self._owners for place in _places(each)}
        self.levels: list[Level] = [*dict.fromkeys(p.level for each in self._owners for p in _places(each))]
        self._length, self._first = x.shape[0], x._places()[0].shift
        for level in self.levels:
            if not places.issuperset(level.places):
                raise LayoutError("a field that shares a node with a carried one must be carried too")
            if list(level.bounds.values()) != [(0, self._length)] or any(
                p.shift != self._first for p in level.places
            ):
                raise LayoutError(f"each carried field must have the shape and the offset of `x`, {x.shape}")
        self.lists = [level.head for level in self.levels if isinstance(level.head, Dynamic)]
        self._spare, self._routines = Buffer("spare", transient=True), Routines("Bins")
        self.destroy = when_dropped(self, release_buffers, self._spare)

    def reorder(self, sorter: Sorter, count: int) -> None:
        session().memory.ensure(self._spare, count * max(level.cell_bytes for level in self.levels))
        self._routines.run("reorder", partial(self._emit, sorter), (i32, count))

    def _emit(self, sorter: Sorter, count: Value) -> None:
        """One node at a time, so that the spare room need hold only the largest."""

        def entries() -> Any:
            return Box().parallel([narrow(maximum(count, int32(0)), 0, self._length + 1)])

        first = int32(self._first[0])
        for level in self.levels:
            if (
                Cells(level).is_box
                and len(level.path) == 1
                and not level.children
                and not session().backend.target.lockstep
            ):
                self._move_words(sorter, level, count)
                continue
            with entries() as [entry]:
                source, row = (
                    sorter.domain.particle(entry) + first,
                    self._spare.start.at(entry, level.cell_bytes),
                )
                for place in level.places:
                    (row + place.offset).store(place.read([source]), region=self._spare)
            with entries() as [entry]:
                row = self._spare.start.at(entry, level.cell_bytes)
                for place in level.places:
                    place.write([entry + first], (row + place.offset).load(place.dtype, region=self._spare))
        with entries() as [entry]:
            sorter.write_entry(entry, entry)

    def _move_words(self, sorter: Sorter, level: Level, count: Value) -> None:
        """On a GPU, threads that take adjacent words of a plain array share their transactions."""
        word = UNSIGNED[8 * math.gcd(level.cell_bytes, 8)]
        words, array = level.cell_bytes // word.size, level.home.data.start
        extent = narrow(maximum(count, int32(0)), 0, self._length + 1)
        with Box().parallel([extent, int32(words)]) as [entry, part]:
            x = array.at(sorter.domain.particle(entry), level.cell_bytes).at(part, word.size).load(word)
            self._spare.start.at(entry, level.cell_bytes).at(part, word.size).store(x)
        with Box().parallel([cast(extent, i64) * words]) as [at]:
            array.at(at, word.size).store(self._spare.start.at(at, word.size).load(word))
